// RUN: tile-opt %s --target=sm_80 --tile-select-gemms --tile-allocate-shared --tile-expand \
// RUN:   | FileCheck %s --implicit-check-not=nvgpu.ldmatrix --implicit-check-not=nvgpu.mma.sync

!f_16x16_f16 = memref<16x16xf16, #tile.scope<fragment>>
!f_16x16_f32 = memref<16x16xf32, #tile.scope<fragment>>
!f_16x8_f32 = memref<16x8xf32, #tile.scope<fragment>>
!f_16x8_f64 = memref<16x8xf64, #tile.scope<fragment>>
!f_16x8_i32 = memref<16x8xi32, #tile.scope<fragment>>
!f_8x8_f32 = memref<8x8xf32, #tile.scope<fragment>>
!f_8x8_f64 = memref<8x8xf64, #tile.scope<fragment>>
!s_16x16_bf16 = memref<16x16xbf16, #tile.scope<shared>>
!s_16x16_f16 = memref<16x16xf16, #tile.scope<shared>>
!s_16x32_i8 = memref<16x32xi8, #tile.scope<shared>>
!s_16x8_bf16 = memref<16x8xbf16, #tile.scope<shared>>
!s_16x8_f16 = memref<16x8xf16, #tile.scope<shared>>
!s_32x8_i8 = memref<32x8xi8, #tile.scope<shared>>
!s_8x16_f16 = memref<8x16xf16, #tile.scope<shared>>
!s_8x8_f16 = memref<8x8xf16, #tile.scope<shared>>

// CHECK-LABEL: llvm.func @both_run_along_k_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = false}
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 2 : i32, transpose = false}
// CHECK: nvgpu.mma.sync{{.*}} {mmaShape = [16, 8, 16]} : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>)
func.func @both_run_along_k() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_16x16_f16
    %b = tile.alloc "b" : !s_8x16_f16
    %c = tile.alloc "c" : !f_16x8_f32
    tile.gemm %a, %b into %c {transpose_b} : !s_16x16_f16, !s_8x16_f16, !f_16x8_f32
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @neither_runs_along_k_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = true}
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 2 : i32, transpose = true}
// CHECK: nvgpu.mma.sync{{.*}}vector<4x2xbf16>
func.func @neither_runs_along_k() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_16x16_bf16
    %b = tile.alloc "b" : !s_16x8_bf16
    %c = tile.alloc "c" : !f_16x8_f32
    tile.gemm %a, %b into %c {transpose_a} : !s_16x16_bf16, !s_16x8_bf16, !f_16x8_f32
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @two_tiles_of_b_share_a_load_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = true}
// CHECK-COUNT-2: nvgpu.mma.sync
func.func @two_tiles_of_b_share_a_load() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !f_16x16_f16
    %b = tile.alloc "b" : !s_16x16_f16
    %c = tile.alloc "c" : !f_16x16_f32
    tile.gemm %a, %b into %c : !f_16x16_f16, !s_16x16_f16, !f_16x16_f32
  } {threads = 32}
  return
}

// Only 16-bit elements can be transposed by ldmatrix.
// CHECK-LABEL: llvm.func @bytes_kernel
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = false}
// CHECK-COUNT-8: memref.load {{.*}}xi8, 3>
// CHECK: nvgpu.mma.sync{{.*}} {mmaShape = [16, 8, 32]} {{.*}} -> vector<2x2xi32>
func.func @bytes() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_16x32_i8
    %b = tile.alloc "b" : !s_32x8_i8
    %c = tile.alloc "c" : !f_16x8_i32
    tile.gemm %a, %b into %c : !s_16x32_i8, !s_32x8_i8, !f_16x8_i32
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @floats_and_clear_kernel
// CHECK-SAME: (%[[CLEAR:.*]]: i1)
// CHECK-COUNT-4: arith.select %[[CLEAR]]
// CHECK: nvgpu.mma.sync{{.*}} {mmaShape = [16, 8, 8], tf32Enabled}
func.func @floats_and_clear(%clear: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !f_16x8_f32
    %b = tile.alloc "b" : !f_8x8_f32
    %c = tile.alloc "c" : !f_16x8_f32
    tile.gemm %a, %b into %c clear %clear : !f_16x8_f32, !f_8x8_f32, !f_16x8_f32
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @doubles_kernel
// CHECK-COUNT-4: nvgpu.mma.sync{{.*}} {mmaShape = [8, 8, 4]}
func.func @doubles() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !f_16x8_f64
    %b = tile.alloc "b" : !f_8x8_f64
    %c = tile.alloc "c" : !f_16x8_f64
    tile.gemm %a, %b into %c : !f_16x8_f64, !f_8x8_f64, !f_16x8_f64
  } {threads = 32}
  return
}

// CHECK-LABEL: llvm.func @short_k_is_padded_with_zeros_kernel
// CHECK: %[[ZERO:.*]] = arith.constant 0.0{{.*}} : f16
// CHECK: vector.from_elements %{{.*}}, %[[ZERO]], %[[ZERO]], %[[ZERO]], %[[ZERO]] : vector<4x2xf16>
// CHECK: nvgpu.mma.sync
func.func @short_k_is_padded_with_zeros() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_16x8_f16
    %b = tile.alloc "b" : !s_8x8_f16
    %c = tile.alloc "c" : !f_16x8_f32
    tile.gemm %a, %b into %c : !s_16x8_f16, !s_8x8_f16, !f_16x8_f32
  } {threads = 32}
  return
}
