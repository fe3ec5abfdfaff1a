// RUN: tile-opt %s --target=sm_80 --tile-pin-layouts --tile-select-gemms --tile-apply-layouts | FileCheck %s

!shared = memref<16x32xf16, #tile.scope<shared>>
!row = memref<8xf16, #tile.scope<shared>>
!own = memref<2xf16, #tile.scope<local>>
!sums = memref<16x16xf32, #tile.scope<fragment>>
#columns = #tile.mapped<affine_map<(i, j) -> (j * 16 + i)>, size = 512>
#rows = #tile.mapped<affine_map<(i, j) -> (i * 32 + j)>, size = 512>
#halves = #tile.distributed<padded = [16, 16], threads = [32:8], registers = [8:1]>

// CHECK: #[[COLUMNS:.*]] = affine_map<(d0, d1) -> (d1 * 16 + d0)>
// CHECK-LABEL: @stated_layouts_replace_the_compilers
// CHECK: tile.alloc "columns" {layout = #tile.mapped<#[[COLUMNS]], size = 512>} :
// CHECK: tile.alloc "rows" :
// CHECK: tile.alloc "sums" {layout = #tile.distributed<padded = [16, 16], threads = [32:8, 2:0], registers = [8:1]>} :
func.func @stated_layouts_replace_the_compilers(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %columns = tile.alloc "columns" {tile.stated_layout = #columns} : !shared
    %rows = tile.alloc "rows" {tile.stated_layout = #rows} : !shared
    %sums = tile.alloc "sums" {tile.stated_layout = #halves} : !sums
    %zero = arith.constant 0.0 : f32
    tile.copy %columns to %rows : !shared to !shared
    tile.fill %zero, %sums : !sums
  } {threads = 64}
  return
}

// CHECK-LABEL: @a_gemm_keeps_its_own
// CHECK: tile.alloc "a" {layout = #tile.swizzled<bytes = 64>} :
// CHECK: `a` does not have the stated layout, because a gemm or TMA needs another
// CHECK-SAME: `c` does not have the stated layout, because a gemm needs another
func.func @a_gemm_keeps_its_own(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" {tile.stated_layout = #columns} : !shared
    %c = tile.alloc "c" {tile.stated_layout = #halves} : !sums
    tile.gemm %a, %a into %c {transpose_b} : !shared, !shared, !sums
  } {threads = 32}
  return
}

// CHECK-LABEL: @the_author_swizzles_the_indices
// CHECK: tile.alloc "a" :
func.func @the_author_swizzles_the_indices(%blocks: i32) {
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" : !shared
    %own = tile.alloc "own" : !own
    %t = tile.thread_id
    %i = arith.remui %t, %c8 : i32
    %phase = arith.divui %i, %c2 : i32
    %chunk = arith.xori %phase, %c2 : i32
    %j = arith.muli %chunk, %c8 : i32
    %row = tile.slice %a[%i, %j] dims [1] : !shared to !row
    tile.load_matrices %row to %own : !row to !own
  } {threads = 32}
  return
}

// CHECK-LABEL: @named_registers_keep_their_layout
// CHECK: %[[C:.*]] = tile.alloc "c" {layout = #tile.distributed<padded = [16, 16], threads = [32:8], registers = [8:1]>} :
// CHECK: tile.gemm {{.*}} into %[[COPY:[0-9]+]]
// CHECK-NEXT: tile.copy %[[COPY]] to %[[C]]
func.func @named_registers_keep_their_layout(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" : !shared
    %c = tile.alloc "c" {tile.stated_layout = #halves} : !sums
    tile.gemm %a, %a into %c {transpose_b} : !shared, !shared, !sums
    %own = tile.registers %c : !sums to memref<8xf32, #tile.scope<local>>
  } {threads = 32}
  return
}
