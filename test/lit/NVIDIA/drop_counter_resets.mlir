// RUN: tile-opt %s --tile-drop-counter-resets | FileCheck %s --implicit-check-not=tile.kernel

!counter = memref<1xi32, #tile.scope<global>>

// CHECK: tile.kernel
// CHECK-NEXT: tile.atomic
func.func @barrier(%blocks: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %bytes = arith.constant 4 : i64
  %word = tile.scratch %bytes {grid_barrier}
  %counter = tile.tensor "counter" %word : !tile.ptr sizes [%c1] strides [%c1] : !counter
  tile.kernel [%bx] in [%c1] {
    tile.store %c0, %counter[%c0] : !counter
  } {threads = 1}
  tile.kernel [%bx] in [%blocks] {
    %old = tile.atomic <add> %c1, %counter[%c0] : !counter
  } {threads = 128, cooperative}
  return
}
