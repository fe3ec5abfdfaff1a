// RUN: tile-opt %s --tile-allocate-shared --target=sm_86 --split-input-file --verify-diagnostics | FileCheck %s

!g_256_f32 = memref<256xf32, #tile.scope<global>>
!s_256_f32 = memref<256xf32, #tile.scope<shared>>
!s_300_f32 = memref<300xf32, #tile.scope<shared>>
!s_4_f32 = memref<4xf32, #tile.scope<shared>>
!s_8x32_f32 = memref<8x32xf32, #tile.scope<shared>>

// CHECK-LABEL: @one_after_the_other
// CHECK: tile.alloc "a" {offset = 0 :
// CHECK: tile.alloc "b" {offset = 0 :
// CHECK: shared_bytes = 1024 :
func.func @one_after_the_other(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c256] strides [%c1] : !g_256_f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_256_f32
    %b = tile.alloc "b" : !s_256_f32
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.fill %zero, %a : !s_256_f32
      tile.copy %a to %A : !s_256_f32 to !g_256_f32
      tile.fill %zero, %b : !s_256_f32
      tile.copy %b to %A : !s_256_f32 to !g_256_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @contents_pass_to_the_next_iteration
// CHECK: shared_bytes = 2048 :
func.func @contents_pass_to_the_next_iteration(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c256] strides [%c1] : !g_256_f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_256_f32
    %b = tile.alloc "b" : !s_256_f32
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.store %zero, %a[%k] : !s_256_f32
      tile.copy %a to %A : !s_256_f32 to !g_256_f32
      tile.fill %zero, %b : !s_256_f32
      tile.copy %b to %A : !s_256_f32 to !g_256_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @swizzle_starts_at_its_period
// CHECK: tile.alloc "odd" {offset = 0 :
// CHECK: tile.alloc "swizzled" {{.*}} offset = 2048 :
func.func @swizzle_starts_at_its_period() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %odd = tile.alloc "odd" : !s_300_f32
    %swizzled = tile.alloc "swizzled" {layout = #tile.swizzled<bytes = 128>} : !s_8x32_f32
    tile.fill %zero, %odd : !s_300_f32
    tile.fill %zero, %swizzled : !s_8x32_f32
    %x = tile.load %odd[%c0] : !s_300_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @small_buffers_share_nothing
// CHECK: shared_bytes = 256 :
func.func @small_buffers_share_nothing() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_4_f32
    %b = tile.alloc "b" : !s_4_f32
    tile.fill %zero, %a : !s_4_f32
    tile.fill %zero, %b : !s_4_f32
  } {threads = 128}
  return
}

// The producer may fill the ring while the consumer still uses `early`.
// CHECK-LABEL: @ring_is_live_from_the_start
// CHECK: tile.alloc "ring" {offset = 0 :
// CHECK: tile.channel stages 2 {offset = 3072 :
// CHECK: tile.alloc "early" {offset = 2048 :
// CHECK: tile.alloc "late" {offset = 0 :
// CHECK: shared_bytes = 3104 :
func.func @ring_is_live_from_the_start(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c256] strides [%c1] : !g_256_f32
  tile.kernel [%bx] in [%c1] {
    %ring = tile.alloc "ring" {stages = 2} : !s_256_f32
    %channel = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        tile.bulk_load %A to %ring on %channel[%c0] : !g_256_f32 to !s_256_f32
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %early = tile.alloc "early" : !s_256_f32
        %late = tile.alloc "late" : !s_256_f32
        tile.fill %zero, %early : !s_256_f32
        tile.release %channel(%ring : !s_256_f32)
        tile.fill %zero, %late : !s_256_f32
      }
    }
  } {threads = 128}
  return
}

// -----

!s_128x128_f32 = memref<128x128xf32, #tile.scope<shared>>

func.func @too_large() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  // expected-error @below {{needs 131072 bytes of shared memory, but 101376 are available on sm_86; use smaller tiles or fewer stages (`ring`: 2 x 65536)}}
  tile.kernel [%bx] in [%c1] {
    %ring = tile.alloc "ring" {stages = 2} : !s_128x128_f32
    %slot = tile.slot %ring[%c0] : !s_128x128_f32
    tile.fill %zero, %slot : !s_128x128_f32
  } {threads = 128}
  return
}
