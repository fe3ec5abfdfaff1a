// RUN: tile-opt %s --tile-lower-multicasts --target=sm_90a | FileCheck %s

!tensor = memref<64x64xf16, #tile.scope<global>>
!row = memref<64xf16, #tile.scope<global>>
!tile = memref<64xf16, #tile.scope<shared>>

// Ranks 0 and 1 differ in x alone, and ranks 1 and 3 in y.
// CHECK-LABEL: @rows_by_y
// CHECK: %[[BARRIERS:.*]] = tile.mbarriers "multicast" counts [2, 1]
// CHECK: tile.copy
// CHECK: tile.barrier
// CHECK: tile.arrive_in_block %[[BARRIERS]][%c0_i32{{.*}}] rank %c1_i32
// CHECK: tile.wait %[[BARRIERS]][%c0_i32
// CHECK: tile.bulk_fetch {{.*}} on %[[BARRIERS]][%c1_i32{{.*}}] multicast %c10_i32
// CHECK: tile.arrive %[[BARRIERS]][%c1_i32
// CHECK: tile.wait %[[BARRIERS]][%c1_i32
// CHECK-NOT: tile.multicast
func.func @rows_by_y(%ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx, %by] in [%c64, %c64] {
    %a = tile.alloc "a" : !tile
    %row = tile.slice %A[%by, %c0] dims [1] : !tensor to !row
    tile.multicast %row to %a mask 3 : !row to !tile
    tile.multicast %row to %a mask 10 : !row to !tile
  } {threads = 128, cluster = array<i64: 2, 2, 1>}
  return
}
