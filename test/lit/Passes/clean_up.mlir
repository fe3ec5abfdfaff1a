// RUN: tile-opt %s --tile-clean-up | FileCheck %s

!g_4_f32 = memref<4xf32, #tile.scope<global>>
!s_4_f32 = memref<4xf32, #tile.scope<shared>>

// CHECK-LABEL: @dead_and_repeated_ops_go
// CHECK: tile.kernel
// CHECK-NEXT: %[[X:.*]] = tile.load
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[X]], %[[X]]
// CHECK-NEXT: tile.store %[[SUM]]
// CHECK-NEXT: }
func.func @dead_and_repeated_ops_go(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %true = arith.constant true
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f32
  tile.kernel [%bx] in [%c1] {
    %unused = tile.alloc "unused" : !s_4_f32
    %x = tile.load %A[%c0] : !g_4_f32
    %y = tile.load %A[%c0] : !g_4_f32
    %sum = arith.addf %x, %y : f32
    scf.if %true {
      tile.store %sum, %A[%c1] : !g_4_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @loads_stay_on_both_sides_of_a_barrier
// CHECK: tile.load
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @loads_stay_on_both_sides_of_a_barrier(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f32
  tile.kernel [%bx] in [%c1] {
    %x = tile.load %A[%c0] : !g_4_f32
    tile.barrier
    %y = tile.load %A[%c0] : !g_4_f32
    %sum = arith.addf %x, %y : f32
    tile.store %sum, %A[%c1] : !g_4_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @unused_atomic_stays
// CHECK: tile.atomic
func.func @unused_atomic_stays(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f32
  tile.kernel [%bx] in [%c1] {
    %old = tile.atomic <add> %one, %A[%c0] : !g_4_f32
  } {threads = 128}
  return
}
