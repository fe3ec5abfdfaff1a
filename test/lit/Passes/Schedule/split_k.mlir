// RUN: tile-opt %s --tile-split-k | FileCheck %s

!operand = memref<128x128xf16, #tile.scope<shared>>
!sums = memref<128x128xf32, #tile.scope<fragment>>

// CHECK-LABEL: @few_tiles
// CHECK: %[[FIRST:.*]], %[[STOP:.*]] = tile.piece steps %c256_i32{{.*}} pieces
// CHECK-NOT: scf.if
// CHECK: %[[FROM:.*]] = arith.addi %c0_i32, %[[FIRST]]
// CHECK: %[[TO:.*]] = arith.addi %c0_i32, %[[STOP]]
// CHECK: tile.pipeline %{{.*}} = %[[FROM]] to %[[TO]]
// CHECK: %[[IS_WHOLE:.*]] = tile.add_pieces
// CHECK-NEXT: scf.if %[[IS_WHOLE]]
// CHECK-NEXT: tile.copy
func.func @few_tiles(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 264 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c4] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %c256 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}

// CHECK-LABEL: @only_the_first_piece_keeps_the_start
// CHECK: %[[FIRST:.*]], %{{.*}} = tile.piece
// CHECK: arith.cmpi slt, %[[FIRST]], %c1_i32
// CHECK: tile.parallel
// CHECK: %[[ZERO:.*]] = arith.constant 0.0
// CHECK: arith.select %{{.*}}, %{{.*}}, %[[ZERO]]
// CHECK: tile.pipeline
func.func @only_the_first_piece_keeps_the_start(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 264 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%n] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %one, %c : !sums
    tile.pipeline %k = %c0 to %c256 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}

// CHECK-LABEL: @few_steps
// CHECK-NOT: tile.piece
// CHECK: they are too few to repay adding up pieces
func.func @few_steps(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 264 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c4] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %c4 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}

// CHECK-LABEL: @whole_waves
// CHECK-NOT: tile.piece
// CHECK: they fill the GPU well enough
func.func @whole_waves(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 1584 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c264] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %c256 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}

// CHECK-LABEL: @uneven
// CHECK-NOT: tile.piece
// CHECK: the number of its steps may differ between blocks
func.func @uneven(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 264 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c4] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %bx {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}

// CHECK-LABEL: @not_a_sum
// CHECK-NOT: tile.piece
// CHECK: it does more to `c` than add to it
func.func @not_a_sum(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c264 = arith.constant 264 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c4] {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : !sums
    tile.pipeline %k = %c0 to %c256 {
      tile.gemm %a, %a into %c : !operand, !operand, !sums
      tile.fill %one, %c : !sums
    } {stages = 2}
    tile.copy %c to %a : !sums to !operand
  } {threads = 256}
  return
}
