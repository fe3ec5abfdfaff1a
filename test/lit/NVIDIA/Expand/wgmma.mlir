// RUN: tile-opt %s --tile-select-gemms --tile-overlap-gemms --tile-allocate-shared --tile-expand \
// RUN:   | FileCheck %s --implicit-check-not=nv.wgmma

// A descriptor counts units of 16 bytes: the address from bit 0, the leading offset from bit 16, and the
// stride from bit 32. Bits 62 and 63 are 1, 2 or 3 for a swizzle of 128, 64 or 32 bytes.

!f_128x16_f32 = memref<128x16xf32, #tile.scope<fragment>>
!f_64x128_f32 = memref<64x128xf32, #tile.scope<fragment>>
!f_64x16_f16 = memref<64x16xf16, #tile.scope<fragment>>
!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!s_128x16_f16 = memref<128x16xf16, #tile.scope<shared>>
!s_16x128_f16 = memref<16x128xf16, #tile.scope<shared>>
!s_16x16_f16 = memref<16x16xf16, #tile.scope<shared>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>
!s_64x64_f8 = memref<64x64xf8E4M3FN, #tile.scope<shared>>

// The next 8 rows are 1024 bytes on, and each step along K is 32 bytes.
// CHECK-LABEL: llvm.func @swizzle_of_128_bytes_kernel
// CHECK: arith.andi %{{.*}}, %c16383_i32
// CHECK: arith.ori %{{.*}}, %c[[#%d,0x2000000]]_i32
// CHECK: arith.addi %[[START:.*]], %c0_i32
// CHECK: %[[FIRST:.*]] = arith.ori %{{.*}}, %c[[#%d,0x4000004000000000]]_i64
// CHECK-NEXT: arith.addi %[[START]], %c2_i32
// CHECK: nv.wgmma_fence %[[C:.*]] :
// CHECK-NEXT: nv.wgmma n 64 "f16" %{{.*}} : i64, "f16" %[[FIRST]] into %[[C]][0] keep %true :
// CHECK-COUNT-3: nv.wgmma n 64
// CHECK-NEXT: nvvm.wgmma.commit.group
// CHECK-NEXT: nv.wgmma_wait pending 0, %[[C]]
func.func @swizzle_of_128_bytes() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %a into %c {transpose_b} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// Only the first step may drop what the accumulator holds.
// CHECK-LABEL: llvm.func @swizzle_of_64_bytes_and_clear_kernel
// CHECK-SAME: (%[[CLEAR:.*]]: i1)
// CHECK: arith.ori %{{.*}}, %c[[#%d,0x1000000]]_i32
// CHECK: arith.ori %{{.*}}, %c[[#%d,-0x7FFFFFE000000000]]_i64
// CHECK: %[[KEEP:.*]] = arith.xori %[[CLEAR]], %true
// CHECK: nv.wgmma_fence
// CHECK-NEXT: nv.wgmma n 64 "e4m3" {{.*}} keep %[[KEEP]]
// CHECK-NEXT: nv.wgmma n 64 "e4m3" {{.*}} keep %true
// CHECK: nv.wgmma_wait
func.func @swizzle_of_64_bytes_and_clear(%clear: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f8
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %a into %c clear %clear {transpose_b} : !s_64x64_f8, !s_64x64_f8, !f_64x64_f32
  } {threads = 128}
  return
}

// B's second panel is 16 rows of 128 bytes after its first.
// CHECK-LABEL: llvm.func @a_in_registers_and_b_along_n_kernel
// CHECK: %[[A:.*]] = nv.pin
// CHECK: arith.ori %{{.*}}, %c[[#%d,0x800000]]_i32
// CHECK: arith.ori %{{.*}}, %c[[#%d,0x4000004000000000]]_i64
// CHECK: nv.wgmma_fence
// CHECK-NEXT: nv.wgmma n 128 "f16" %[[A]] : vector<4xi32>, {{.*}} {transpose_b}
// CHECK: nv.wgmma_wait
func.func @a_in_registers_and_b_along_n() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !f_64x16_f16
    %b = tile.alloc "b" : !s_16x128_f16
    %c = tile.alloc "c" : !f_64x128_f32
    tile.gemm %a, %b into %c : !f_64x16_f16, !s_16x128_f16, !f_64x128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @two_tiles_and_a_chain_kernel
// CHECK: arith.ori %{{.*}}, %c[[#%d,0x1000000]]_i32
// CHECK: arith.ori %{{.*}}, %c[[#%d,-0x3FFFFFF000000000]]_i64
// CHECK: nv.wgmma_fence %[[C:.*]] :
// CHECK-NEXT: nv.wgmma n 16 {{.*}} into %[[C]][0]
// CHECK-NEXT: nv.wgmma n 16 {{.*}} into %[[C]][8]
// CHECK: nv.wgmma_fence{{$}}
// CHECK-COUNT-2: nv.wgmma n 16
// CHECK: nv.wgmma_wait
func.func @two_tiles_and_a_chain() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_128x16_f16
    %b = tile.alloc "b" : !s_16x16_f16
    %c = tile.alloc "c" : !f_128x16_f32
    tile.gemm %a, %b into %c {transpose_b} : !s_128x16_f16, !s_16x16_f16, !f_128x16_f32
    tile.gemm %a, %b into %c {transpose_b} : !s_128x16_f16, !s_16x16_f16, !f_128x16_f32
  } {threads = 128}
  return
}
