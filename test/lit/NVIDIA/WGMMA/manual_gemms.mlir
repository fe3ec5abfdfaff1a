// RUN: tile-opt %s --tile-track-manual-gemms | FileCheck %s --implicit-check-not=tile.await --implicit-check-not=chained

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @waits_learn_their_accumulators
// CHECK: %[[C:.*]] = tile.alloc "c"
// CHECK: %[[D:.*]] = tile.alloc "d"
// CHECK: tile.await <gemm> pending 1(%[[C]] :
// CHECK: tile.await <gemm> pending 0(%[[D]] :
func.func @waits_learn_their_accumulators(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !shared
    %c = tile.alloc "c" : !fragment
    %d = tile.alloc "d" : !fragment
    tile.gemm %a, %a into %c {async, manual} : !shared, !shared, !fragment
    tile.gemm %a, %a into %d {async, manual} : !shared, !shared, !fragment
    tile.await <gemm> pending 1
    tile.await <gemm> pending 0
  } {threads = 128}
  return
}

// The gemm may continue the last iteration's, so the fill is fenced instead. No wait covers the last one.
// CHECK-LABEL: @in_flight_across_iterations
// CHECK: tile.fill %{{.*}}, %[[C:.*]] :
// CHECK-NEXT: tile.fence %[[C]]
// CHECK: tile.gemm {{.*}} {async, chained, manual}
// CHECK-NEXT: tile.await <gemm> pending 1{{$}}
// CHECK-NEXT: }
// CHECK-NEXT: tile.await <gemm> pending 0(%[[C]] :
// CHECK-NEXT: tile.copy
// CHECK: a wait was added
func.func @in_flight_across_iterations(%n: i32, %zero: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !shared
    %out = tile.alloc "out" : !shared
    %c = tile.alloc "c" : !fragment
    tile.fill %zero, %c : !fragment
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.gemm %a, %a into %c {async, manual} : !shared, !shared, !fragment
      tile.await <gemm> pending 1
    }
    tile.copy %c to %out : !fragment to !shared
  } {threads = 128}
  return
}
