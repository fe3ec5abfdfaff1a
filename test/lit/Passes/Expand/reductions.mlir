// RUN: tile-opt %s --tile-infer-layouts --tile-allocate-shared --tile-expand \
// RUN:   | FileCheck %s --implicit-check-not=nvvm.shfl --implicit-check-not=nvvm.barrier

!f_128_f32 = memref<128xf32, #tile.scope<fragment>>
!f_128x4_f32 = memref<128x4xf32, #tile.scope<fragment>>
!f_32_f32 = memref<32xf32, #tile.scope<fragment>>
!f_32_f64 = memref<32xf64, #tile.scope<fragment>>
!f_32_i32 = memref<32xi32, #tile.scope<fragment>>
!f_32x3_i32 = memref<32x3xi32, #tile.scope<fragment>>
!f_32x4_f32 = memref<32x4xf32, #tile.scope<fragment>>
!f_32x4_f64 = memref<32x4xf64, #tile.scope<fragment>>
!f_f32 = memref<f32, #tile.scope<fragment>>
#rows = #tile.distributed<padded = [128, 4], threads = [128:4], registers = [4:1]>
#quads = #tile.distributed<padded = [32, 4], threads = [128:1], registers = []>
#each = #tile.distributed<padded = [128], threads = [128:1], registers = []>

// CHECK-LABEL: llvm.func @within_a_thread_kernel
// CHECK-COUNT-3: arith.addf
// CHECK-NOT: arith.addf
func.func @within_a_thread() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #rows} : !f_128x4_f32
    %sums = tile.alloc "sums" : !f_128_f32
    tile.reduce <add> %x to %sums dim 1 : !f_128x4_f32 to !f_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @between_four_lanes_kernel
// CHECK: math.absf
// CHECK: nvvm.shfl.sync bfly %c-1_i32, %{{[^,]*}}, %c1_i32, %c31_i32
// CHECK: arith.maxnumf
// CHECK: nvvm.shfl.sync bfly %c-1_i32, %{{[^,]*}}, %c2_i32, %c31_i32
// CHECK: %[[NEW:.*]] = arith.maxnumf
// CHECK-NEXT: %[[OLD:.*]] = memref.load
// CHECK-NEXT: arith.maxnumf %[[OLD]], %[[NEW]]
func.func @between_four_lanes() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #quads} : !f_32x4_f32
    %largest = tile.alloc "largest" : !f_32_f32
    tile.reduce <max> %x to %largest dim 1 {absolute, accumulate} : !f_32x4_f32 to !f_32_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @between_warps_kernel
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: scf.if
// CHECK: memref.store {{.*}}, 3>
// CHECK: nvvm.barrier
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-3: arith.addf
func.func @between_warps() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #each} : !f_128_f32
    %sum = tile.alloc "sum" : !f_f32
    tile.reduce <add> %x to %sum dim 0 : !f_128_f32 to !f_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @padding_counts_as_the_identity_kernel
// CHECK: %[[INSIDE:.*]] = arith.cmpi sle, %{{.*}}, %c2_i32
// CHECK: arith.select %[[INSIDE]], %{{.*}}, %c2147483647_i32
// CHECK-COUNT-2: nvvm.shfl.sync
func.func @padding_counts_as_the_identity() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #quads} : !f_32x3_i32
    %least = tile.alloc "least" : !f_32_i32
    tile.reduce <min> %x to %least dim 1 : !f_32x3_i32 to !f_32_i32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @doubles_take_two_shuffles_each_kernel
// CHECK-COUNT-4: nvvm.shfl.sync {{.*}} : i32
func.func @doubles_take_two_shuffles_each() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #quads} : !f_32x4_f64
    %sums = tile.alloc "sums" : !f_32_f64
    tile.reduce <add> %x to %sums dim 1 : !f_32x4_f64 to !f_32_f64
  } {threads = 128}
  return
}
