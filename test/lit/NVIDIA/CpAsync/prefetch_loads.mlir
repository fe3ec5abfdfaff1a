// RUN: tile-opt %s --tile-prefetch-loads | FileCheck %s --implicit-check-not=async --implicit-check-not=tile.commit

!g_8x64_f32 = memref<8x64xf32, #tile.scope<global>>
!g_8x64_i32 = memref<8x64xi32, #tile.scope<global>>
!g_nx64_f32 = memref<?x64xf32, #tile.scope<global>>
!l_i32 = memref<i32, #tile.scope<local>>
!s_64_f32 = memref<64xf32, #tile.scope<shared>>
!s_64_i32 = memref<64xi32, #tile.scope<shared>>

// A group is committed even where its load is skipped.
// CHECK-LABEL: @three_stages
// CHECK-SAME: %[[N:[^ ]*]]: i32
// CHECK: %[[RING:.*]] = tile.alloc "s" {stages = 3
// CHECK: } {async}
// CHECK-NEXT: }
// CHECK-NEXT: tile.commit
// CHECK: } {async}
// CHECK-NEXT: }
// CHECK-NEXT: tile.commit
// CHECK-NEXT: tile.pipeline %[[K:.*]] = %c0_i32 to %[[N]]
// CHECK-NOT: tile.await
// CHECK: %[[END:.*]] = arith.extsi %[[N]]
// CHECK-NEXT: %[[AHEAD:.*]] = arith.addi {{.*}} : i64
// CHECK-NEXT: %[[EXISTS:.*]] = arith.cmpi slt, %[[AHEAD]], %[[END]]
// CHECK-NEXT: scf.if %[[EXISTS]]
// CHECK-NEXT: arith.addi %[[K]], %c2_i32
// CHECK: } {async}
// CHECK-NEXT: }
// CHECK-NEXT: tile.commit
// Without a gemm, the wait follows the start of the next load.
// CHECK-NEXT: tile.await <load> pending 2(%[[RING]] :
// CHECK: %[[DONE:.*]] = arith.subi %[[K]], %c0_i32
// CHECK: %[[STAGE:.*]] = arith.remui %[[DONE]], %c3_i32
// CHECK: %[[SLOT:.*]] = tile.slot %[[RING]][%[[STAGE]]]
// CHECK-NEXT: tile.load %[[SLOT]]
// CHECK: } {stages = 3
// CHECK-NOT: tile.await
func.func @three_stages(%n: i32, %a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n, %c64] strides [%c64, %c1] : !g_nx64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %n {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !g_nx64_f32
        tile.store %x, %s[%i] : !s_64_f32
      }
      %y = tile.load %s[%c0] : !s_64_f32
    } {stages = 3}
  } {threads = 128}
  return
}

// CHECK-LABEL: @one_stage
// CHECK-NOT: tile.remarks
func.func @one_stage(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !g_8x64_f32
        tile.store %x, %s[%i] : !s_64_f32
      }
      %y = tile.load %s[%c0] : !s_64_f32
    } {stages = 1}
  } {threads = 128}
  return
}

// CHECK-LABEL: @used_after_the_loop
// CHECK: `s` is not loaded ahead, because it is not loaded whole before each use
func.func @used_after_the_loop(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !g_8x64_f32
        tile.store %x, %s[%i] : !s_64_f32
      }
    } {stages = 2}
    %y = tile.load %s[%c0] : !s_64_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @loaded_in_part
// CHECK: `s` is not loaded ahead, because it is not loaded whole before each use
func.func @loaded_in_part(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c63 = arith.constant 63 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      tile.parallel [%i] in [%c63] {
        %x = tile.load %A[%k, %i] : !g_8x64_f32
        tile.store %x, %s[%i] : !s_64_f32
      }
      %y = tile.load %s[%c63] : !s_64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @loop_also_sets_a_variable
// CHECK: `s` is not loaded ahead, because its loop does more than load it
func.func @loop_also_sets_a_variable(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_f32
    tile.pipeline %k = %c0 to %c8 {
      %last = tile.alloc "last" : !l_i32
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%k, %i] : !g_8x64_f32
        tile.store %x, %s[%i] : !s_64_f32
        tile.store %i, %last[] : !l_i32
      }
      %at = tile.load %last[] : !l_i32
      %y = tile.load %s[%at] : !s_64_f32
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @address_comes_from_the_last_iteration
// CHECK: `s` is not loaded ahead, because it depends on `row`, which changes meanwhile
func.func @address_comes_from_the_last_iteration(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !g_8x64_i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !s_64_i32
    %row = tile.alloc "row" : !l_i32
    tile.pipeline %k = %c0 to %c8 {
      %r = tile.load %row[] : !l_i32
      tile.parallel [%i] in [%c64] {
        %x = tile.load %A[%r, %i] : !g_8x64_i32
        tile.store %x, %s[%i] : !s_64_i32
      }
      %next = tile.load %s[%c0] : !s_64_i32
      tile.store %next, %row[] : !l_i32
    } {stages = 2}
  } {threads = 128}
  return
}
