// RUN: tile-opt %s --tile-infer-layouts | FileCheck %s --implicit-check-not=tile.remarks

!f_16_f32 = memref<16xf32, #tile.scope<fragment>>
!f_16x64_f16 = memref<16x64xf16, #tile.scope<fragment>>
!f_16x8_f32 = memref<16x8xf32, #tile.scope<fragment>>
!f_256_f32 = memref<256xf32, #tile.scope<fragment>>
!f_32_f32 = memref<32xf32, #tile.scope<fragment>>
!f_32x32_f32 = memref<32x32xf32, #tile.scope<fragment>>
!f_4_f32 = memref<4xf32, #tile.scope<fragment>>
!f_4_i32 = memref<4xi32, #tile.scope<fragment>>
!f_8_f32 = memref<8xf32, #tile.scope<fragment>>
!f_8x16_f32 = memref<8x16xf32, #tile.scope<fragment>>
!f_f32 = memref<f32, #tile.scope<fragment>>
!g_16x32_f32 = memref<16x32xf32, #tile.scope<global>>
!g_16x64_f16 = memref<16x64xf16, #tile.scope<global>>
!g_4_f32 = memref<4xf32, #tile.scope<global>>
!g_4_i32 = memref<4xi32, #tile.scope<global>>
#accumulator = #tile.distributed<padded = [16, 8], threads = [32:2], registers = [2:1, 2:64]>
#rows = #tile.distributed<padded = [32, 32], threads = [32:32], registers = [32:1]>
#cyclic = #tile.distributed<padded = [256], threads = [128:1], registers = [2:128]>

// CHECK-LABEL: @sixteen_bytes_for_each_thread
// CHECK: tile.alloc "f" {layout = [[LAYOUT:#tile.distributed<padded = .16, 64., threads = .128:8., registers = .8:1.>]]}
// CHECK: } {layout = [[LAYOUT]]}
func.func @sixteen_bytes_for_each_thread(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c16, %c64] strides [%c64, %c1] : !g_16x64_f16
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" : !f_16x64_f16
    tile.parallel [%i, %j] in [%c16, %c64] {
      %x = tile.load %A[%i, %j] : !g_16x64_f16
      tile.store %x, %f[%i, %j] : !f_16x64_f16
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @runs_follow_memory_not_the_loop
// CHECK: } {layout = {{.*}} threads = [8:64, 16:1], registers = [4:16]>}
func.func @runs_follow_memory_not_the_loop(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c16, %c32] strides [%c32, %c1] : !g_16x32_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i, %j] in [%c32, %c16] {
      tile.store %zero, %A[%j, %i] : !g_16x32_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @layout_spreads_through_a_loop
// CHECK: tile.alloc "bias" {{.*}} threads = [4:2, 8:0], registers = [2:1]>}
// CHECK: tile.alloc "transposed" {{.*}} threads = [4:32, 8:1], registers = [2:16, 2:8]>}
// CHECK: } {layout = #tile.distributed<padded = [16, 8], threads = [32:2], registers = [2:1, 2:64]>}
func.func @layout_spreads_through_a_loop() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel [%bx] in [%c1] {
    %c = tile.alloc "c" {layout = #accumulator} : !f_16x8_f32
    %bias = tile.alloc "bias" : !f_8_f32
    %transposed = tile.alloc "transposed" : !f_8x16_f32
    tile.parallel [%i, %j] in [%c16, %c8] {
      %x = tile.load %c[%i, %j] : !f_16x8_f32
      %b = tile.load %bias[%j] : !f_8_f32
      %sum = arith.addf %x, %b : f32
      tile.store %sum, %transposed[%j, %i] : !f_8x16_f32
    }
  } {threads = 32}
  return
}

// CHECK-LABEL: @reduction_within_a_warp
// CHECK: tile.alloc "sums" {{.*}} threads = [4:0, 8:1], registers = [2:8]>}
// CHECK-NEXT: tile.reduce {{.*}} dim 1 :
func.func @reduction_within_a_warp() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %c = tile.alloc "c" {layout = #accumulator} : !f_16x8_f32
    %sums = tile.alloc "sums" : !f_16_f32
    tile.reduce <add> %c to %sums dim 1 : !f_16x8_f32 to !f_16_f32
  } {threads = 32}
  return
}

// CHECK-LABEL: @reduction_between_warps_gets_scratch
// CHECK: tile.reduce {{.*}} scratch(%{{.*}} : memref<4xf32, #tile.scope<shared>>)
func.func @reduction_between_warps_gets_scratch() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #cyclic} : !f_256_f32
    %sum = tile.alloc "sum" : !f_f32
    tile.reduce <add> %x to %sum dim 0 : !f_256_f32 to !f_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @small_indexed_fragment_is_replicated
// CHECK: tile.alloc "f" {{.*}} threads = [128:0], registers = [4:1]>}
func.func @small_indexed_fragment_is_replicated() {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" : !f_4_f32
    %x = tile.load %f[%c2] : !f_4_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @element_of_another_thread
// CHECK: %[[F:.*]] = tile.alloc "f"
// CHECK: %[[CONVERTED:.*]] = tile.alloc "f" {{.*}} threads = [32:1], registers = [32:32]
// CHECK: %[[SCRATCH:.*]] = tile.alloc "f" {{.*}}<shared>
// CHECK-NEXT: tile.convert_layout %[[F]] to %[[CONVERTED]] scratch(%[[SCRATCH]] {{.*}} {warp}
// CHECK-NEXT: tile.parallel
// CHECK-NEXT: tile.load %[[CONVERTED]]
// CHECK-NOT: tile.parallel
// CHECK: tile.remarks = ["line {{[0-9]+}}: `f` passes through shared memory within warps, since
func.func @element_of_another_thread() {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" {layout = #rows} : !f_32x32_f32
    %g = tile.alloc "g" {layout = #rows} : !f_32x32_f32
    tile.parallel [%i, %j] in [%c32, %c32] {
      %x = tile.load %f[%j, %i] : !f_32x32_f32
      tile.store %x, %g[%i, %j] : !f_32x32_f32
    }
  } {threads = 32}
  return
}

// CHECK-LABEL: @partial_write_is_copied_in_and_out
// CHECK: %[[F:.*]] = tile.alloc "f"
// CHECK: %[[STAGED:.*]] = tile.alloc "f" {{.*}}<shared>
// CHECK: tile.load %[[F]]
// CHECK: tile.store %cst, %[[STAGED]][%c7_i32]
// CHECK: %[[BACK:.*]] = tile.load %[[STAGED]]
// CHECK-NEXT: tile.store %[[BACK]], %[[F]]
// CHECK: tile.remarks
func.func @partial_write_is_copied_in_and_out() {
  %c1 = arith.constant 1 : i32
  %c7 = arith.constant 7 : i32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" {layout = #cyclic} : !f_256_f32
    tile.store %one, %f[%c7] : !f_256_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @store_by_one_thread_reaches_the_others
// CHECK: scf.if
// CHECK-NEXT: tile.store %cst, {{.*}}<shared>
// CHECK: tile.remarks
func.func @store_by_one_thread_reaches_the_others(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" : !f_4_f32
    %t = tile.thread_id
    %chosen = arith.cmpi eq, %t, %c3 : i32
    scf.if %chosen {
      tile.store %one, %f[%c2] : !f_4_f32
    }
    tile.parallel [%i] in [%c4] {
      %x = tile.load %f[%i] : !f_4_f32
      tile.store %x, %A[%i] : !g_4_f32
    }
  } {threads = 128}
  return
}

// A replica could read the staged `other` after the first copy has updated it.
// CHECK-LABEL: @update_of_a_staged_fragment_is_not_replicated
// CHECK: arith.addf
// CHECK-NEXT: tile.store
// CHECK-NEXT: tile.store
// CHECK-NEXT: } {layout = {{.*}} threads = [128:1]
// CHECK: tile.remarks
func.func @update_of_a_staged_fragment_is_not_replicated() {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [32], threads = [32:1, 4:0], registers = []>} : !f_32_f32
    %other = tile.alloc "other" {layout = #tile.distributed<padded = [32], threads = [4:0, 32:1], registers = []>} : !f_32_f32
    tile.parallel [%i] in [%c32] {
      %old = tile.load %other[%i] : !f_32_f32
      %new = arith.addf %old, %one : f32
      tile.store %new, %f[%i] : !f_32_f32
      tile.store %new, %other[%i] : !f_32_f32
    }
  } {threads = 128}
  return
}

// Replicas of an iteration would each get another old value.
// CHECK-LABEL: @atomic_result_is_not_replicated
// CHECK: tile.atomic
// CHECK-NEXT: tile.store
// CHECK-NEXT: } {layout = {{.*}} threads = [128:1]
// CHECK: tile.convert_layout
// CHECK: tile.remarks
func.func @atomic_result_is_not_replicated(%counts_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %Counts = tile.tensor "Counts" %counts_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_i32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [4], threads = [128:0], registers = [4:1]>} : !f_4_i32
    tile.parallel [%i] in [%c4] {
      %old = tile.atomic <add> %c1, %Counts[%i] : !g_4_i32
      tile.store %old, %f[%i] : !f_4_i32
    }
  } {threads = 128}
  return
}
