// RUN: tile-opt %s --tile-decompose | FileCheck %s --implicit-check-not=tile.scan --implicit-check-not=tile.copy

!f_8_f32 = memref<8xf32, #tile.scope<fragment>>
!f_8_f8 = memref<8xf8E4M3FN, #tile.scope<fragment>>
!f_8x64_f32 = memref<8x64xf32, #tile.scope<fragment>>
!f_8x64_f8 = memref<8x64xf8E4M3FN, #tile.scope<fragment>>
!g_128_f32 = memref<128xf32, #tile.scope<global>>
!g_64_f32 = memref<64xf32, #tile.scope<global>>
!g_8x64_f32 = memref<8x64xf32, #tile.scope<global>>
!s_3_f32 = memref<3xf32, #tile.scope<shared>>
!s_8_f32 = memref<8xf32, #tile.scope<shared>>
!s_8x64_f32 = memref<8x64xf32, #tile.scope<shared>>

// CHECK-LABEL: @scan_of_shared_memory
// CHECK: %[[S:.*]] = tile.alloc "s"
// CHECK: %[[F:.*]] = tile.alloc {{.*}}<fragment>
// CHECK: tile.copy %[[S]] to %[[F]]
// CHECK-NEXT: tile.scan <add> %[[F]] to %[[F]]
// CHECK-NEXT: tile.copy %[[F]] to %[[S]]
func.func @scan_of_shared_memory() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_3_f32
    tile.scan <add> %s to %s dim 0 : !s_3_f32 to !s_3_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @scan_in_place_stays
// CHECK: tile.scan <max> %[[F:.*]] to %[[F]] dim 0 {reverse}
func.func @scan_in_place_stays() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" : !f_8_f32
    tile.scan <max> %f to %f dim 0 {reverse} : !f_8_f32 to !f_8_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @reduction_of_shared_memory
// CHECK: %[[X:.*]] = tile.alloc "x"
// CHECK: %[[SUMS:.*]] = tile.alloc "sums"
// CHECK-DAG: tile.copy %[[X]] to %[[SOURCE:.*]] : {{.*}} to {{.*}}<fragment>
// CHECK-DAG: tile.copy %[[SUMS]] to %[[TARGET:.*]] : {{.*}} to {{.*}}<fragment>
// CHECK: tile.reduce <add> %[[SOURCE]] to %[[TARGET]]
// CHECK-NEXT: tile.copy %[[TARGET]] to %[[SUMS]]
func.func @reduction_of_shared_memory() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !s_8x64_f32
    %sums = tile.alloc "sums" : !s_8_f32
    tile.reduce <add> %x to %sums dim 1 {accumulate} : !s_8x64_f32 to !s_8_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @reduction_of_narrow_floats
// CHECK: tile.copy {{.*}} to memref<8x64xf32
// CHECK: tile.reduce <max> {{.*}} to memref<8xf32
// CHECK-NEXT: tile.copy {{.*}} to memref<8xf8E4M3FN
func.func @reduction_of_narrow_floats() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !f_8x64_f8
    %largest = tile.alloc "largest" : !f_8_f8
    tile.reduce <max> %x to %largest dim 1 : !f_8x64_f8 to !f_8_f8
  } {threads = 128}
  return
}

// CHECK-LABEL: @overlapping_copy
// CHECK: %[[BUFFER:.*]] = tile.alloc {{.*}}<fragment>
// CHECK-NEXT: tile.copy %{{.*}} to %[[BUFFER]]
// CHECK-NEXT: tile.copy %[[BUFFER]] to
func.func @overlapping_copy(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_f32
  tile.kernel [%bx] in [%c1] {
    %from = tile.slice %A[%c0] dims [0] : !g_128_f32 to !g_64_f32
    %to = tile.slice %A[%c1] dims [0] : !g_128_f32 to !g_64_f32
    tile.copy %from to %to : !g_64_f32 to !g_64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @already_simple
// CHECK: tile.kernel
// CHECK-NEXT: tile.alloc "x"
// CHECK-NEXT: tile.alloc "sums"
// CHECK-NEXT: tile.copy
// CHECK-NEXT: tile.reduce
// CHECK-NEXT: }
func.func @already_simple(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !f_8x64_f32
    %sums = tile.alloc "sums" : !f_8_f32
    tile.copy %A to %x : !g_8x64_f32 to !f_8x64_f32
    tile.reduce <add> %x to %sums dim 1 : !f_8x64_f32 to !f_8_f32
  } {threads = 128}
  return
}
