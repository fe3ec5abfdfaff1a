// RUN: tile-opt %s --split-input-file --verify-diagnostics

!tile = memref<64xf16, #tile.scope<shared>>
func.func @bulk_with_no_barrier(%tile: !tile, %rank: i32) {
  // expected-error @below {{can be bulk only with a barrier}}
  tile.copy_to_block %tile to %tile rank %rank {bulk} : !tile to !tile
  return
}

// -----

!row = memref<64xf16, #tile.scope<global>>
!tile = memref<64xf16, #tile.scope<shared>>
func.func @mask_past_the_cluster(%row: !row, %tile: !tile, %blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    // expected-error @below {{has a mask for ranks that the cluster lacks}}
    tile.multicast %row to %tile mask 5 : !row to !tile
  } {threads = 128, cluster = array<i64: 2, 1, 1>}
  return
}
