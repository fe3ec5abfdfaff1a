// RUN: tile-opt %s --tile-select-gemms --tile-infer-layouts --tile-skip-unit-scales | FileCheck %s

!sums = memref<64x256xf32, #tile.scope<fragment>>
!rows = memref<64xf32, #tile.scope<shared>>
!a = memref<64x64xf16, #tile.scope<shared>>
!b = memref<64x256xf16, #tile.scope<shared>>

// CHECK-LABEL: @only_by_rows
// CHECK: arith.cmpf une
// CHECK: tile.ballot
// CHECK: scf.if
// CHECK: arith.mulf
// CHECK-NOT: tile.ballot
// CHECK: tile.gemm
func.func @only_by_rows(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c256 = arith.constant 256 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !sums
    %f = tile.alloc "f" : !rows
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.parallel [%i, %j] in [%c64, %c256] {
        %0 = tile.load %c[%i, %j] : !sums
        %1 = tile.load %f[%i] : !rows
        %2 = arith.mulf %0, %1 : f32
        tile.store %2, %c[%i, %j] : !sums
      }
      tile.parallel [%i, %j] in [%c64, %c256] {
        %0 = tile.load %c[%i, %j] : !sums
        %1 = tile.load %f[%k] : !rows
        %2 = arith.mulf %0, %1 : f32
        tile.store %2, %c[%i, %j] : !sums
      }
      tile.gemm %a, %b into %c : !a, !b, !sums
    }
  } {threads = 128}
  return
}
