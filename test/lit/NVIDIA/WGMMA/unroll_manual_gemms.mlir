// RUN: tile-opt %s --tile-unroll-manual-gemms | FileCheck %s

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @only_manual_gemms
// CHECK-NOT: scf.for
// CHECK-COUNT-2: {manual}
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.gemm
func.func @only_manual_gemms(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !shared
    %c = tile.alloc "c" : !fragment
    scf.for %k = %c1 to %c3 step %c1 : i32 {
      tile.gemm %a, %a into %c {manual} : !shared, !shared, !fragment
    } {tile.unroll}
    scf.for %k = %c1 to %c3 step %c1 : i32 {
      tile.gemm %a, %a into %c : !shared, !shared, !fragment
    } {tile.unroll}
  } {threads = 128}
  return
}
