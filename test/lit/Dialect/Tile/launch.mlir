// RUN: tile-opt %s | tile-opt | FileCheck %s
// RUN: tile-opt %s --pass-pipeline='builtin.module(cse,canonicalize)' | FileCheck %s --check-prefix=EFFECTS

!global = memref<64xi32, #tile.scope<global>>
!shared = memref<64xi32, #tile.scope<shared>>

// CHECK-LABEL: @between_blocks_and_kernels
func.func @between_blocks_and_kernels(%ptr: !tile.ptr, %bytes: i64, %n: i32, %g: !global, %s: !shared) {
  // CHECK-NEXT: tile.cache_window %arg0 : !tile.ptr, %arg1 hit_ratio 5.000000e-01
  tile.cache_window %ptr : !tile.ptr, %bytes hit_ratio 0.5
  tile.kernel [%x] in [%n] {
    // CHECK: tile.pdl_trigger
    // CHECK-NEXT: tile.pdl_sync
    tile.pdl_trigger
    tile.pdl_sync
    // CHECK-NEXT: = tile.cluster_rank
    // CHECK-NEXT: tile.cluster_arrive {relaxed}
    // CHECK-NEXT: tile.cluster_wait
    %rank = tile.cluster_rank
    tile.cluster_arrive {relaxed}
    tile.cluster_wait
    // CHECK-NEXT: %[[BARRIERS:.*]] = tile.mbarriers
    // CHECK-NEXT: tile.arrive_in_block %[[BARRIERS]][%arg2] rank %{{.*}}
    // CHECK-NEXT: tile.bulk_fetch {{.*}} on %[[BARRIERS]][%arg2] multicast %arg2 :
    %barriers = tile.mbarriers "full" counts [1]
    tile.arrive_in_block %barriers[%n] rank %rank
    tile.bulk_fetch %g to %s on %barriers[%n] multicast %n : !global to !shared
    // CHECK-NEXT: tile.memory_fence <acq_rel> "block"
    tile.memory_fence <acq_rel> "block"
    // CHECK-NEXT: tile.copy {{.*}} {eviction = #tile.eviction<last>}
    tile.copy %g to %s {eviction = #tile.eviction<last>} : !global to !shared
  // CHECK-NEXT: } {cluster = array<i64: 2, 1, 1>, threads = 32 : i64}
  } {cluster = array<i64: 2, 1, 1>, threads = 32}
  return
}

// CHECK-LABEL: @assembly
// EFFECTS-LABEL: @assembly
// EFFECTS-NEXT: tile.inline_asm "ptx" "kept"
// EFFECTS-NEXT: return
func.func @assembly(%i: i32, %s: !shared) {
  // CHECK-NEXT: = tile.has_isa "amdgcn"
  %is_amd = tile.has_isa "amdgcn"
  // CHECK-NEXT: :2 = tile.inline_asm "ptx" "dropped", "=r,=f,r"(%arg0) {pure} : (i32) -> (i32, f32)
  %0:2 = tile.inline_asm "ptx" "dropped", "=r,=f,r"(%i) {pure} : (i32) -> (i32, f32)
  // CHECK-NEXT: tile.inline_asm "ptx" "kept", "r"(%arg1) : (memref<64xi32, #tile.scope<shared>>) -> ()
  tile.inline_asm "ptx" "kept", "r"(%s) : (!shared) -> ()
  return
}

// EFFECTS-LABEL: @a_load_is_repeated_after_another_writer_may_have_come
// EFFECTS-COUNT-4: tile.load
func.func @a_load_is_repeated_after_another_writer_may_have_come(%g: !global, %i: i32) -> (i32, i32, i32, i32) {
  %0 = tile.load %g[%i] : !global
  tile.pdl_sync
  %1 = tile.load %g[%i] : !global
  tile.cluster_wait
  %2 = tile.load %g[%i] : !global
  tile.memory_fence <acquire> "device"
  %3 = tile.load %g[%i] : !global
  return %0, %1, %2, %3 : i32, i32, i32, i32
}
