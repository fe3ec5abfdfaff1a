// RUN: tile-opt %s --tile-rotate-loops --tile-overlap-gemms | FileCheck %s

!sums = memref<64x64xf32, #tile.scope<fragment>>
!halves = memref<64x64xf16, #tile.scope<fragment>>
!operand = memref<64x64xf16, #tile.scope<shared>>

// The cast overwrites the tail's operand, so it moves below the reduction, which does not.
// CHECK-LABEL: @tail_runs_under_the_next_middle
// CHECK: %[[S:.*]] = tile.alloc "s"
// CHECK: %[[OUT:.*]] = tile.alloc "out"
// CHECK: scf.if
// CHECK: tile.gemm {{.*}} into %[[S]]
// CHECK: scf.for
// CHECK: tile.gemm {{.*}} into %[[S]]
// CHECK: tile.gemm {{.*}} into %[[OUT]]
// CHECK-NEXT: tile.await <gemm> pending 1(%[[S]]
// CHECK-NEXT: tile.reduce
// CHECK-NEXT: tile.await <gemm> pending 0(%[[OUT]]
// CHECK-NEXT: tile.copy
// CHECK: scf.if
// CHECK: tile.gemm {{.*}} into %[[OUT]]
func.func @tail_runs_under_the_next_middle(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !sums
    %p = tile.alloc "p" : !halves
    %out = tile.alloc "out" : !sums
    %rows = tile.alloc "rows" : memref<64xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %n {
      tile.gemm %a, %a into %s {async} : !operand, !operand, !sums
      tile.copy %s to %p : !sums to !halves
      tile.reduce <max> %s to %rows dim 1 : !sums to memref<64xf32, #tile.scope<fragment>>
      tile.gemm %p, %a into %out {async} : !halves, !operand, !sums
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @head_needs_the_last_tail
// CHECK: tile.pipeline
// CHECK: its last gemm shares a buffer with the start of the next step
func.func @head_needs_the_last_tail(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %s = tile.alloc "s" : !sums
    %p = tile.alloc "p" : !halves
    tile.pipeline %k = %c0 to %n {
      tile.gemm %a, %a into %s {async} : !operand, !operand, !sums
      tile.copy %s to %p : !sums to !halves
      tile.gemm %p, %a into %s {async} : !halves, !operand, !sums
    } {stages = 2}
  } {threads = 128}
  return
}
