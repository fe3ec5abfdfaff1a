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

// CHECK-LABEL: @neighbours_share_only_the_smaller_operand
// CHECK: cluster = array<i64: 1, 2, 1>
func.func @neighbours_share_only_the_smaller_operand(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c18 = arith.constant 18 : i32
  %c64 = arith.constant 64 : i32
  %size = arith.constant 4096 : i32
  %stride = arith.constant 4096 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%size, %size] strides [%stride, %c1] : !tensor
  tile.kernel [%bx, %by] in [%c18, %c18] {
    %a = tile.alloc "a" : memref<128x64xf16, #tile.scope<shared>>
    %b = tile.alloc "b" : memref<64x256xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : memref<128x256xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %c64 {
      %rows = tile.slice %X[%by, %k] dims [0, 1] : !tensor to memref<128x64xf16, #tile.scope<global>>
      tile.copy %rows to %a : memref<128x64xf16, #tile.scope<global>> to memref<128x64xf16, #tile.scope<shared>>
      %columns = tile.slice %X[%k, %bx] dims [0, 1] : !tensor to memref<64x256xf16, #tile.scope<global>>
      tile.copy %columns to %b : memref<64x256xf16, #tile.scope<global>> to memref<64x256xf16, #tile.scope<shared>>
      tile.gemm %a, %b into %c : memref<128x64xf16, #tile.scope<shared>>, memref<64x256xf16, #tile.scope<shared>>,
          memref<128x256xf32, #tile.scope<fragment>>
    } {stages = 4}
  } {threads = 256}
  return
}

// CHECK-LABEL: @neighbours_share_the_larger_already
func.func @neighbours_share_the_larger_already(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c18 = arith.constant 18 : i32
  %c64 = arith.constant 64 : i32
  %size = arith.constant 4096 : i32
  %stride = arith.constant 4096 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%size, %size] strides [%stride, %c1] : !tensor
  tile.kernel [%bx, %by] in [%c18, %c18] {
    %a = tile.alloc "a" : memref<128x64xf16, #tile.scope<shared>>
    %b = tile.alloc "b" : memref<64x256xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : memref<128x256xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %c64 {
      %rows = tile.slice %X[%by, %k] dims [0, 1] : !tensor to memref<128x64xf16, #tile.scope<global>>
      tile.copy %rows to %a : memref<128x64xf16, #tile.scope<global>> to memref<128x64xf16, #tile.scope<shared>>
      %columns = tile.slice %X[%k, %bx] dims [0, 1] : !tensor to memref<64x256xf16, #tile.scope<global>>
      tile.copy %columns to %b : memref<64x256xf16, #tile.scope<global>> to memref<64x256xf16, #tile.scope<shared>>
      tile.gemm %a, %b into %c : memref<128x64xf16, #tile.scope<shared>>, memref<64x256xf16, #tile.scope<shared>>,
          memref<128x256xf32, #tile.scope<fragment>>
    } {stages = 4}
  } {threads = 256, row_panel = 4}
  return
}

// CHECK-LABEL: @unaligned_rows_are_not_merged
// CHECK: cluster = array<i64: 1, 2, 1>
func.func @unaligned_rows_are_not_merged(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c18 = arith.constant 18 : i32
  %c64 = arith.constant 64 : i32
  %size = arith.constant 4096 : i32
  %stride = arith.constant 4104 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%size, %size] strides [%stride, %c1] : !tensor
  tile.kernel [%bx, %by] in [%c18, %c18] {
    %a = tile.alloc "a" : memref<128x64xf16, #tile.scope<shared>>
    %b = tile.alloc "b" : memref<64x256xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : memref<128x256xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %c64 {
      %rows = tile.slice %X[%by, %k] dims [0, 1] : !tensor to memref<128x64xf16, #tile.scope<global>>
      tile.copy %rows to %a : memref<128x64xf16, #tile.scope<global>> to memref<128x64xf16, #tile.scope<shared>>
      %columns = tile.slice %X[%k, %bx] dims [0, 1] : !tensor to memref<64x256xf16, #tile.scope<global>>
      tile.copy %columns to %b : memref<64x256xf16, #tile.scope<global>> to memref<64x256xf16, #tile.scope<shared>>
      tile.gemm %a, %b into %c : memref<128x64xf16, #tile.scope<shared>>, memref<64x256xf16, #tile.scope<shared>>,
          memref<128x256xf32, #tile.scope<fragment>>
    } {stages = 4}
  } {threads = 256, row_panel = 4}
  return
}
