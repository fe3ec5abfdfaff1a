// RUN: tile-opt %s --split-input-file --verify-diagnostics

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_box_rank(%tensor: !tensor) {
  // expected-error @below {{needs 1 to 5 dims, and a box extent for each}}
  %0 = nv.tensor_map %tensor dims [0, 1] box [64] swizzle 0 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_dim(%tensor: !tensor) {
  // expected-error @below {{names dim 2, which the tensor lacks}}
  %0 = nv.tensor_map %tensor dims [0, 2] box [64, 64] swizzle 0 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_repeated_dim(%tensor: !tensor) {
  // expected-error @below {{names dim 1 twice}}
  %0 = nv.tensor_map %tensor dims [1, 1] box [64, 64] swizzle 0 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_extent(%tensor: !tensor) {
  // expected-error @below {{needs box extents from 1 to 256, not 257}}
  %0 = nv.tensor_map %tensor dims [0, 1] box [257, 64] swizzle 0 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_swizzle(%tensor: !tensor) {
  // expected-error @below {{needs a swizzle of 0, 32, 64 or 128 bytes}}
  %0 = nv.tensor_map %tensor dims [0, 1] box [64, 8] swizzle 16 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_ragged_row(%tensor: !tensor) {
  // expected-error @below {{needs box rows that are a multiple of 16 bytes}}
  %0 = nv.tensor_map %tensor dims [0, 1] box [64, 12] swizzle 0 : !tensor to !llvm.ptr
  return
}

// -----

!tensor = memref<?x64xf16, #tile.scope<global>>
func.func @map_wide_row(%tensor: !tensor) {
  // expected-error @below {{has box rows of 128 bytes, wider than its swizzle}}
  %0 = nv.tensor_map %tensor dims [0, 1] box [64, 64] swizzle 64 : !tensor to !llvm.ptr
  return
}

// -----

func.func @wgmma_mixed(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{cannot multiply f16 by bf16 into 'f32'}}
  nv.wgmma n 16 "f16" %long : i64, "bf16" %long into %flat[0] keep %bit : memref<128xf32>
  return
}

// -----

func.func @wgmma_bf16_into_f16(%long: i64, %halves: memref<8xf16>, %bit: i1) {
  // expected-error @below {{cannot multiply bf16 by bf16 into 'f16'}}
  nv.wgmma n 16 "bf16" %long : i64, "bf16" %long into %halves[0] keep %bit : memref<8xf16>
  return
}

// -----

func.func @wgmma_integers_into_f32(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{cannot multiply s8 by s8 into 'f32'}}
  nv.wgmma n 16 "s8" %long : i64, "s8" %long into %flat[0] keep %bit : memref<128xf32>
  return
}

// -----

func.func @wgmma_width(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{has no instruction for n = 12}}
  nv.wgmma n 12 "f16" %long : i64, "f16" %long into %flat[0] keep %bit : memref<128xf32>
  return
}

// -----

func.func @wgmma_integer_width(%long: i64, %sums: memref<128xi32>, %bit: i1) {
  // expected-error @below {{has no instruction for n = 40}}
  nv.wgmma n 40 "s8" %long : i64, "s8" %long into %sums[0] keep %bit : memref<128xi32>
  return
}

// -----

func.func @wgmma_past_the_end(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{runs past the end of its accumulator}}
  nv.wgmma n 16 "f16" %long : i64, "f16" %long into %flat[121] keep %bit : memref<128xf32>
  return
}

// -----

func.func @wgmma_before_the_start(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{runs past the end of its accumulator}}
  nv.wgmma n 16 "f16" %long : i64, "f16" %long into %flat[-8] keep %bit : memref<128xf32>
  return
}

// -----

func.func @wgmma_half_a_register(%long: i64, %halves: memref<8xf16>, %bit: i1) {
  // expected-error @below {{cannot start in the middle of a register}}
  nv.wgmma n 8 "f16" %long : i64, "f16" %long into %halves[1] keep %bit : memref<8xf16>
  return
}

// -----

func.func @wgmma_transposed_bytes(%long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{can transpose only 16-bit operands}}
  nv.wgmma n 16 "e4m3" %long : i64, "e4m3" %long into %flat[0] keep %bit {transpose_b} : memref<128xf32>
  return
}

// -----

func.func @wgmma_transposed_registers(%words: vector<4xi32>, %long: i64, %flat: memref<128xf32>, %bit: i1) {
  // expected-error @below {{cannot transpose registers}}
  nv.wgmma n 16 "f16" %words : vector<4xi32>, "f16" %long into %flat[0] keep %bit {transpose_a} : memref<128xf32>
  return
}

// -----

func.func @fence_half_a_register(%odd: memref<3xf16>) {
  // expected-error @below {{flat static memref of f32, i32 or pairs of f16}}
  nv.wgmma_fence %odd : memref<3xf16>
  return
}

// -----

func.func @fence_strided(%strided: memref<4xf32, strided<[2]>>) {
  // expected-error @below {{flat static memref of f32, i32 or pairs of f16}}
  nv.wgmma_fence %strided : memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @wait_dynamic(%any: memref<?xf32>) {
  // expected-error @below {{flat static memref of f32, i32 or pairs of f16}}
  nv.wgmma_wait pending 0, %any : memref<?xf32>
  return
}

// -----

func.func @wait_pending() {
  // expected-error @below {{whose value is non-negative}}
  nv.wgmma_wait pending -1
  return
}

// -----

func.func @pin_length(%two: vector<2xi32>) {
  // expected-error @below {{of length 4}}
  %0 = nv.pin %two : vector<2xi32>
  return
}

// -----

func.func @pack_format(%float: f32) {
  // expected-error @below {{needs the format e4m3 or e5m2, not e3m4}}
  %0 = nv.pack_f8 "e3m4" %float, %float
  return
}

// -----

func.func @unpack_format(%short: i16) {
  // expected-error @below {{needs the format e4m3 or e5m2, not f16}}
  %0 = nv.unpack_f8 "f16" %short
  return
}
