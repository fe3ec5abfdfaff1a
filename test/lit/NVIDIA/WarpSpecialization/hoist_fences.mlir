// RUN: tile-opt %s --tile-hoist-fences | FileCheck %s

!shared = memref<64x64xf16, #tile.scope<shared>>
!sums = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @under_a_gemm
// CHECK: tile.copy
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.await
// CHECK-NEXT: tile.release
// The second release needs no fence of its own, but the third follows a read.
// CHECK-NEXT: tile.release
// CHECK-NEXT: tile.copy
// CHECK-NEXT: tile.fence
// CHECK-NEXT: tile.release
func.func @under_a_gemm() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%x] in [%c1] {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    %c = tile.alloc "c" : !sums
    %channel = tile.channel stages 2
    tile.copy %a to %c : !shared to !sums
    tile.gemm %a, %a into %c {async} : !shared, !shared, !sums
    tile.await <gemm> pending 0
    tile.fence
    tile.release %channel(%a : !shared)
    tile.fence
    tile.release %channel(%b : !shared)
    tile.copy %a to %c : !shared to !sums
    tile.fence
    tile.release %channel(%a : !shared)
  } {threads = 128}
  return
}
