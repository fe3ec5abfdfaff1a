// RUN: tile-opt %s --tile-select-gemms --tile-infer-layouts --tile-forward-operands | FileCheck %s

!sums = memref<128x128xf32, #tile.scope<fragment>>
!operand = memref<128x128xf16, #tile.scope<shared>>

// Only the gemm that takes rows of `p` can have them from the threads that computed them.
// CHECK: %[[SHARED:.*]] = tile.alloc "p" {{.*}}shared
// CHECK: %[[KEPT:.*]] = tile.alloc "p" {{.*}}fragment
// CHECK: tile.store %[[VALUE:.*]], %[[SHARED]]
// CHECK-NEXT: tile.store %[[VALUE]], %[[KEPT]]
// CHECK: tile.gemm %[[KEPT]]
// CHECK-NEXT: tile.gemm %[[SHARED]]
func.func @computed(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %true = arith.constant true
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 0 threads 256 barrier 1 role <consumer> {
        %a = tile.alloc "a" : !operand
        %p = tile.alloc "p" : !operand
        %s = tile.alloc "s" : !sums
        %c = tile.alloc "c" : !sums
        scf.for %k = %c1 to %n step %c1 : i32 {
          tile.gemm %a, %a into %s clear %true : !operand, !operand, !sums
          tile.parallel [%i, %j] in [%c128, %c128] {
            %0 = tile.load %s[%i, %j] : !sums
            %1 = arith.truncf %0 : f32 to f16
            tile.store %1, %p[%i, %j] : !operand
          }
          tile.gemm %p, %a into %c : !operand, !operand, !sums
          tile.gemm %p, %a into %c {transpose_a} : !operand, !operand, !sums
        }
      }
    }
  } {threads = 256}
  return
}
