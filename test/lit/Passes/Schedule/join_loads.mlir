// RUN: tile-opt %s --tile-join-loads --tile-clean-up | FileCheck %s

!table = memref<32xi32, #tile.scope<global>>
!cache = memref<99x16x64xf16, #tile.scope<global>>
!page = memref<16x64xf16, #tile.scope<global>>
!tile = memref<32x64xf16, #tile.scope<shared>>
!rows = memref<16x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @page_loop
// CHECK-NOT: scf.for
// CHECK: tile.parallel [%[[I:.*]], %[[D:.*]]] in [%c32_i32, %c64_i32]
// CHECK: arith.divui %[[I]], %c16_i32
// CHECK: tile.store %{{.*}}[%[[I]], %[[D]]]
// CHECK-NOT: tile.copy
func.func @page_loop(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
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
      scf.for %p = %c0 to %c2 step %c1 : i32 {
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %source = tile.slice %K[%page, %c0, %c0] dims [1, 2] : !cache to !page
        %first = arith.muli %p, %c16 : i32
        %target = tile.slice %s[%first, %c0] dims [0, 1] : !tile to !rows
        tile.copy %source to %target : !page to !rows
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @after_a_fill
// CHECK-NOT: tile.fill
// CHECK: %[[VALUE:.*]] = scf.if
// CHECK: else
// CHECK-NEXT: scf.yield %cst
// CHECK: tile.store %[[VALUE]]
func.func @after_a_fill(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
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
      scf.for %p = %c0 to %c2 step %c1 : i32 {
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %is_kept = arith.cmpi sge, %page, %c0 : i32
        scf.if %is_kept {
          %source = tile.slice %K[%page, %c0, %c0] dims [1, 2] : !cache to !page
          %first = arith.muli %p, %c16 : i32
          %target = tile.slice %s[%first, %c0] dims [0, 1] : !tile to !rows
          tile.copy %source to %target : !page to !rows
        }
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @skipped_in_the_last_steps
// CHECK: tile.parallel
// CHECK: arith.minsi
// CHECK: %[[VALUE:.*]] = scf.if
// CHECK: tile.store %[[VALUE]]
func.func @skipped_in_the_last_steps(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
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
      scf.for %p = %c0 to %c2 step %c1 : i32 {
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %is_kept = arith.cmpi slt, %at, %n : i32
        scf.if %is_kept {
          %source = tile.slice %K[%page, %c0, %c0] dims [1, 2] : !cache to !page
          %first = arith.muli %p, %c16 : i32
          %target = tile.slice %s[%first, %c0] dims [0, 1] : !tile to !rows
          tile.copy %source to %target : !page to !rows
        }
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @skipped_by_data
// CHECK: tile.copy
// CHECK: this does not load `s` in one piece, because some of its elements may keep their old values
func.func @skipped_by_data(%t: !tile.ptr, %k: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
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
      scf.for %p = %c0 to %c2 step %c1 : i32 {
        %at = arith.addi %step, %p : i32
        %page = tile.load %T[%at] : !table
        %is_kept = arith.cmpi sge, %page, %c0 : i32
        scf.if %is_kept {
          %source = tile.slice %K[%page, %c0, %c0] dims [1, 2] : !cache to !page
          %first = arith.muli %p, %c16 : i32
          %target = tile.slice %s[%first, %c0] dims [0, 1] : !tile to !rows
          tile.copy %source to %target : !page to !rows
        }
      }
      %x = tile.load %s[%c0, %c0] : !tile
    } {stages = 2}
  } {threads = 128}
  return
}
