// RUN: tile-opt %s --tile-select-block-copies --target=sm_90a | FileCheck %s

!whole = memref<8x24xf16, #tile.scope<shared>>
!part = memref<8x8xf16, #tile.scope<shared>>

// CHECK: tile.copy_to_block {{.*}}] {bulk} :
// CHECK: tile.copy_to_block {{.*}}] {bulk} :
// CHECK-NOT: {bulk}
// CHECK: threads copy `a` to the other block, because its rows may not start and end at multiples of 16 bytes
func.func @runs_of_bytes() {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c2] {
    %landed = tile.mbarriers "landed" counts [1]
    %a = tile.alloc "a" : !whole
    %b = tile.alloc "b" : !whole
    %aligned = tile.slice %a[%c0, %c8] dims [0, 1] : !whole to !part
    %askew = tile.slice %a[%c0, %c2] dims [0, 1] : !whole to !part
    %target = tile.slice %b[%c0, %c0] dims [0, 1] : !whole to !part
    tile.copy_to_block %a to %b rank %c0 on %landed[%c0] : !whole to !whole
    tile.copy_to_block %aligned to %target rank %c0 on %landed[%c0] : !part to !part
    tile.copy_to_block %askew to %target rank %c0 on %landed[%c0] : !part to !part
    tile.copy_to_block %a to %b rank %c0 : !whole to !whole
  } {threads = 128, cluster = array<i64: 2, 1, 1>}
  return
}
