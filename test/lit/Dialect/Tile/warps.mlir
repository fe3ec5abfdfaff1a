// RUN: tile-opt %s | tile-opt | FileCheck %s
// RUN: tile-opt %s --tile-clean-up | FileCheck %s

!from = memref<8xf16, #tile.scope<global>>
!row = memref<8xf16, #tile.scope<shared>>
!a = memref<8xf16, #tile.scope<local>>
!b = memref<4xf16, #tile.scope<local>>
!c = memref<4xf32, #tile.scope<local>>
!tile = memref<16x8xf32, #tile.scope<fragment>>

// CHECK: #[[MAP:.*]] = affine_map<(d0, d1)[s0] -> (d0, d1, d0 * 32 + s0)>

// Their effects keep each of them, repeated or not.
// CHECK-LABEL: @instructions
func.func @instructions(%from: !from, %row: !row, %a: !a, %b: !b, %tile: !tile, %wanted: i1) {
  // CHECK: tile.async_copy %arg0 to %arg1 : memref<8xf16, #tile.scope<global>> to memref<8xf16, #tile.scope<shared>>
  tile.async_copy %from to %row : !from to !row
  // CHECK: tile.async_copy %arg0 to %arg1 if %arg5 :
  tile.async_copy %from to %row if %wanted : !from to !row
  // CHECK: tile.load_matrices %arg1 to %arg2 {transpose} :
  tile.load_matrices %row to %a {transpose} : !row to !a
  // CHECK: %[[C:.*]] = tile.registers %arg4 : memref<16x8xf32, #tile.scope<fragment>> to memref<4xf32, #tile.scope<local>>
  %c = tile.registers %tile : !tile to !c
  // CHECK-COUNT-2: tile.mma [16, 8, 16] %arg2, %arg3 into %[[C]] :
  tile.mma [16, 8, 16] %a, %b into %c : !a, !b, !c
  tile.mma [16, 8, 16] %a, %b into %c : !a, !b, !c
  // CHECK: tile.mfma [16, 16, 16] %arg3, %arg3 into %[[C]] :
  tile.mfma [16, 16, 16] %b, %b into %c : !b, !b, !c
  return
}

// CHECK-LABEL: @mapped
func.func @mapped() -> memref<32x32xf32, #tile.scope<shared>> {
  // CHECK: #tile.mapped<#[[MAP]], size = 1024>
  %s = tile.alloc "s" {layout = #tile.mapped<affine_map<(i, j)[s] -> (i, j, 32 * i + s)>, size = 1024>}
      : memref<32x32xf32, #tile.scope<shared>>
  return %s : memref<32x32xf32, #tile.scope<shared>>
}
