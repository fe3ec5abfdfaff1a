// RUN: tile-opt %s --tile-persist | FileCheck %s

!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!g_256x128_f32 = memref<256x128xf32, #tile.scope<global>>
!g_5_i32 = memref<5xi32, #tile.scope<global>>
!s_256x128_f32 = memref<256x128xf32, #tile.scope<shared>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @each_role_loops_over_the_grid
// CHECK: tile.kernel [%{{.*}}] in [%c150_i32]
// CHECK: role <producer> {
// CHECK-NEXT: tile.scheduler <static> in [%c50_i32, %c3_i32]
// CHECK: role <consumer> {
// CHECK-NEXT: tile.scheduler <static> in [%c50_i32, %c3_i32]
// CHECK-NEXT: ^bb0(%[[X:.*]]: i32, %[[Y:.*]]: i32):
// CHECK-NEXT: tile.print "%d %d"(%[[X]], %[[Y]] :
// CHECK: {persistent, threads = 128
func.func @each_role_loops_over_the_grid() {
  %c3 = arith.constant 3 : i32
  %c50 = arith.constant 50 : i32
  tile.kernel [%bx, %by] in [%c50, %c3] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        tile.print "%d %d"(%bx, %by : i32, i32)
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_roles
// CHECK-NOT: persistent
func.func @no_roles() {
  %c5 = arith.constant 5 : i32
  tile.kernel [%bx] in [%c5] {
    tile.print "%d"(%bx : i32)
  } {threads = 128}
  return
}

// CHECK-LABEL: @work_that_grows_is_mirrored
// CHECK: tile.kernel [%{{.*}}] in [%c264_i32
// CHECK: tile.scheduler <static> in [%c528_i32]
// CHECK: {mirrored = 0
func.func @work_that_grows_is_mirrored(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c528 = arith.constant 528 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c528] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %a = tile.alloc "a" : !s_64x64_f16
        %c = tile.alloc "c" : !f_64x64_f32
        scf.for %k = %c0 to %bx step %c1 : i32 {
          tile.gemm %a, %a into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
        }
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @other_uneven_work_has_a_counter
// CHECK: %[[MAILBOX:.*]] = tile.alloc "scheduler"
// CHECK-COUNT-2: tile.scheduler <dynamic> in [%arg0] mailbox %[[MAILBOX]]
func.func @other_uneven_work_has_a_counter(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c528 = arith.constant 528 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%n] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %a = tile.alloc "a" : !s_64x64_f16
        %c = tile.alloc "c" : !f_64x64_f32
        %large = tile.alloc "large" : !s_256x128_f32
        tile.fill %zero, %large : !s_256x128_f32
        scf.for %k = %c0 to %bx step %c1 : i32 {
          tile.gemm %a, %a into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
        }
      }
    }
  } {threads = 128, cluster = array<i64: 2, 1, 1>}
  return
}

// CHECK-LABEL: @uneven_work_in_one_wave
// CHECK-NOT: tile.scheduler
// CHECK: all its blocks run at once
func.func @uneven_work_in_one_wave(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c528 = arith.constant 528 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %a = tile.alloc "a" : !s_64x64_f16
        %c = tile.alloc "c" : !f_64x64_f32
        scf.for %k = %c0 to %bx step %c1 : i32 {
          tile.gemm %a, %a into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
        }
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @blocks_signal_each_other
// CHECK-NOT: tile.scheduler
// CHECK: the kernel is not persistent, because its blocks may wait for each other
func.func @blocks_signal_each_other(%flags_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %Flags = tile.tensor "Flags" %flags_ptr : !tile.ptr sizes [%c5] strides [%c1] : !g_5_i32
  tile.kernel [%bx] in [%c5] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        tile.store %c1, %Flags[%bx] {order = #tile.order<release>} : !g_5_i32
      }
    }
  } {threads = 128}
  return
}

// Once, `result` can take the ring's bytes. In a loop, the producer would be filling them again.
// CHECK-LABEL: @ring_and_result_do_not_both_fit
// CHECK-NOT: tile.scheduler
// CHECK: because its other buffers need the shared memory of its pipeline
func.func @ring_and_result_do_not_both_fit(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c256, %c128] strides [%c128, %c1] : !g_256x128_f32
  tile.kernel [%bx] in [%c5] {
    %ring = tile.alloc "ring" : !s_256x128_f32
    %channel = tile.channel stages 1
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        %free = tile.acquire %channel bytes 131072
        tile.bulk_load %A to %ring on %channel[%free] : !g_256x128_f32 to !s_256x128_f32
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %result = tile.alloc "result" : !s_256x128_f32
        %full = tile.receive %channel
        tile.release %channel(%ring : !s_256x128_f32)
        tile.fill %zero, %result : !s_256x128_f32
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @one_wave
// CHECK: the kernel is not persistent, because all its blocks run at once
func.func @one_wave() {
  %c5 = arith.constant 5 : i32
  tile.kernel [%bx] in [%c5] {
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
      }
    }
  } {threads = 128}
  return
}
