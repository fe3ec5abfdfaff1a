// RUN: tile-opt %s --tile-apply-schedules --tile-clean-up --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=statement_

!global = memref<64xf32, #tile.scope<global>>
!shared = memref<64xf32, #tile.scope<shared>>
!fragment = memref<64xf32, #tile.scope<fragment>>

// The load, which is two stages ahead of its reader, goes back beside it.
// CHECK-LABEL: @skewed
// CHECK: tile.copy {{.*}} {tile.depth = 3 : i64}
// CHECK-NEXT: tile.copy %[[S:.*]] to %[[F:.*]] : {{.*}}shared{{.*}}fragment
// CHECK-NEXT: tile.pipeline %{{.*}} = %c1_i32 to %c8_i32 {
// CHECK-NEXT: tile.copy %[[F]] to
// CHECK-NEXT: tile.copy {{.*}} to %[[S]] {tile.depth = 3 : i64}
// CHECK-NEXT: tile.copy %[[S]] to %[[F]]
// CHECK-NEXT: } {manual, stages = 3 : i64}
// CHECK-NEXT: tile.copy %[[F]] to
func.func @skewed(%a_ptr: !tile.ptr, %b_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c64] strides [%c1] : !global
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%x] in [%c1] {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !fragment
    tile.pipeline %k = %c0 to %c8 {
      tile.copy %A to %s : !global to !shared
      tile.copy %s to %f : !shared to !fragment
      tile.copy %f to %B : !fragment to !global
    } {stages = 0, statement_order = array<i64: 0, 2, 1>, statement_stages = array<i64: 0, 2, 3>}
  } {threads = 64}
  return
}

// -----

!shared = memref<64xf32, #tile.scope<shared>>
!fragment = memref<64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @a_fragment_has_one_copy
// CHECK: tile.pipeline
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.copy
// CHECK: only loads run ahead of their iteration, because the fill at line {{.*}} would run again before the copy
func.func @a_fragment_has_one_copy(%n: i32, %value: f32) {
  tile.kernel [%x] in [%n] {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !fragment
    tile.pipeline %k = %x to %n {
      tile.fill %value, %f : !fragment
      tile.copy %f to %s : !fragment to !shared
    } {stages = 0, statement_order = array<i64: 0, 1>, statement_stages = array<i64: 0, 1>}
  } {threads = 64}
  return
}

// -----

!shared = memref<64xf32, #tile.scope<shared>>
!fragment = memref<64xf32, #tile.scope<fragment>>

func.func @reader_first(%n: i32, %value: f32) {
  tile.kernel [%x] in [%n] {
    %s = tile.alloc "s" : !shared
    %f = tile.alloc "f" : !fragment
    // expected-error @below {{(stage 0, order 1), but it reads what it writes to `f`}}
    tile.pipeline %k = %x to %n {
      tile.fill %value, %f : !fragment
      tile.copy %f to %s : !fragment to !shared
    } {stages = 0, statement_order = array<i64: 1, 0>, statement_stages = array<i64: 0, 0>}
  } {threads = 64}
  return
}
