// RUN: tile-opt %s --tile-decompress-gemms --target=gfx942 | FileCheck %s --implicit-check-not=metadata
// RUN: tile-opt %s --tile-decompress-gemms --target=sm_80 | FileCheck %s --check-prefix=NVIDIA

!a = memref<16x64xf16, #tile.scope<shared>>
!b = memref<64x32xf16, #tile.scope<shared>>
!c = memref<64x64xf32, #tile.scope<fragment>>
!e = memref<64x2xi16, #tile.scope<shared>>

// CHECK-LABEL: @transposed_operands
// CHECK: %[[DENSE:.*]] = tile.alloc "dense a" : memref<64x32xf16, #tile.scope<fragment>>
// CHECK: tile.parallel
// CHECK-COUNT-2: arith.select
// CHECK: tile.store %{{.*}}, %[[DENSE]]
// CHECK: tile.gemm %[[DENSE]], %{{.*}} clear %arg0 {transpose_b} :
// NVIDIA-NOT: tile.parallel
// NVIDIA: tile.gemm {{.*}} metadata(
func.func @transposed_operands(%first: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %e = tile.alloc "e" : !e
    tile.gemm %a, %b into %c clear %first metadata(%e : !e) {transpose_a, transpose_b} : !a, !b, !c
  } {threads = 128}
  return
}
