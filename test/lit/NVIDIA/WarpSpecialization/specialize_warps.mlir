// RUN: tile-opt %s --tile-specialize-warps | FileCheck %s --implicit-check-not=tile.warp_specialize
// RUN: tile-opt %s --tile-specialize-warps --target=sm_80 | FileCheck %s --check-prefix=AMPERE

// AMPERE-NOT: {{tile.warp_specialize|tile.remarks}}

!f_64_f32 = memref<64xf32, #tile.scope<fragment>>
!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!g_128x128_f32 = memref<128x128xf32, #tile.scope<global>>
!g_64_f32 = memref<64xf32, #tile.scope<global>>
!g_64x64_f16 = memref<64x64xf16, #tile.scope<global>>
!g_8_i1 = memref<8xi1, #tile.scope<global>>
!s_128x128_f32 = memref<128x128xf32, #tile.scope<shared>>
!s_64_f16 = memref<64xf16, #tile.scope<shared>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @buffers_used_together_share_a_channel
// CHECK-DAG: %[[A:.*]] = tile.alloc "a" {stages = 3
// CHECK-DAG: %[[B:.*]] = tile.alloc "b" {stages = 3
// CHECK-DAG: %[[CHANNEL:.*]] = tile.channel stages 3
// CHECK: role <producer> {
// CHECK-NEXT: tile.pipeline
// CHECK: %[[FREE:.*]] = tile.acquire %[[CHANNEL]] bytes 16384
// CHECK: %[[SLOT:.*]] = tile.slot %[[A]][%[[FREE]]]
// CHECK: tile.bulk_load %{{.*}} to %[[SLOT]] on %[[CHANNEL]][%[[FREE]]]
// CHECK: tile.bulk_load
// CHECK-NOT: tile.gemm
// CHECK: role <consumer> {
// CHECK-NOT: tile.copy
// CHECK: %[[FULL:.*]] = tile.receive %[[CHANNEL]]
// CHECK-DAG: %[[LEFT:.*]] = tile.slot %[[A]][%[[FULL]]]
// CHECK-DAG: %[[RIGHT:.*]] = tile.slot %[[B]][%[[FULL]]]
// CHECK: tile.gemm %[[LEFT]], %[[RIGHT]]
// CHECK-NEXT: tile.release %[[CHANNEL]](%[[A]], %[[B]] :
func.func @buffers_used_together_share_a_channel(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !g_64x64_f16
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %b = tile.alloc "b" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %a : !g_64x64_f16 to !s_64x64_f16
      tile.copy %A to %b : !g_64x64_f16 to !s_64x64_f16
      tile.gemm %a, %b into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    } {stages = 3}
  } {threads = 128}
  return
}

// CHECK-LABEL: @load_before_the_loop_has_one_stage
// CHECK-DAG: %[[ONCE:.*]] = tile.channel stages 1
// CHECK-DAG: %[[EACH:.*]] = tile.channel stages 2
// CHECK: tile.warp_specialize
// CHECK: role <consumer> {
// CHECK: tile.receive %[[ONCE]]
// CHECK: tile.pipeline
// CHECK: tile.receive %[[EACH]]
// CHECK: tile.release %[[EACH]]
// CHECK-NEXT: } {stages = 2
// CHECK-NEXT: tile.release %[[ONCE]]
func.func @load_before_the_loop_has_one_stage(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !g_64x64_f16
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %b = tile.alloc "b" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.copy %A to %a : !g_64x64_f16 to !s_64x64_f16
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %b : !g_64x64_f16 to !s_64x64_f16
      tile.gemm %a, %b into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @both_roles_test_the_condition
// CHECK: tile.warp_specialize
// CHECK: tile.load
// CHECK: scf.if
// CHECK: tile.acquire
// CHECK: role <consumer> {
// CHECK: tile.load
// CHECK: scf.if
// CHECK: tile.receive
func.func @both_roles_test_the_condition(
    %a_ptr: !tile.ptr {tile.multiple = 16}, %mask_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  %Mask = tile.tensor "Mask" %mask_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_i1
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    %f = tile.alloc "f" : !f_64_f32
    tile.pipeline %k = %c0 to %c8 {
      %wanted = tile.load %Mask[%k] : !g_8_i1
      scf.if %wanted {
        tile.copy %A to %s : !g_64_f32 to !s_64_f32
        tile.copy %s to %f : !s_64_f32 to !f_64_f32
      }
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @value_passes_to_the_next_iteration
// CHECK: `s` is not loaded by TMA, because it is not loaded whole before each use
func.func @value_passes_to_the_next_iteration(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    %f = tile.alloc "f" : !f_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %s to %f : !s_64_f32 to !f_64_f32
      tile.copy %A to %s : !g_64_f32 to !s_64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @source_is_written
// CHECK: because it depends on `A`, which changes meanwhile
func.func @source_is_written(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %s : !g_64_f32 to !s_64_f32
      tile.copy %s to %A : !s_64_f32 to !g_64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @copies_that_the_engine_cannot_make
// CHECK: `converted` is not loaded by TMA, because the copy converts its elements
// CHECK-SAME: `asked` is not loaded by TMA, because the program asks for that
// CHECK-SAME: `unaligned` is not loaded by TMA, because the rows of `B` may not start at multiples of 16
// CHECK-SAME: `updated` is not loaded by TMA, because the kernel also writes it in other ways
func.func @copies_that_the_engine_cannot_make(%a_ptr: !tile.ptr {tile.multiple = 16}, %b_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %converted = tile.alloc "converted" : !s_64_f16
    %asked = tile.alloc "asked" : !s_64_f32
    %unaligned = tile.alloc "unaligned" : !s_64_f32
    %updated = tile.alloc "updated" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %converted : !g_64_f32 to !s_64_f16
      tile.copy %A to %asked {no_bulk} : !g_64_f32 to !s_64_f32
      tile.copy %B to %unaligned : !g_64_f32 to !s_64_f32
      tile.copy %A to %updated : !g_64_f32 to !s_64_f32
      tile.store %zero, %updated[%c0] : !s_64_f32
      %0 = tile.load %converted[%c0] : !s_64_f16
      %1 = tile.load %asked[%c0] : !s_64_f32
      %2 = tile.load %unaligned[%c0] : !s_64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @not_whole_warpgroups
// CHECK: the kernel has no producer warp, because its 96 threads are not
func.func @not_whole_warpgroups(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !g_64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %s : !g_64_f32 to !s_64_f32
      %x = tile.load %s[%c0] : !s_64_f32
    } {stages = 2}
  } {threads = 96}
  return
}

// CHECK-LABEL: @too_many_stages
// CHECK: because the producer's buffers would not fit in shared memory
func.func @too_many_stages(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128, %c128] strides [%c128, %c1] : !g_128x128_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_128x128_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %s : !g_128x128_f32 to !s_128x128_f32
      %x = tile.load %s[%c0, %c0] : !s_128x128_f32
    } {stages = 4}
  } {threads = 128}
  return
}
