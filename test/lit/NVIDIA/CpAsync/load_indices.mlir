// RUN: tile-opt %s --target=sm_80 --tile-infer-layouts --tile-prefetch-loads --tile-load-indices --tile-clean-up | FileCheck %s

!table = memref<32xi32, #tile.scope<global>>
!cache = memref<99x16x64xf16, #tile.scope<global>>
!tile = memref<32x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @next_steps_indices
// CHECK: %[[HELD:.*]] = tile.alloc "T" {{.*}} memref<32xi32, #tile.scope<fragment>>
// CHECK: tile.pipeline
// CHECK: %[[PAGE:.*]] = tile.load %[[HELD]]
// CHECK: tile.load %{{.*}}[%[[PAGE]],
// CHECK: {async
// CHECK: tile.store %{{.*}}, %[[HELD]]
func.func @next_steps_indices(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %p = arith.divui %i, %c16 : i32
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @indices_that_stay
// CHECK: %[[HELD:.*]] = tile.alloc "T"
// CHECK: tile.store %{{.*}}, %[[HELD]]
// CHECK: tile.pipeline
// CHECK-NOT: memref<32xi32, #tile.scope<global>>
// CHECK: return
func.func @indices_that_stay(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %page = tile.load %T[%i] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @table_that_changes
// CHECK-NOT: tile.alloc "T"
// CHECK: `s` is not loaded ahead, because it depends on `T`, which changes meanwhile
func.func @table_that_changes(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %page = tile.load %T[%i] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      tile.store %step, %T[%c0] : !table
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_loads
// CHECK: this loop's 2 stages have no effect, because it loads no shared buffer
func.func @no_loads(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c99 = arith.constant 99 : i32
  %c1024 = arith.constant 1024 : i32
  %zero = arith.constant 0.0 : f16
  %T = tile.tensor "T" %t : !tile.ptr sizes [%c32] strides [%c1] : !table
  %K = tile.tensor "K" %k : !tile.ptr sizes [%c99, %c16, %c64] strides [%c1024, %c64, %c1] : !cache
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !tile
    tile.pipeline %step = %c0 to %c8 {
      tile.fill %zero, %s : !tile
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}
