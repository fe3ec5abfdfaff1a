// RUN: tile-opt %s --tile-prune-barriers | FileCheck %s

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @a_loop_that_is_sure_to_run_does_the_work
// CHECK-NOT: tile.await
// CHECK: scf.for
// CHECK-NEXT: tile.await <load> pending 0
// CHECK-NEXT: }
// CHECK-NEXT: tile.fill
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.barrier
func.func @a_loop_that_is_sure_to_run_does_the_work() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%x] in [%c1] {
    %c = tile.alloc "c" : !fragment
    tile.await <load> pending 1
    scf.for %k = %c0 to %c1 step %c1 : i32 {
      tile.await <load> pending 0
    }
    tile.barrier
    tile.fill %zero, %c : !fragment
    scf.for %k = %c0 to %c1 step %c1 : i32 {
      tile.barrier
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @others_do_not
// CHECK: tile.await <load> pending 0
// CHECK-NEXT: tile.await <load> pending 1
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.barrier {warp}
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: scf.for
func.func @others_do_not(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f16
  tile.kernel [%x] in [%c1] {
    %s = tile.alloc "s" : !shared
    tile.await <load> pending 0
    tile.await <load> pending 1
    tile.barrier
    tile.fill %zero, %s : !shared
    tile.barrier
    tile.barrier {warp}
    tile.fill %zero, %s : !shared
    tile.barrier {warp}
    tile.barrier
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.barrier
    }
  } {threads = 128}
  return
}
