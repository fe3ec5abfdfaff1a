// RUN: tile-opt %s --tile-pair-blocks --target=sm_90a | FileCheck %s --implicit-check-not='cluster ='

!a = memref<64x32xf16, #tile.scope<shared>>
!b = memref<64x64xf16, #tile.scope<shared>>
!c = memref<64x64xf32, #tile.scope<fragment>>
!e = memref<64x4xi16, #tile.scope<shared>>
!tensor = memref<4096x4096xf16, #tile.scope<global>>
!window = memref<64x64xf16, #tile.scope<global>>

// CHECK-LABEL: @b_is_the_same_along_y
// CHECK: cluster = array<i64: 1, 2, 1>
// CHECK-LABEL: @odd_grid

func.func @b_is_the_same_along_y(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %side = arith.constant 64 : i32
  %size = arith.constant 4096 : i32
  %B = tile.tensor "B" %ptr : !tile.ptr sizes [%size, %size] strides [%size, %c1] : !tensor
  tile.kernel [%bx, %by] in [%side, %side] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c64 {
      %row = arith.muli %k, %c64 : i32
      %column = arith.muli %bx, %c64 : i32
      %window = tile.slice %B[%row, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %b : !window to !b
      tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}

func.func @odd_grid(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %side = arith.constant 63 : i32
  %size = arith.constant 4096 : i32
  %B = tile.tensor "B" %ptr : !tile.ptr sizes [%size, %size] strides [%size, %c1] : !tensor
  tile.kernel [%bx, %by] in [%side, %side] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c64 {
      %row = arith.muli %k, %c64 : i32
      %column = arith.muli %bx, %c64 : i32
      %window = tile.slice %B[%row, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %b : !window to !b
      tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}

func.func @few_blocks(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %side = arith.constant 8 : i32
  %size = arith.constant 4096 : i32
  %B = tile.tensor "B" %ptr : !tile.ptr sizes [%size, %size] strides [%size, %c1] : !tensor
  tile.kernel [%bx, %by] in [%side, %side] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c64 {
      %row = arith.muli %k, %c64 : i32
      %column = arith.muli %bx, %c64 : i32
      %window = tile.slice %B[%row, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %b : !window to !b
      tile.gemm %a, %b into %c metadata(%e : !e) : !a, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}

func.func @dense(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %side = arith.constant 64 : i32
  %size = arith.constant 4096 : i32
  %B = tile.tensor "B" %ptr : !tile.ptr sizes [%size, %size] strides [%size, %c1] : !tensor
  tile.kernel [%bx, %by] in [%side, %side] {
    %a = tile.alloc "a" : !b
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.pipeline %k = %c0 to %c64 {
      %row = arith.muli %k, %c64 : i32
      %column = arith.muli %bx, %c64 : i32
      %window = tile.slice %B[%row, %column] dims [0, 1] : !tensor to !window
      tile.copy %window to %b : !window to !b
      tile.gemm %a, %b into %c : !b, !b, !c
    } {stages = 2}
  } {threads = 128}
  return
}
