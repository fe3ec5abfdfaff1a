// RUN: tile-opt %s --target sm_90a --tile-copy-exact-operands --tile-lower-copies --tile-round-operands | FileCheck %s

!tensor = memref<64x64xf32, #tile.scope<global>>
!shared = memref<64x64xf32, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

// `b` is also stored, so the gemm reads a copy of it.
// CHECK-LABEL: @rounded_as_it_is_written
// CHECK: %[[A:.*]] = tile.alloc "a"
// CHECK: %[[B:.*]] = tile.alloc "b"
// CHECK: math.fma
// CHECK: tile.store %{{.*}}, %[[A]][
// CHECK-NOT: math.fma
// CHECK: tile.store %{{.*}}, %[[B]][
// CHECK: %[[COPY:.*]] = tile.alloc "b"
// CHECK: math.fma
// CHECK: tile.store %{{.*}}, %[[COPY]][
// CHECK: tile.gemm %[[A]], %[[COPY]] {{.*}}rounded_a, rounded_b
func.func @rounded_as_it_is_written(%pointer: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "x" %pointer : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%block] in [%c1] {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    %c = tile.alloc "c" : !fragment
    tile.copy %x to %a : !tensor to !shared
    tile.copy %x to %b : !tensor to !shared
    tile.gemm %a, %b into %c {async, manual, transpose_b} : !shared, !shared, !fragment
    tile.copy %b to %x : !shared to !tensor
  } {threads = 128}
  return
}
