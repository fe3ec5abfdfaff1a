// RUN: tile-opt %s --tile-drop-dead-loads | FileCheck %s --implicit-check-not=tile.copy

!tensor = memref<64xf32, #tile.scope<global>>
!row = memref<64xf32, #tile.scope<shared>>

// CHECK: %[[A:.*]] = tile.tensor "A"
// CHECK: %[[B:.*]] = tile.tensor "B"
// CHECK: tile.copy %[[B]] to
// CHECK: tile.copy %{{.*}} to %[[A]]
// CHECK: tile.copy %[[A]] to
// CHECK: tile.copy %{{.*}} to %[[B]]
func.func @loaded_twice(%a: !tile.ptr, %b: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  %B = tile.tensor "B" %b : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !row
    tile.copy %A to %s : !tensor to !row
    tile.copy %B to %s : !tensor to !row
    tile.copy %s to %A : !row to !tensor
    tile.copy %A to %s : !tensor to !row
    tile.copy %s to %B : !row to !tensor
  } {threads = 64}
  return
}
