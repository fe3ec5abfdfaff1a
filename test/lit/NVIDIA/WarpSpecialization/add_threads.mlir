// RUN: tile-opt %s --tile-add-threads --target=sm_90a | FileCheck %s
// RUN: tile-opt %s --tile-add-threads --target=gfx942 | FileCheck %s --check-prefix=AMD

!operand = memref<128x32xf16, #tile.scope<shared>>
!sums = memref<128x128xf32, #tile.scope<fragment>>
!result = memref<128x128xf32, #tile.scope<shared>>

// AMD-NOT: threads = 256

// CHECK-LABEL: @two_accumulators
// CHECK: threads = 256 {{.*}}each of 128 would need 256 registers
func.func @two_accumulators(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    %d = tile.alloc "d" : !sums
    tile.pipeline %k = %c1 to %n {
      tile.gemm %a, %a into %c {transpose_b} : !operand, !operand, !sums
      tile.gemm %a, %a into %d {transpose_b} : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %out : !sums to !result
  } {threads = 128}
  return
}

// CHECK-LABEL: @never_live_together
// CHECK: {threads = 128
func.func @never_live_together(%n: i32) {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    %d = tile.alloc "d" : !sums
    tile.pipeline %k = %c1 to %n {
      tile.fill %zero, %c : !sums
      tile.gemm %a, %a into %c {transpose_b} : !operand, !operand, !sums
      tile.fill %zero, %d : !sums
      tile.gemm %a, %a into %d {transpose_b} : !operand, !operand, !sums
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @each_thread_prints
// CHECK: {threads = 128
func.func @each_thread_prints(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !operand
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    %d = tile.alloc "d" : !sums
    tile.pipeline %k = %c1 to %n {
      tile.gemm %a, %a into %c {transpose_b} : !operand, !operand, !sums
      tile.gemm %a, %a into %d {transpose_b} : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %out : !sums to !result
    tile.print "%d"(%bx : i32)
  } {threads = 128}
  return
}

// CHECK-LABEL: @spills_without_gemms
// CHECK: threads = 256 {{.*}}each of 64 would need 512 registers
func.func @spills_without_gemms(%n: i32) {
  tile.kernel [%bx] in [%n] {
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    %d = tile.alloc "d" : !sums
    tile.copy %out to %c : !result to !sums
    tile.copy %out to %d : !result to !sums
    tile.copy %c to %out : !sums to !result
    tile.copy %d to %out : !sums to !result
  } {threads = 64}
  return
}

// CHECK-LABEL: @long_tiles
// CHECK: threads = 512 {{.*}}each of 128 would have 128 elements, and a block has an SM to itself
// CHECK: {threads = 128
func.func @long_tiles(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    tile.copy %out to %c : !result to !sums
  } {threads = 128}
  tile.kernel [%bx] in [%n] {
    %out = tile.alloc "out" : !result
    %c = tile.alloc "c" : !sums
    tile.copy %out to %c : !result to !sums
  } {threads = 128}
  return
}
