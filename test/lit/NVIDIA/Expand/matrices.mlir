// Any loop whose layout fits is moved by ldmatrix, and on Hopper by stmatrix.
// RUN: tile-opt %s --target=sm_90a --tile-expand | FileCheck %s --check-prefixes=CHECK,HOPPER --implicit-check-not=ldmatrix
// RUN: tile-opt %s --target=sm_80 --tile-expand | FileCheck %s --implicit-check-not=ldmatrix --implicit-check-not=stmatrix

!g_8_i32 = memref<8xi32, #tile.scope<global>>
!s_24x8_f16 = memref<24x8xf16, #tile.scope<shared>>
!s_8x12_f16 = memref<8x12xf16, #tile.scope<shared>>
!s_8x8_f16 = memref<8x8xf16, #tile.scope<shared>>
#one = #tile.distributed<padded = [8, 8], threads = [32:2], registers = [2:1]>
#three = #tile.distributed<padded = [24, 8], threads = [32:2], registers = [2:1, 3:64]>

// CHECK-LABEL: llvm.func @one_matrix_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 1 : i32, transpose = false}
// HOPPER: nvvm.stmatrix {{.*}}<col>
func.func @one_matrix() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c1] {
    %from = tile.alloc "from" {offset = 0} : !s_8x8_f16
    %to = tile.alloc "to" {offset = 128} : !s_8x8_f16
    tile.parallel [%i, %j] in [%c8, %c8] {
      %x = tile.load %from[%i, %j] : !s_8x8_f16
      tile.store %x, %to[%j, %i] : !s_8x8_f16
    } {layout = #one}
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @one_transposed_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 1 : i32, transpose = true}
// HOPPER: nvvm.stmatrix {{.*}}<row>
func.func @one_transposed() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c1] {
    %from = tile.alloc "from" {offset = 0} : !s_8x8_f16
    %to = tile.alloc "to" {offset = 128} : !s_8x8_f16
    tile.parallel [%i, %j] in [%c8, %c8] {
      %x = tile.load %from[%j, %i] : !s_8x8_f16
      tile.store %x, %to[%i, %j] : !s_8x8_f16
    } {layout = #one}
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @three_are_two_and_one_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 2 :
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 1 :
func.func @three_are_two_and_one() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c24 = arith.constant 24 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_24x8_f16
    tile.parallel [%i, %j] in [%c24, %c8] {
      %x = tile.load %s[%i, %j] : !s_24x8_f16
    } {layout = #three}
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @rows_are_not_aligned_kernel
// CHECK: vector.load
func.func @rows_are_not_aligned() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_8x12_f16
    tile.parallel [%i, %j] in [%c8, %c8] {
      %x = tile.load %s[%i, %j] : !s_8x12_f16
    } {layout = #one}
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @some_lanes_are_absent_kernel
// CHECK: scf.if
// CHECK: vector.load
func.func @some_lanes_are_absent() {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_8x8_f16
    tile.parallel [%i, %j] in [%c8, %c8] {
      %top = arith.cmpi slt, %i, %c4 : i32
      scf.if %top {
        %x = tile.load %s[%i, %j] : !s_8x8_f16
      }
    } {layout = #one}
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @row_is_gathered_kernel
// CHECK: vector.load
func.func @row_is_gathered(%rows_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %Rows = tile.tensor "Rows" %rows_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_8x8_f16
    tile.parallel [%i, %j] in [%c8, %c8] {
      %row = tile.load %Rows[%i] : !g_8_i32
      %x = tile.load %s[%row, %j] : !s_8x8_f16
    } {layout = #one}
  } {threads = 32}
  return
}
