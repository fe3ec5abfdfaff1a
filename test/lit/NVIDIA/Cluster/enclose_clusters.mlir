// RUN: tile-opt %s --tile-enclose-clusters | FileCheck %s --implicit-check-not=tile.cluster_

// CHECK-LABEL: @signals_another_block
// CHECK: tile.kernel
// CHECK-NEXT: tile.cluster_arrive {relaxed}
// CHECK-NEXT: tile.cluster_wait
// CHECK: tile.arrive_in_block
// CHECK-NEXT: tile.cluster_arrive
// CHECK-NEXT: tile.cluster_wait
func.func @signals_another_block(%n: i32) {
  tile.kernel [%x] in [%n] {
    %barriers = tile.mbarriers "done" counts [32]
    tile.arrive_in_block %barriers[%n] rank %n
  } {cluster = array<i64: 2, 1, 1>, threads = 32}
  return
}

// CHECK-LABEL: @keeps_to_itself
func.func @keeps_to_itself(%n: i32) {
  tile.kernel [%x] in [%n] {
    %barriers = tile.mbarriers "done" counts [32]
    tile.arrive %barriers[%n]
  } {cluster = array<i64: 2, 1, 1>, threads = 32}
  return
}
