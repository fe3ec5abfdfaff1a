// RUN: tile-opt %s --tile-stage-raw-loads | FileCheck %s

!table = memref<32xi32, #tile.scope<global>>
!cache = memref<99x16x64xf16, #tile.scope<global>>
!tile = memref<32x64xf16, #tile.scope<shared>>
!sums = memref<32x32xf32, #tile.scope<fragment>>
!wide = memref<32x64xf32, #tile.scope<shared>>
!big = memref<32x64xf16, #tile.scope<global>>

// CHECK-LABEL: @beside_a_gemm
// CHECK: %[[RAW:.*]] = tile.alloc "s (raw)" : memref<32x64xf16
// CHECK: tile.copy %{{.*}} to %[[RAW]]
// CHECK-NEXT: tile.copy %[[RAW]] to
func.func @beside_a_gemm(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c99 = arith.constant 99 : i32
  %c1024 = arith.constant 1024 : i32
  %T = tile.tensor "T" %t : !tile.ptr sizes [%c32] strides [%c1] : !table
  %K = tile.tensor "K" %k : !tile.ptr sizes [%c99, %c16, %c64] strides [%c1024, %c64, %c1] : !cache
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !wide
    %sums = tile.alloc "sums" : !sums
    tile.pipeline %step = %c0 to %c8 {
      %source = tile.slice %K[%step, %c0, %c0] dims [1, 2] : !cache to !big
      tile.copy %source to %s : !big to !wide
      tile.gemm %s, %s into %sums {transpose_b} : !wide, !wide, !sums
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @without_a_gemm
// CHECK-NOT: (raw)
func.func @without_a_gemm(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c99 = arith.constant 99 : i32
  %c1024 = arith.constant 1024 : i32
  %T = tile.tensor "T" %t : !tile.ptr sizes [%c32] strides [%c1] : !table
  %K = tile.tensor "K" %k : !tile.ptr sizes [%c99, %c16, %c64] strides [%c1024, %c64, %c1] : !cache
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !wide
    %sums = tile.alloc "sums" : !sums
    tile.pipeline %step = %c0 to %c8 {
      %source = tile.slice %K[%step, %c0, %c0] dims [1, 2] : !cache to !big
      tile.copy %source to %s : !big to !wide
      %x = tile.load %s[%c0, %c0] : !wide
    } {stages = 2}
  } {threads = 128}
  return
}
