// RUN: tile-opt %s --tile-select-gemms --target=sm_90a | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tile-opt %s --tile-select-gemms --target=sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE

!f_128x64_f32 = memref<128x64xf32, #tile.scope<fragment>>
!f_16x16_i32 = memref<16x16xi32, #tile.scope<fragment>>
!f_32x32_f32 = memref<32x32xf32, #tile.scope<fragment>>
!f_64_f32 = memref<64xf32, #tile.scope<fragment>>
!f_64x64_f16 = memref<64x64xf16, #tile.scope<fragment>>
!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!f_64x64_i32 = memref<64x64xi32, #tile.scope<fragment>>
!s_16x16_i32 = memref<16x16xi32, #tile.scope<shared>>
!s_32x32_f16 = memref<32x32xf16, #tile.scope<shared>>
!s_32x64_f16 = memref<32x64xf16, #tile.scope<shared>>
!s_3x64_f32 = memref<3x64xf32, #tile.scope<shared>>
!s_512_f32 = memref<512xf32, #tile.scope<shared>>
!s_64x32_f16 = memref<64x32xf16, #tile.scope<shared>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>
!s_64x64_i8 = memref<64x64xi8, #tile.scope<shared>>
!s_8x64_f32 = memref<8x64xf32, #tile.scope<shared>>

// CHECK-LABEL: @each_target_has_its_instruction
// CHECK: tile.alloc "a" {layout = #tile.swizzled<bytes = 64>}
// CHECK: tile.alloc "b" {layout = #tile.swizzled<bytes = 128>}
// HOPPER: tile.alloc "c" {{.*}} threads = [4:2, 8:64, 4:1024], registers = [2:1, 2:512, 8:8]>
// HOPPER: tile.gemm {{.*}} {async, instruction = "wgmma", warps = array<i64: 4, 1>}
// AMPERE: tile.gemm {{.*}} {instruction = "mma.sync", warps = array<i64: 2, 2>}
// CHECK-NOT: tile.remarks
func.func @each_target_has_its_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x32_f16
    %b = tile.alloc "b" : !s_32x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %b into %c : !s_64x32_f16, !s_32x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @policy
// AMPERE: tile.gemm {{.*}} warps = array<i64: 1, 4>
func.func @policy() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %a into %c {policy = #tile.policy<columns>} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @reduction_wants_whole_rows
// CHECK: tile.gemm {{.*}} warps = array<i64: 4, 1>
func.func @reduction_wants_whole_rows() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    %sums = tile.alloc "sums" : !f_64_f32
    tile.gemm %a, %a into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    tile.reduce <add> %c to %sums dim 1 : !f_64x64_f32 to !f_64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @too_few_rows_for_wgmma
// CHECK: tile.gemm {{.*}} {instruction = "mma.sync"
// HOPPER: this gemm does not use wgmma, because 1 x 64 rows by a multiple of 8 columns do not tile 32 x 32
func.func @too_few_rows_for_wgmma() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_32x32_f16
    %c = tile.alloc "c" : !f_32x32_f32
    tile.gemm %a, %a into %c : !s_32x32_f16, !s_32x32_f16, !f_32x32_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @wgmma_transposes_only_16_bits
// CHECK: tile.gemm {{.*}} {instruction = "mma.sync"
// HOPPER: does not use wgmma, because the rows of `a` do not run along K
func.func @wgmma_transposes_only_16_bits() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_i8
    %c = tile.alloc "c" : !f_64x64_i32
    tile.gemm %a, %a into %c : !s_64x64_i8, !s_64x64_i8, !f_64x64_i32
  } {threads = 128}
  return
}

// CHECK-LABEL: @fragment_with_two_layouts_is_copied
// CHECK: %[[X:.*]] = tile.alloc "x"
// CHECK: tile.copy %[[X]] to %[[COPY:.*]] :
// CHECK-NEXT: tile.gemm {{.*}}%[[COPY]]{{.*}} into
func.func @fragment_with_two_layouts_is_copied() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !f_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %x, %x into %c : !f_64x64_f16, !f_64x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @part_of_an_accumulator_is_copied_both_ways
// CHECK: %[[PART:.*]] = tile.slice
// CHECK: tile.copy %[[PART]] to %[[COPY:.*]] :
// CHECK-NEXT: tile.gemm {{.*}} into %[[COPY]]
// CHECK-NEXT: tile.copy %[[COPY]] to %[[PART]]
func.func @part_of_an_accumulator_is_copied_both_ways() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_128x64_f32
    %part = tile.slice %c[%c64, %c0] dims [0, 1] : !f_128x64_f32 to !f_64x64_f32
    tile.gemm %a, %a into %part : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_instruction
// CHECK-NOT: tile.gemm
// CHECK: tile.parallel
// CHECK: scf.for
// CHECK: arith.muli
// CHECK: this gemm uses no matrix instruction, because there is none for i32 times i32 into i32
func.func @no_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_16x16_i32
    %c = tile.alloc "c" : !f_16x16_i32
    tile.gemm %a, %a into %c : !s_16x16_i32, !s_16x16_i32, !f_16x16_i32
  } {threads = 128}
  return
}

// CHECK-LABEL: @other_buffers_are_swizzled_where_it_is_free
// CHECK: tile.alloc "wide" {layout = #tile.swizzled<bytes = 128>}
// CHECK-NEXT: tile.alloc "odd_rows" :
// CHECK-NEXT: tile.alloc "flat" :
func.func @other_buffers_are_swizzled_where_it_is_free() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %wide = tile.alloc "wide" : !s_8x64_f32
    %odd_rows = tile.alloc "odd_rows" : !s_3x64_f32
    %flat = tile.alloc "flat" : !s_512_f32
  } {threads = 128}
  return
}
