// RUN: tile-opt %s --tile-insert-barriers --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier --implicit-check-not=tile.fence

!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!g_128_f32 = memref<128xf32, #tile.scope<global>>
!s_128_f32 = memref<128xf32, #tile.scope<shared>>
!s_1_i32 = memref<1xi32, #tile.scope<shared>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>
#each = #tile.distributed<padded = [128], threads = [128:1], registers = []>

// CHECK-LABEL: @reads_another_threads_write
// CHECK: tile.store
// CHECK: tile.barrier
// CHECK-NEXT: tile.load
func.func @reads_another_threads_write() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    tile.parallel [%i] in [%c128] {
      tile.store %zero, %s[%i] : !s_128_f32
    } {layout = #each}
    %x = tile.load %s[%c5] : !s_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @reads_its_own_write
func.func @reads_its_own_write() {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    tile.parallel [%i] in [%c128] {
      tile.store %zero, %s[%i] : !s_128_f32
    } {layout = #each}
    %t = tile.thread_id
    %x = tile.load %s[%t] : !s_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @global_memory_too
// CHECK: tile.store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @global_memory_too(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_f32
  tile.kernel [%bx] in [%c1] {
    %t = tile.thread_id
    tile.store %zero, %A[%t] : !g_128_f32
    %x = tile.load %A[%c5] : !g_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @next_iteration_overwrites_what_was_read
// CHECK: scf.for
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @next_iteration_overwrites_what_was_read(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.store %zero, %s[%t] : !s_128_f32
      %x = tile.load %s[%c5] : !s_128_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @one_barrier_in_front_of_a_loop
// CHECK: tile.barrier
// CHECK-NEXT: scf.for
func.func @one_barrier_in_front_of_a_loop(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    tile.store %zero, %s[%t] : !s_128_f32
    scf.for %k = %c0 to %n step %c1 : i32 {
      %x = tile.load %s[%k] : !s_128_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @barrier_in_a_loop_that_may_not_run
// CHECK: scf.for
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @barrier_in_a_loop_that_may_not_run(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    tile.store %zero, %s[%t] : !s_128_f32
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.barrier
    }
    %x = tile.load %s[%c5] : !s_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @buffers_that_share_bytes
// CHECK: tile.load
// CHECK-NEXT: tile.store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.store
func.func @buffers_that_share_bytes() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %first = tile.alloc "first" {offset = 0} : !s_128_f32
    %apart = tile.alloc "apart" {offset = 512} : !s_128_f32
    %over = tile.alloc "over" {offset = 384} : !s_128_f32
    %t = tile.thread_id
    %x = tile.load %first[%t] : !s_128_f32
    tile.store %x, %apart[%t] : !s_128_f32
    tile.store %x, %over[%t] : !s_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @equal_atomics_commute
// CHECK-COUNT-2: tile.atomic <add>
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.atomic <max>
func.func @equal_atomics_commute() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_1_i32
    %0 = tile.atomic <add> %c1, %s[%c0] : !s_1_i32
    %1 = tile.atomic <add> %c2, %s[%c0] : !s_1_i32
    %2 = tile.atomic <max> %c2, %s[%c0] : !s_1_i32
  } {threads = 128}
  return
}

// CHECK-LABEL: @warp_barrier_is_not_enough
// CHECK: tile.barrier {warp}
// CHECK-NEXT: tile.barrier{{$}}
func.func @warp_barrier_is_not_enough() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    tile.store %zero, %s[%t] : !s_128_f32
    tile.barrier {warp}
    %x = tile.load %s[%c5] : !s_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @nor_is_it_in_a_divergent_branch
// CHECK: tile.barrier {warp}
// CHECK: tile.barrier{{$}}
// CHECK: tile.load
func.func @nor_is_it_in_a_divergent_branch() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c96 = arith.constant 96 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    %some = arith.cmpi slt, %t, %c96 : i32
    scf.if %some {
      tile.store %zero, %s[%t] : !s_128_f32
      tile.barrier {warp}
      %x = tile.load %s[%c5] : !s_128_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @divergent_branch_is_cut_in_two
// CHECK: %[[SPILLED:.*]] = tile.alloc {{.*}}<local>
// CHECK: scf.if %[[SOME:.*]] {
// CHECK-NEXT: %[[X:.*]] = tile.load
// CHECK: tile.store %[[X]], %[[SPILLED]]
// CHECK: }
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: scf.if %[[SOME]]
// CHECK: tile.load %[[SPILLED]]
func.func @divergent_branch_is_cut_in_two() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    %some = arith.cmpi slt, %t, %c64 : i32
    scf.if %some {
      %x = tile.load %s[%c5] : !s_128_f32
      tile.store %x, %s[%t] : !s_128_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @asynchronous_gemm_needs_a_fence
// CHECK: tile.store
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.gemm
func.func @asynchronous_gemm_needs_a_fence() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %half = arith.constant 0.5 : f16
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" {offset = 0} : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.store %half, %a[%c0, %c0] : !s_64x64_f16
    tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @bulk_store_is_awaited_before_reuse_and_at_the_end
// CHECK: tile.bulk_store
// CHECK-NEXT: tile.await <store> pending 0
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.store
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.bulk_store
// CHECK-NEXT: tile.await <store> pending 0
func.func @bulk_store_is_awaited_before_reuse_and_at_the_end(%a_ptr: !tile.ptr, %b_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_f32
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    tile.bulk_store %s to %A : !s_128_f32 to !g_128_f32
    tile.store %zero, %s[%c0] : !s_128_f32
    tile.bulk_store %s to %B : !s_128_f32 to !g_128_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @ordinary_reads_are_fenced_before_a_release
// CHECK: tile.load
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.release
func.func @ordinary_reads_are_fenced_before_a_release() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %channel = tile.channel stages 1
    %full = tile.receive %channel
    %x = tile.load %s[%c0] : !s_128_f32
    tile.release %channel(%s : !s_128_f32)
  } {threads = 128}
  return
}

// -----

!s_128_f32 = memref<128xf32, #tile.scope<shared>>

module attributes {tile.options = {barriers = false}} {

// CHECK-LABEL: @left_to_the_author
func.func @left_to_the_author() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    tile.store %zero, %s[%t] : !s_128_f32
    %x = tile.load %s[%c5] : !s_128_f32
  } {threads = 128}
  return
}

}

// -----

!s_128_f32 = memref<128xf32, #tile.scope<shared>>

func.func @exchange_in_a_divergent_loop() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    scf.for %k = %c0 to %t step %c1 : i32 {
      tile.store %zero, %s[%t] : !s_128_f32
      // expected-error @below {{may read what another thread wrote to `s`, in a loop that threads run a different number of times}}
      %x = tile.load %s[%k] : !s_128_f32
    }
  } {threads = 128}
  return
}

// -----

!s_128_f32 = memref<128xf32, #tile.scope<shared>>

func.func @branch_with_a_result_cannot_be_cut() {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_128_f32
    %t = tile.thread_id
    %some = arith.cmpi slt, %t, %c64 : i32
    %y = scf.if %some -> f32 {
      tile.store %zero, %s[%t] : !s_128_f32
      // expected-error @below {{the barrier that this needs cannot be moved out}}
      %x = tile.load %s[%c5] : !s_128_f32
      scf.yield %x : f32
    } else {
      scf.yield %zero : f32
    }
  } {threads = 128}
  return
}
