// RUN: tile-opt %s --tile-infer-layouts --tile-hoist-loads --target=sm_80 | FileCheck %s

!tensor = memref<64xf32, #tile.scope<global>>

// CHECK-LABEL: @two_phases
// CHECK: %[[A:.*]] = tile.tensor "A"
// CHECK: %[[B:.*]] = tile.tensor "B"
// CHECK: %[[OUT:.*]] = tile.tensor "Out"
// CHECK: tile.load %[[B]]
// CHECK: tile.load %[[A]]
// CHECK: tile.store %{{.*}}, %[[OUT]]
// CHECK: tile.barrier
// CHECK-NOT: tile.load %[[B]]
// The kernel writes this tensor, so its load stays.
// CHECK: tile.load %[[OUT]]
func.func @two_phases(%a: !tile.ptr, %b: !tile.ptr, %out: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  %B = tile.tensor "B" %b : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  %Out = tile.tensor "Out" %out : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c64] {
      %x = tile.load %A[%i] : !tensor
      tile.store %x, %Out[%i] : !tensor
    }
    tile.barrier
    tile.parallel [%i] in [%c64] {
      %x = tile.load %B[%i] : !tensor
      %y = tile.load %Out[%i] : !tensor
      %z = arith.addf %x, %y : f32
      tile.store %z, %Out[%i] : !tensor
    }
  } {threads = 64}
  return
}
