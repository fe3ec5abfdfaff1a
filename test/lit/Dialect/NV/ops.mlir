// RUN: tile-opt %s | tile-opt | FileCheck %s

// CHECK-LABEL: @tensor_map
func.func @tensor_map(%tensor: memref<?x4x64xf16, #tile.scope<global>>) {
  // CHECK-NEXT: nv.tensor_map %arg0 dims [0, 2] box [256, 32] swizzle 64 : memref<?x4x64xf16, #tile.scope<global>> to !llvm.ptr
  %0 = nv.tensor_map %tensor dims [0, 2] box [256, 32] swizzle 64
      : memref<?x4x64xf16, #tile.scope<global>> to !llvm.ptr
  return
}

// CHECK-LABEL: @wgmma
func.func @wgmma(%descriptor: i64, %words: vector<4xi32>, %floats: memref<128xf32>, %sums: memref<12xi32>,
                 %keep: i1) {
  // CHECK-NEXT: %0 = nv.pin %arg1 : vector<4xi32>
  %pinned = nv.pin %words : vector<4xi32>
  // CHECK-NEXT: nv.wgmma_fence %arg2, %arg3 : memref<128xf32>, memref<12xi32>
  nv.wgmma_fence %floats, %sums : memref<128xf32>, memref<12xi32>
  // CHECK-NEXT: nv.wgmma_fence{{$}}
  nv.wgmma_fence
  // CHECK-NEXT: nv.wgmma n 128 "bf16" %arg0 : i64, "bf16" %arg0 into %arg2[64] keep %arg4 {transpose_a, transpose_b} : memref<128xf32>
  nv.wgmma n 128 "bf16" %descriptor : i64, "bf16" %descriptor into %floats[64] keep %keep
      {transpose_a, transpose_b} : memref<128xf32>
  // CHECK-NEXT: nv.wgmma n 24 "u8" %0 : vector<4xi32>, "s8" %arg0 into %arg3[0] keep %arg4 : memref<12xi32>
  nv.wgmma n 24 "u8" %pinned : vector<4xi32>, "s8" %descriptor into %sums[0] keep %keep : memref<12xi32>
  // CHECK-NEXT: nv.wgmma_wait pending 1{{$}}
  nv.wgmma_wait pending 1
  // CHECK-NEXT: nv.wgmma_wait pending 0, %arg2 : memref<128xf32>
  nv.wgmma_wait pending 0, %floats : memref<128xf32>
  return
}

// CHECK-LABEL: @f8
func.func @f8(%low: f32, %high: f32) {
  // CHECK-NEXT: %0 = nv.pack_f8 "e4m3" %arg0, %arg1
  %0 = nv.pack_f8 "e4m3" %low, %high
  // CHECK-NEXT: nv.unpack_f8 "e5m2" %0
  %1 = nv.unpack_f8 "e5m2" %0
  return
}
