// RUN: tile-opt %s --tile-select-gemms --tile-assign-narrow-gemms | FileCheck %s

!deep = memref<64x512xf16, #tile.scope<shared>>
!scores = memref<64x64xf32, #tile.scope<fragment>>
!weights = memref<64x64xf16, #tile.scope<fragment>>
!out = memref<64x512xf32, #tile.scope<fragment>>

// CHECK-LABEL: @first_warpgroup
// CHECK: scf.for
// CHECK: tile.partition first 0 threads 128
// CHECK-NEXT: tile.gemm {{.*}} warps = array<i64: 4, 1>
// CHECK-NEXT: tile.copy
// CHECK-NEXT: }
// The store to shared memory has its own group, so that a barrier can come before it.
// CHECK: tile.partition first 0 threads 128
// CHECK-NEXT: tile.copy %{{.*}} to %[[SHARED:.*]] : {{.*}}shared
// CHECK-NEXT: }
// CHECK: tile.gemm %[[SHARED]], {{.*}} ping_pong_wait, {{.*}}warps = array<i64: 4, 2>
func.func @first_warpgroup(%n: i32) {
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel [%bx] in [%c1] {
    tile.warp_specialize {
      tile.partition first 0 threads 256 barrier 1 role <consumer> {
        %q = tile.alloc "q" : !deep
        %s = tile.alloc "s" : !scores
        %p = tile.alloc "p" : !weights
        %out = tile.alloc "out" : !out
        scf.for %k = %c1 to %n step %c1 : i32 {
          tile.gemm %q, %q into %s clear %true {transpose_b} : !deep, !deep, !scores
          tile.copy %s to %p : !scores to !weights
          tile.gemm %p, %q into %out : !weights, !deep, !out
        }
      }
    }
  } {threads = 256}
  return
}
