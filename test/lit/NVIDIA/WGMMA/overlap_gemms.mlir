// RUN: tile-opt %s --tile-overlap-gemms | FileCheck %s --implicit-check-not=tile.await --implicit-check-not=chained

!f_64x64_f32 = memref<64x64xf32, #tile.scope<fragment>>
!g_64x64_f32 = memref<64x64xf32, #tile.scope<global>>
!s_64x64_f16 = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @waits_for_the_first_use
// CHECK: %[[C:.*]] = tile.alloc "c"
// CHECK: tile.gemm
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.await <gemm> pending 0(%[[C]] :
// CHECK-NEXT: tile.copy %[[C]]
func.func @waits_for_the_first_use(%c_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %C = tile.tensor "C" %c_ptr : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !g_64x64_f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    %other = tile.alloc "other" : !f_64x64_f32
    tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    tile.fill %zero, %other : !f_64x64_f32
    tile.copy %c to %C : !f_64x64_f32 to !g_64x64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @waits_before_an_operand_changes
// CHECK: tile.gemm
// CHECK-NEXT: tile.gemm {{.*}} {async, chained}
// CHECK-NEXT: tile.await <gemm> pending 0
// CHECK-NEXT: tile.fill
func.func @waits_before_an_operand_changes() {
  %c1 = arith.constant 1 : i32
  %half = arith.constant 0.5 : f16
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    tile.fill %half, %a : !s_64x64_f16
  } {threads = 128}
  return
}

// CHECK-LABEL: @stays_in_flight_into_the_next_iteration
// CHECK-SAME: (%[[N:.*]]: i32)
// CHECK: %[[C:.*]] = tile.alloc "c"
// CHECK: tile.fence %[[C]]
// CHECK-NEXT: scf.for %[[K:.*]] = %c0_i32
// CHECK: tile.gemm {{.*}} {async, chained}
// CHECK-NEXT: tile.await <gemm> pending 1
// CHECK-NEXT: %[[NOT_FIRST:.*]] = arith.cmpi slt, %c0_i32, %[[K]]
// CHECK-NEXT: scf.if %[[NOT_FIRST]]
// CHECK-NEXT: tile.release
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: tile.await <gemm> pending 0(%[[C]] :
// CHECK-NEXT: %[[RAN:.*]] = arith.cmpi slt, %c0_i32, %[[N]]
// CHECK-NEXT: scf.if %[[RAN]]
// CHECK-NEXT: tile.release
func.func @stays_in_flight_into_the_next_iteration(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %ring = tile.alloc "ring" {stages = 2} : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    %channel = tile.channel stages 2
    scf.for %k = %c0 to %n step %c1 : i32 {
      %full = tile.receive %channel
      %a = tile.slot %ring[%full] : !s_64x64_f16
      tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
      tile.release %channel(%ring : !s_64x64_f16)
    }
  } {threads = 128}
  return
}

// Holding the only slot while waiting for the next would deadlock.
// CHECK-LABEL: @one_stage_is_released_at_once
// CHECK: tile.gemm
// CHECK-NEXT: tile.await <gemm> pending 0
// CHECK-NEXT: tile.release
// CHECK-NEXT: }
func.func @one_stage_is_released_at_once(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    %channel = tile.channel stages 1
    scf.for %k = %c0 to %n step %c1 : i32 {
      %full = tile.receive %channel
      tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
      tile.release %channel(%a : !s_64x64_f16)
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @next_iteration_writes_the_accumulator
// CHECK: tile.gemm
// CHECK-NEXT: tile.await <gemm> pending 0
// CHECK-NEXT: }
func.func @next_iteration_writes_the_accumulator(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.fill %zero, %c : !f_64x64_f32
      tile.gemm %a, %a into %c {async} : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @synchronous_gemm
// CHECK: tile.gemm
// CHECK-NEXT: tile.fill
func.func @synchronous_gemm() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !s_64x64_f16
    %c = tile.alloc "c" : !f_64x64_f32
    tile.gemm %a, %a into %c : !s_64x64_f16, !s_64x64_f16, !f_64x64_f32
    tile.fill %zero, %c : !f_64x64_f32
  } {threads = 128}
  return
}
