// RUN: tile-opt %s --target=sm_100a --tile-place-accumulators | FileCheck %s
// RUN: tile-opt %s --target=sm_90a --tile-place-accumulators | FileCheck %s --check-prefix=HOPPER

// HOPPER-NOT: tmem

!operand = memref<128x128xf16, #tile.scope<shared>>
!left = memref<128x128xf16, #tile.scope<fragment>>
!sums = memref<128x128xf32, #tile.scope<fragment>>
!result = memref<128x128xf32, #tile.scope<shared>>

// CHECK-LABEL: @a_sum_stays_there_and_needs_no_zeros
// CHECK: %[[HOME:.*]] = tile.alloc "c" {unpacked} : memref<128x128xf32, #tile.scope<tmem>>
// CHECK-NOT: tile.fill
// CHECK: tile.pipeline %[[K:.*]] = %[[START:.*]] to
// CHECK: %[[FIRST:.*]] = arith.cmpi eq, %[[K]], %[[START]]
// CHECK-NEXT: tile.gemm {{.*}} into %[[HOME]] clear %[[FIRST]] {starts_sum}
// CHECK: %[[OWN:.*]] = tile.alloc "c"
// CHECK-NEXT: tile.copy %[[HOME]] to %[[OWN]]
// CHECK: tile.parallel
// CHECK: arith.select
// CHECK: tile.copy %[[OWN]] to
// CHECK-NOT: tile.copy
func.func @a_sum_stays_there_and_needs_no_zeros(%n: i32) {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %n {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %out : !sums to !result
  } {threads = 128}
  return
}

// CHECK-LABEL: @other_writes_go_back_and_a_left_operand_goes_once
// CHECK: %[[HOME:.*]] = tile.alloc "c" {unpacked}
// CHECK: %[[LEFT:.*]] = tile.alloc "left" : memref<128x128xf16, #tile.scope<tmem>>
// CHECK-NEXT: tile.copy %{{.*}} to %[[LEFT]]
// CHECK-NEXT: tile.pipeline
// CHECK-NEXT: %[[OWN:.*]] = tile.alloc "c"
// CHECK-NEXT: tile.copy %[[HOME]] to %[[OWN]]
// CHECK-NEXT: tile.store %{{.*}}, %[[OWN]]
// CHECK-NEXT: tile.copy %[[OWN]] to %[[HOME]]
// CHECK-NEXT: tile.gemm %[[LEFT]], %{{.*}} into %[[HOME]] :
func.func @other_writes_go_back_and_a_left_operand_goes_once(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  tile.kernel [%block] in [%n] {
    %b = tile.alloc "b" : !operand
    %left = tile.alloc "left" : !left
    %c = tile.alloc "c" : !sums
    tile.pipeline %k = %c0 to %n {
      tile.store %x, %c[%c0, %c0] : !sums
      tile.gemm %left, %b into %c : !left, !operand, !sums
    } {stages = 2}
  } {threads = 128}
  return
}

// Two of these fill tensor memory, and the third takes the place of the one that is done with.
!wide = memref<128x256xf32, #tile.scope<fragment>>
!right = memref<128x256xf16, #tile.scope<shared>>
!wide_result = memref<128x256xf32, #tile.scope<shared>>

// CHECK-LABEL: @accumulators_take_turns_if_they_must
// CHECK: %[[BOTH:.*]] = tile.alloc "first/second" {unpacked}
// CHECK: %[[KEPT:.*]] = tile.alloc "kept" {unpacked}
// CHECK-NOT: tile.alloc {{.*}}tmem
// CHECK: tile.gemm {{.*}} into %[[KEPT]]
// CHECK: tile.gemm {{.*}} into %[[BOTH]]
// CHECK: tile.copy %[[BOTH]] to
// CHECK: tile.gemm {{.*}} into %[[BOTH]]
// CHECK: tile.copy %[[BOTH]] to
// CHECK: tile.copy %[[KEPT]] to
func.func @accumulators_take_turns_if_they_must(%n: i32) {
  %true = arith.constant true
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %b = tile.alloc "b" : !right
    %out = tile.alloc "out" : !wide_result
    %kept = tile.alloc "kept" : !wide
    %first = tile.alloc "first" : !wide
    %second = tile.alloc "second" : !wide
    tile.gemm %a, %b into %kept clear %true : !operand, !right, !wide
    tile.gemm %a, %b into %first clear %true : !operand, !right, !wide
    tile.copy %first to %out : !wide to !wide_result
    tile.gemm %a, %b into %second clear %true : !operand, !right, !wide
    tile.copy %second to %out : !wide to !wide_result
    tile.copy %kept to %out : !wide to !wide_result
  } {threads = 128}
  return
}
