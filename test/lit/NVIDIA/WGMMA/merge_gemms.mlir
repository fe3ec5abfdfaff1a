// RUN: tile-opt %s --tile-merge-gemms --target=sm_90a | FileCheck %s

!shared = memref<64x64xf16, #tile.scope<shared>>
!sums = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @two_slots_apart
// CHECK: %[[RING:.*]] = tile.alloc "b0 or b1" {offset = 0 : i64, stages = 3 : i64}
// CHECK: scf.if
// CHECK-NOT: tile.gemm
// CHECK: %[[SLOT:.*]] = tile.slot %[[RING]]
// CHECK-NEXT: tile.gemm %{{.*}}, %[[SLOT]] into
// CHECK-NOT: tile.gemm
func.func @two_slots_apart(%blocks: i32, %odd: i1) {
  tile.kernel [%block] in [%blocks] {
    %b0 = tile.alloc "b0" {offset = 16384} : !shared
    %a = tile.alloc "a" {offset = 8192} : !shared
    %b1 = tile.alloc "b1" {offset = 0} : !shared
    %c = tile.alloc "c" : !sums
    scf.if %odd {
      tile.gemm %a, %b0 into %c {manual} : !shared, !shared, !sums
    } else {
      tile.gemm %a, %b1 into %c {manual} : !shared, !shared, !sums
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @not_whole_slots_apart_or_not_alike
// CHECK-NOT: tile.slot
// CHECK-COUNT-4: tile.gemm
func.func @not_whole_slots_apart_or_not_alike(%blocks: i32, %odd: i1) {
  tile.kernel [%block] in [%blocks] {
    %a = tile.alloc "a" {offset = 0} : !shared
    %b = tile.alloc "b" {offset = 9216} : !shared
    %c = tile.alloc "c" : !sums
    scf.if %odd {
      tile.gemm %a, %a into %c {manual} : !shared, !shared, !sums
    } else {
      tile.gemm %a, %b into %c {manual} : !shared, !shared, !sums
    }
    scf.if %odd {
      tile.gemm %a, %a into %c {manual} : !shared, !shared, !sums
    } else {
      tile.gemm %a, %a into %c {manual, transpose_b} : !shared, !shared, !sums
    }
  } {threads = 128}
  return
}
