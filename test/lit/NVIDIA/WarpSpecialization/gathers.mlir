// RUN: tile-opt %s --tile-specialize-warps | FileCheck %s

!table = memref<32xi32, #tile.scope<global>>
!cache = memref<99x16x64xf16, #tile.scope<global>>
!tile = memref<32x64xf16, #tile.scope<shared>>
!sums = memref<32x32xf32, #tile.scope<fragment>>

// CHECK-LABEL: @pages
// CHECK: tile.partition first 128 threads 1 {{.*}}<producer>
// CHECK: tile.acquire %{{.*}} bytes 4096
// CHECK-COUNT-2: tile.bulk_load
// CHECK-NOT: tile.send_loads
// CHECK: the producer loads `s` by TMA, in 2 pages
func.func @pages(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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

// CHECK-LABEL: @masked_pages_come_from_outside_the_tensor
// CHECK: tile.partition first 128 threads 1 {{.*}}<producer>
// CHECK: scf.if
// CHECK: tile.bulk_load
// CHECK-NEXT: else
// CHECK: arith.constant -16
// CHECK: tile.bulk_load
func.func @masked_pages_come_from_outside_the_tensor(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
      tile.parallel [%i, %d] in [%c32, %c64] {
        %p = arith.divui %i, %c16 : i32
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        %is_kept = arith.cmpi ne, %page, %n : i32
        %kept = arith.select %is_kept, %value, %zero : f16
        tile.store %kept, %s[%i, %d] : !tile
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @mask_may_cut_a_page
// CHECK: tile.partition first 128 threads 128 {{.*}}<producer>
// CHECK: scf.if
// CHECK: tile.expect_loads %{{.*}} bytes 4096
// CHECK-COUNT-2: tile.bulk_load
// CHECK-NEXT: else
// CHECK-NEXT: tile.parallel
// CHECK: {async}
// CHECK-NEXT: tile.commit
// CHECK-NEXT: tile.await <load> pending 0
// CHECK-NEXT: tile.fence
// CHECK: tile.send_loads
func.func @mask_may_cut_a_page(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
      tile.parallel [%i, %d] in [%c32, %c64] {
        %p = arith.divui %i, %c16 : i32
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        %is_kept = arith.cmpi slt, %i, %n : i32
        %kept = arith.select %is_kept, %value, %zero : f16
        tile.store %kept, %s[%i, %d] : !tile
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @rows
// CHECK: tile.partition first 128 threads 128 {{.*}}<producer>
// CHECK: {async}
// CHECK-NEXT: tile.send_loads
// CHECK: the producer loads `s` by cp.async, because its rows are not known to lie together
func.func @rows(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
    %sums = tile.alloc "sums" : !sums
    tile.pipeline %step = %c0 to %c8 {
      tile.parallel [%i, %d] in [%c32, %c64] {
        %page = tile.load %T[%i] : !table
        %row = arith.remui %i, %c16 : i32
        %value = tile.load %K[%page, %row, %d] : !cache
        tile.store %value, %s[%i, %d] : !tile
      }
      tile.gemm %s, %s into %sums {transpose_b} : !tile, !tile, !sums
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @rows_without_a_gemm
// CHECK-NOT: tile.partition
// CHECK: `s` is not loaded by TMA, because its rows are not known to lie together
func.func @rows_without_a_gemm(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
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
