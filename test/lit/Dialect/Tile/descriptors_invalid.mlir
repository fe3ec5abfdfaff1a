// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @rows_wider_than_the_swizzle(%x: memref<?x64xf16, #tile.scope<global>>) {
  // expected-error @below {{no wider than a swizzle}}
  %map = tile.tensor_map %x box [8, 64] swizzle 64 : memref<?x64xf16, #tile.scope<global>>
  return
}

// -----

func.func @box_of_another_rank(%x: memref<?x64xf16, #tile.scope<global>>) {
  // expected-error @below {{needs a box extent for each dimension}}
  %map = tile.tensor_map %x box [64] swizzle 0 : memref<?x64xf16, #tile.scope<global>>
  return
}

// -----

func.func @two_shapes_without_a_descriptor(%x: memref<64xf16, #tile.scope<global>>,
    %s: memref<1xf16, #tile.scope<shared>>, %full: !tile.mbarriers, %i: i32) {
  // expected-error @below {{needs two sides of one shape and element type}}
  tile.bulk_fetch %x to %s on %full[%i]
      : memref<64xf16, #tile.scope<global>> to memref<1xf16, #tile.scope<shared>>
  return
}

// -----

func.func @three_rows(%x: memref<?x64xf16, #tile.scope<global>>, %i: i32) {
  // expected-error @below {{four rows of a static width}}
  %rows = tile.pick_rows %x[%i, %i, %i] from %i
      : memref<?x64xf16, #tile.scope<global>> to memref<4x64xf16, #tile.scope<global>>
  return
}

// -----

func.func @group_of_loads() {
  // expected-error @below {{needs the gemm or the store queue}}
  tile.commit_group <load>
  return
}

// -----

func.func @short_answer(%s: memref<2xi32, #tile.scope<shared>>, %full: !tile.mbarriers, %i: i32) {
  // expected-error @below {{needs a target of 16 bytes}}
  tile.try_cancel %s on %full[%i] : memref<2xi32, #tile.scope<shared>>
  return
}

// -----

func.func @no_a(%s: memref<64x64xf16, #tile.scope<shared>>, %c: memref<32xf32, #tile.scope<local>>,
    %b: i64, %keep: i1) {
  // expected-error @below {{needs either registers or a descriptor for a}}
  tile.wgmma f16, f16 matrix %b into %c keep %keep
      in (%s : memref<64x64xf16, #tile.scope<shared>>) : memref<32xf32, #tile.scope<local>>
  return
}
