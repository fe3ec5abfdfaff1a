// RUN: tile-opt %s --tile-promote-accumulators | FileCheck %s

!tile = memref<64x64xf16, #tile.scope<shared>>
!sums = memref<64x64xf32, #tile.scope<shared>>

// CHECK-LABEL: @kept_throughout_a_loop
// CHECK: %[[C:.*]] = tile.alloc "c" : {{.*}}shared
// CHECK: %[[SUM:.*]] = tile.alloc "c" : {{.*}}fragment
// CHECK-NEXT: tile.copy %[[C]] to %[[SUM]]
// CHECK-NEXT: scf.for
// CHECK-COUNT-2: tile.gemm {{.*}} into %[[SUM]]
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: tile.copy %[[SUM]] to %[[C]]
func.func @kept_throughout_a_loop(%steps: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %steps step %c1 : i32 {
      tile.gemm %a, %a into %c : !tile, !tile, !sums
      tile.gemm %a, %a into %c {transpose_b} : !tile, !tile, !sums
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @stored_for_each_reader
// CHECK: scf.for
// CHECK-NEXT: %[[SUM:.*]] = tile.alloc "c" : {{.*}}fragment
// CHECK-NEXT: tile.gemm {{.*}} into %[[SUM]] clear
// CHECK-NEXT: tile.copy %[[SUM]] to %[[C:.*]] :
// CHECK-NEXT: tile.copy %[[C]] to
func.func @stored_for_each_reader(%steps: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %steps step %c1 : i32 {
      tile.gemm %a, %a into %c clear %true : !tile, !tile, !sums
      tile.copy %c to %a : !sums to !tile
    }
  } {threads = 128}
  return
}
