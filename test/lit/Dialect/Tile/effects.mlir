// RUN: tile-opt %s --pass-pipeline='builtin.module(cse,canonicalize)' | FileCheck %s

// Upstream passes delete and merge ops by their declared effects.

!shared = memref<64xi32, #tile.scope<shared>>

// CHECK-LABEL: @unused_values_go
// CHECK-NEXT: return
func.func @unused_values_go(%shared: !shared, %i: i32) {
  %0 = tile.alloc "unused" : !shared
  %1 = tile.slot %shared[%i] : !shared
  tile.parallel [%x] in [%i] {
    %2 = tile.load %1[%x] : !shared
  }
  return
}

// CHECK-LABEL: @effects_stay_without_a_use
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.atomic
// CHECK-NEXT: tile.shuffle
// CHECK-NEXT: tile.ballot
// CHECK-NEXT: tile.acquire
// CHECK-NEXT: tile.receive
func.func @effects_stay_without_a_use(%shared: !shared, %i: i32, %bit: i1, %ring: !tile.channel) {
  %0 = tile.load %shared[%i] {order = #tile.order<acquire>} : !shared
  %1 = tile.atomic <add> %i, %shared[%i] : !shared
  %2 = tile.shuffle <xor> %i, %i mask %i width 32 : i32
  %3 = tile.ballot %bit mask %i
  %4 = tile.acquire %ring bytes 16
  %5 = tile.receive %ring
  return
}

// CHECK-LABEL: @allocations_stay_distinct
// CHECK: return %0, %1
func.func @allocations_stay_distinct() -> (!shared, !shared) {
  %0 = tile.alloc "a" : !shared
  %1 = tile.alloc "a" : !shared
  return %0, %1 : !shared, !shared
}

// CHECK-LABEL: @loads_merge_but_not_across_a_barrier
// CHECK: return %0, %0, %1
func.func @loads_merge_but_not_across_a_barrier(%shared: !shared, %i: i32) -> (i32, i32, i32) {
  %0 = tile.load %shared[%i] : !shared
  %1 = tile.load %shared[%i] : !shared
  tile.barrier
  %2 = tile.load %shared[%i] : !shared
  return %0, %1, %2 : i32, i32, i32
}
