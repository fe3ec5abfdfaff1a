// RUN: tile-opt %s --tile-expand | FileCheck %s

!g_1_i32 = memref<1xi32, #tile.scope<global>>
!s_1_ui32 = memref<1xui32, #tile.scope<shared>>

// CHECK-LABEL: llvm.func @barriers_kernel
// CHECK: nvvm.barrier{{$}}
// CHECK-NEXT: nvvm.barrier id = %c3_i32 number_of_threads = %c64_i32
// CHECK-NEXT: nvvm.bar.warp.sync %c-1_i32
// CHECK-NEXT: nvvm.fence.proxy {{.*}}async.shared
// CHECK-NEXT: nvvm.exit
func.func @barriers() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    tile.barrier
    tile.barrier {id = 3, count = 64}
    tile.barrier {warp}
    tile.fence
    tile.exit
  } {threads = 128}
  return
}

// The last operand has 32 - width in its second byte, and the last lane in its first unless going up.
// CHECK-LABEL: llvm.func @shuffles_kernel
// CHECK: nvvm.shfl.sync up {{.*}}, %c[[#%d,0x1800]]_i32
// CHECK: nvvm.shfl.sync down {{.*}}, %c[[#%d,0x181F]]_i32
// CHECK: nvvm.vote.sync ballot
func.func @shuffles(%x: f16, %bit: i1, %mask: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %up = tile.shuffle <up> %x, %c1 mask %mask width 8 : f16
    %down = tile.shuffle <down> %x, %c1 mask %mask width 8 : f16
    %votes = tile.ballot %bit mask %mask
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @atomics_kernel
// CHECK: llvm.atomicrmw umax {{.*}} syncscope("block") monotonic
// CHECK: llvm.fence acq_rel
// CHECK: llvm.atomicrmw max %{{[^ ]*}}, %{{[^ ]*}} monotonic
func.func @atomics(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c1] strides [%c1] : !g_1_i32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_1_ui32
    %0 = tile.atomic <max> %c1, %s[%c0] : !s_1_ui32
    %1 = tile.atomic <max> %c1, %A[%c0] {order = #tile.order<acq_rel>} : !g_1_i32
  } {threads = 128}
  return
}
