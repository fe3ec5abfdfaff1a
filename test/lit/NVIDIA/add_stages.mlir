// RUN: tile-opt %s --tile-add-stages --target=sm_90a | FileCheck %s

!tensor = memref<4096xf32, #tile.scope<global>>
!tile = memref<4096xf32, #tile.scope<shared>>

// CHECK-LABEL: @loops
// Two more tiles of 16 KiB are in flight.
// CHECK: tile.pipeline
// CHECK: } {stages = 3
// Too short.
// CHECK: tile.pipeline
// CHECK: } {stages = 1
// CHECK: this loop has 3 stages, because each block has an SM to itself
// The grid may be large.
// CHECK: scf.for
func.func @loops(%ptr: !tile.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c4096 = arith.constant 4096 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%c4096] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c8] {
    %a = tile.alloc "a" : !tile
    %b = tile.alloc "b" : !tile
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %X to %a : !tensor to !tile
    }
    tile.pipeline %k = %c0 to %c4 {
      tile.copy %X to %b : !tensor to !tile
    } {stages = 1}
  } {threads = 128}
  tile.kernel [%bx] in [%n] {
    %a = tile.alloc "a" : !tile
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %X to %a : !tensor to !tile
    }
  } {threads = 128}
  return
}
