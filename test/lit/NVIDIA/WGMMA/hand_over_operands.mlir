// RUN: tile-opt %s --tile-select-gemms --tile-infer-layouts --tile-hand-over-operands | FileCheck %s

!sums = memref<128x128xf32, #tile.scope<fragment>>
!operand = memref<128x128xf16, #tile.scope<shared>>

// CHECK: %[[CHANNEL:.*]] = tile.channel stages 1
// CHECK: tile.acquire %[[CHANNEL]]
// CHECK: tile.parallel
// CHECK: tile.fence
// CHECK-NEXT: tile.send %[[CHANNEL]]
// CHECK-NEXT: tile.receive %[[CHANNEL]]
// CHECK-COUNT-2: tile.gemm
// CHECK-NEXT: tile.release %[[CHANNEL]]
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

// A later pass makes this loop asynchronous.
// CHECK-LABEL: @loaded
// CHECK-NOT: tile.channel
func.func @loaded(%n: i32, %pointer: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %tensor = tile.tensor "A" %pointer : !tile.ptr sizes [%c128, %c128] strides [%c128, %c1]
      : memref<128x128xf16, #tile.scope<global>>
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 0 threads 256 barrier 1 role <consumer> {
        %p = tile.alloc "p" : !operand
        %c = tile.alloc "c" : !sums
        scf.for %k = %c1 to %n step %c1 : i32 {
          tile.parallel [%i, %j] in [%c128, %c128] {
            %0 = tile.load %tensor[%i, %j] : memref<128x128xf16, #tile.scope<global>>
            tile.store %0, %p[%i, %j] : !operand
          }
          tile.gemm %p, %p into %c : !operand, !operand, !sums
        }
      }
    }
  } {threads = 256}
  return
}
