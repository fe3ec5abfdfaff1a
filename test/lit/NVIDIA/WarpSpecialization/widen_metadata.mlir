// RUN: tile-opt %s --tile-widen-metadata --target=sm_90a | FileCheck %s
// RUN: tile-opt %s --tile-widen-metadata --target=sm_80 | FileCheck %s --check-prefix=AMPERE

// AMPERE-NOT: 64x8xi16

!a = memref<64x32xf16, #tile.scope<shared>>
!b = memref<64x64xf16, #tile.scope<shared>>
!c = memref<64x64xf32, #tile.scope<fragment>>
!e = memref<64x4xi16, #tile.scope<shared>>
!tensor = memref<64x64xi16, #tile.scope<global>>
!window = memref<64x4xi16, #tile.scope<global>>

// CHECK-LABEL: @aligned_tiles
// CHECK: %[[WIDE:.*]] = tile.alloc "e" : memref<64x8xi16
// CHECK: tile.copy %{{.*}} to %[[WIDE]]
// CHECK: %[[PART:.*]] = tile.slice %[[WIDE]]{{.*}} to memref<64x4xi16
// CHECK: tile.gemm {{.*}} metadata(%[[PART]] :

// A tile from any column might straddle two.
// CHECK-LABEL: @tiles_from_any_column
// CHECK-NOT: 64x8xi16

func.func @aligned_tiles(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %E = tile.tensor "E" %ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c16 {
      %column = arith.muli %k, %c4 : i32
      %window = tile.slice %E[%c0, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %e : !window to !e
      tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}

func.func @tiles_from_any_column(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %E = tile.tensor "E" %ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c16 {
      %column = arith.muli %k, %c3 : i32
      %window = tile.slice %E[%c0, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %e : !window to !e
      tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}
