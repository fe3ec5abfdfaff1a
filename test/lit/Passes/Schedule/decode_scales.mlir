// RUN: tile-opt %s --tile-decode-scales --target=sm_89 | FileCheck %s --implicit-check-not='scales('

!fp8 = memref<128x128xf8E4M3FN, #tile.scope<shared>>
!fp4 = memref<64x64xf4E2M1FN, #tile.scope<shared>>
!half = memref<64x64xf16, #tile.scope<shared>>
!powers = memref<128x4xf8E8M0FNU, #tile.scope<shared>>
!factors = memref<64x4xf8E4M3FN, #tile.scope<shared>>
!large = memref<128x128xf32, #tile.scope<fragment>>
!small = memref<64x64xf32, #tile.scope<fragment>>

// A quarter of 99 KiB holds 32 of K.
// CHECK-LABEL: @powers_of_two_may_leave_the_range_of_bf16
// CHECK: %[[C:.*]] = tile.alloc "c"
// CHECK: scf.if %arg0 {
// CHECK: tile.fill {{.*}}%[[C]]
// CHECK: %[[FOUND:.*]] = tile.alloc "is extreme"
// CHECK: tile.atomic <or> %{{.*}}, %[[FOUND]]
// CHECK: tile.load %[[FOUND]]
// CHECK: scf.if
// CHECK: arith.addf {{.*}} : f64
// CHECK: } else {
// CHECK: %[[A:.*]] = tile.alloc "decoded a" : memref<128x32xbf16
// CHECK: %[[B:.*]] = tile.alloc "decoded b" : memref<32x128xbf16
// CHECK: scf.for %{{.*}} to %c4_i32
// CHECK: tile.gemm %[[A]], %[[B]] into %[[C]] {policy = #tile.policy<rows>} :
func.func @powers_of_two_may_leave_the_range_of_bf16(%first: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !fp8
    %b = tile.alloc "b" : !fp8
    %s = tile.alloc "s" : !powers
    %c = tile.alloc "c" : !large
    tile.gemm %a, %b into %c clear %first scales(%s, %s : !powers, !powers) {policy = #tile.policy<rows>}
        : !fp8, !fp8, !large
  } {threads = 128}
  return
}

// CHECK-LABEL: @e4m3_scales_need_no_check
// CHECK-NOT: scf.if
// CHECK: tile.gemm {{.*}} {transpose_b} : memref<64x64xbf16
func.func @e4m3_scales_need_no_check() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !fp4
    %s = tile.alloc "s" : !factors
    %c = tile.alloc "c" : !small
    tile.gemm %a, %a into %c scales(%s, %s : !factors, !factors) {transpose_b} : !fp4, !fp4, !small
  } {threads = 128}
  return
}

// CHECK-LABEL: @wider_elements_are_not_rounded
// CHECK-NOT: to bf16{{$}}
// CHECK: arith.addf {{.*}} : f64
// CHECK-NOT: tile.gemm
// CHECK: its blocks do not decode to bf16
func.func @wider_elements_are_not_rounded() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !half
    %s = tile.alloc "s" : !factors
    %c = tile.alloc "c" : !small
    tile.gemm %a, %a into %c scales(%s, %s : !factors, !factors) : !half, !half, !small
  } {threads = 128}
  return
}
