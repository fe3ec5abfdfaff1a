// RUN: tile-opt %s --tile-bind-waits | FileCheck %s

!from = memref<4xf32, #tile.scope<global>>
!to = memref<4xf32, #tile.scope<shared>>

// CHECK-LABEL: @wait_completes_what_the_copies_fill
// CHECK: %[[FILLED:.*]] = tile.alloc "filled"
// CHECK: tile.commit
// CHECK-NEXT: tile.await <load> pending 1(%[[FILLED]] : memref
func.func @wait_completes_what_the_copies_fill(%ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %x = tile.tensor "X" %ptr : !tile.ptr sizes [%c4] strides [%c1] : !from
  tile.kernel [%bx] in [%c1] {
    %filled = tile.alloc "filled" : !to
    %other = tile.alloc "other" : !to
    tile.async_copy %x to %filled : !from to !to
    tile.commit
    tile.await <load> pending 1
  } {threads = 1}
  return
}

// CHECK-LABEL: @nothing_to_wait_for
// CHECK-NOT: tile.commit
// CHECK-NOT: tile.await
func.func @nothing_to_wait_for(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    tile.commit
    tile.await <load> pending 0
  } {threads = 32}
  return
}
