// RUN: tile-opt %s --tile-select-gemms --tile-infer-layouts --tile-prefetch-scales --tile-clean-up | FileCheck %s

!sums = memref<64x64xf32, #tile.scope<fragment>>
!operand = memref<64x64xf16, #tile.scope<shared>>
!tensor = memref<64x64xf32, #tile.scope<global>>

// A thread has two rows' scales. Its 32 elements of the other load would take too many registers.
// CHECK: %[[TENSOR:.*]] = tile.tensor
// CHECK: tile.load %[[TENSOR]]
// CHECK: tile.pipeline
// CHECK: tile.gemm
// CHECK: %[[NEXT:.*]] = arith.minsi
// CHECK: tile.load %[[TENSOR]][%{{.*}}, %[[NEXT]]]
// CHECK: tile.parallel [%{{.*}}, %{{.*}}] in
// CHECK-COUNT-1: tile.load %[[TENSOR]]
// CHECK-NOT: tile.load %[[TENSOR]]
func.func @rows(%pointer: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %scales = tile.tensor "scales" %pointer : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.pipeline %k = %c0 to %c64 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
      tile.parallel [%i, %j] in [%c64, %c64] {
        %row = arith.addi %i, %k : i32
        %0 = tile.load %scales[%i, %k] : !tensor
        %1 = tile.load %scales[%row, %j] : !tensor
        %2 = tile.load %c[%i, %j] : !sums
        %3 = math.fma %2, %0, %1 : f32
        tile.store %3, %c[%i, %j] : !sums
      }
    } {stages = 2}
  } {threads = 128}
  return
}
