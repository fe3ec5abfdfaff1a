// RUN: tile-opt %s --tile-warm-cache --target=sm_90a | FileCheck %s --implicit-check-not=tile.prefetch

!rows = memref<8x1024xf32, #tile.scope<global>>
!buffer = memref<1024xf32, #tile.scope<shared>>
#runs = #tile.distributed<padded = [1024], threads = [64:4], registers = [4:1, 4:256]>

// One step is as much as pays.
// CHECK-LABEL: @later_group
// CHECK: tile.partition first 32 threads 64
// CHECK: scf.for %{{.*}} to %c1_i32
// CHECK: tile.prefetch
// CHECK: tile.load
// CHECK: tile.partition first 32 threads 64
// CHECK: scf.for %{{.*}} to %c8_i32
func.func @later_group(%x_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c1024 = arith.constant 1024 : i32
  %X = tile.tensor "X" %x_ptr : !tile.ptr sizes [%c8, %c1024] strides [%c1024, %c1] : !rows
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !buffer
    %first = tile.load %X[%c0, %c0] : !rows
    tile.store %first, %s[%c0] : !buffer
    tile.warp_specialize {
      tile.partition first 32 threads 64 barrier 14 {
        scf.for %step = %c0 to %c8 step %c1 : i32 {
          tile.parallel [%i] in [%c1024] {
            %x = tile.load %X[%step, %i] : !rows
            tile.store %x, %s[%i] : !buffer
          } {layout = #runs}
        }
      }
    }
  } {threads = 96}
  return
}

// CHECK-LABEL: @next_step
// CHECK: scf.for %[[STEP:.*]] = %{{.*}} to
// CHECK: scf.if
// CHECK: %[[NEXT:.*]] = arith.addi %[[STEP]], %c1_i32
// CHECK: tile.slice %{{.*}}[%[[NEXT]],
// CHECK-NEXT: tile.prefetch
// CHECK-NEXT: } {layout
func.func @next_step(%x_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c1024 = arith.constant 1024 : i32
  %X = tile.tensor "X" %x_ptr : !tile.ptr sizes [%c8, %c1024] strides [%c1024, %c1] : !rows
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !buffer
    scf.for %step = %c0 to %c8 step %c1 : i32 {
      tile.parallel [%i] in [%c1024] {
        %x = tile.load %X[%step, %i] : !rows
        tile.store %x, %s[%i] : !buffer
      } {async, layout = #runs}
      tile.commit
      tile.await <load> pending 0
    }
  } {threads = 64}
  return
}

// CHECK-LABEL: @copies_under_other_work
func.func @copies_under_other_work(%x_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c1024 = arith.constant 1024 : i32
  %X = tile.tensor "X" %x_ptr : !tile.ptr sizes [%c8, %c1024] strides [%c1024, %c1] : !rows
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !buffer
    scf.for %step = %c0 to %c8 step %c1 : i32 {
      tile.parallel [%i] in [%c1024] {
        %x = tile.load %X[%step, %i] : !rows
        tile.store %x, %s[%i] : !buffer
      } {async, layout = #runs}
      tile.commit
      %other = tile.load %X[%c0, %c0] : !rows
      tile.await <load> pending 0
    }
  } {threads = 64}
  return
}
