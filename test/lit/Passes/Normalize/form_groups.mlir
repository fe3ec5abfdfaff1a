// RUN: tile-opt %s --tile-form-groups --tile-clean-up | FileCheck %s
// RUN: tile-opt %s --tile-form-groups --tile-clean-up --tile-assign-fragment-owners --tile-clean-up \
// RUN:   | FileCheck %s --check-prefix=HOME

!shared = memref<64xi32, #tile.scope<shared>>
!fragment = memref<64xi32, #tile.scope<fragment>>

// The arms of an `elif` become neighbours, and what a group agrees on becomes a constant.
// CHECK-LABEL: @three_arms
// CHECK-NOT: scf.if
// CHECK: tile.partition first 128 threads 128 barrier 15 {
// CHECK-NEXT: tile.fill %c1_i32
// CHECK-NEXT: }
// CHECK-NEXT: tile.partition first 0 threads 128 barrier 14 {
// CHECK-NEXT: tile.fill %c0_i32
// CHECK-NEXT: }
// CHECK-NEXT: tile.partition first 256 threads 128 barrier 13 {
// CHECK-NEXT: tile.fill %c2_i32
func.func @three_arms(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c128 = arith.constant 128 : i32
  tile.kernel [%block] in [%n] {
    %s = tile.alloc "s" : !shared
    %thread = tile.thread_id
    %number = arith.divui %thread, %c128 : i32
    %is_second = arith.cmpi eq, %number, %c1 : i32
    scf.if %is_second {
      tile.fill %number, %s : !shared
    } else {
      %is_first = arith.cmpi slt, %number, %c2 : i32
      scf.if %is_first {
        tile.fill %number, %s : !shared
      } else {
        tile.fill %number, %s : !shared
      }
    }
  } {threads = 384}
  return
}

// CHECK-LABEL: @no_tile_operation
// CHECK-NOT: tile.partition
// CHECK: scf.if
func.func @no_tile_operation(%n: i32) {
  %c32 = arith.constant 32 : i32
  tile.kernel [%block] in [%n] {
    %s = tile.alloc "s" : !shared
    %thread = tile.thread_id
    %is_first = arith.cmpi slt, %thread, %c32 : i32
    scf.if %is_first {
      tile.store %n, %s[%thread] : !shared
    }
  } {threads = 64}
  return
}

// The block's copy joins the group that holds the fragment.
// HOME-LABEL: @block_reads_the_fragment
// HOME: tile.partition first 0 threads 32
// HOME-NEXT: tile.fill %{{.*}}, %[[F:.*]] : memref<64xi32, #tile.scope<fragment>>
// HOME-NEXT: }
// HOME: tile.partition first 0 threads 32
// HOME-NEXT: tile.copy %[[F]] to
func.func @block_reads_the_fragment(%n: i32) {
  %c32 = arith.constant 32 : i32
  tile.kernel [%block] in [%n] {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !fragment
    %thread = tile.thread_id
    %is_first = arith.cmpi slt, %thread, %c32 : i32
    scf.if %is_first {
      tile.fill %n, %f : !fragment
    }
    tile.copy %f to %s : !fragment to !shared
  } {threads = 64}
  return
}
