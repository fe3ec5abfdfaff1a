// RUN: tile-opt %s --tile-forward-tables | FileCheck %s

!table = memref<32xi32, #tile.scope<global>>
!cache = memref<99x16x64xf16, #tile.scope<global>>
!tile = memref<32x64xf16, #tile.scope<shared>>
!held = memref<32xi32, #tile.scope<shared>>

// CHECK-LABEL: @copied_before_the_loop
// CHECK-NOT: tile.copy
// CHECK: %[[PAGE:.*]] = tile.load {{.*}} : memref<32xi32, #tile.scope<global>>
// CHECK: tile.load %{{.*}}[%[[PAGE]],
func.func @copied_before_the_loop(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c99 = arith.constant 99 : i32
  %c1024 = arith.constant 1024 : i32
  %T = tile.tensor "T" %t : !tile.ptr sizes [%c32] strides [%c1] : !table
  %K = tile.tensor "K" %k : !tile.ptr sizes [%c99, %c16, %c64] strides [%c1024, %c64, %c1] : !cache
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !tile
    %held = tile.alloc "held" : !held
    tile.copy %T to %held : !table to !held
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %page = tile.load %held[%i] : !held
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @changed_in_the_loop
// CHECK: tile.copy
// CHECK: tile.load {{.*}} : memref<32xi32, #tile.scope<shared>>
func.func @changed_in_the_loop(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c99 = arith.constant 99 : i32
  %c1024 = arith.constant 1024 : i32
  %T = tile.tensor "T" %t : !tile.ptr sizes [%c32] strides [%c1] : !table
  %K = tile.tensor "K" %k : !tile.ptr sizes [%c99, %c16, %c64] strides [%c1024, %c64, %c1] : !cache
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !tile
    %held = tile.alloc "held" : !held
    tile.copy %T to %held : !table to !held
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %page = tile.load %held[%i] : !held
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      tile.store %step, %held[%c0] : !held
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}
