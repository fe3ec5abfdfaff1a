// RUN: tile-opt %s --target=sm_80 --tile-allocate-shared --tile-insert-barriers --tile-expand | FileCheck %s

!tensor = memref<32x8xf16, #tile.scope<global>>
!tile = memref<32x8xf16, #tile.scope<shared>>
!from = memref<8xf16, #tile.scope<global>>
!row = memref<8xf16, #tile.scope<shared>>
!a = memref<8xf16, #tile.scope<local>>
!b = memref<4xf16, #tile.scope<local>>
!c = memref<4xf32, #tile.scope<local>>

// The copy is complete at the wait, so the barrier comes after that.
// CHECK-LABEL: llvm.func @instructions_kernel
// CHECK: nvgpu.device_async_copy {{.*}}, 8 {bypassL1}
// CHECK-NOT: nvvm.bar
// CHECK: nvgpu.device_async_create_group
// CHECK: nvgpu.device_async_wait
// CHECK-NEXT: nvvm.bar.warp.sync
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = true}
// CHECK: nvgpu.mma.sync{{.*}}mmaShape = [16, 8, 16]
func.func @instructions(%ptr: !tile.ptr {tile.kind = "tensor", tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32
  %x = tile.tensor "X" %ptr : !tile.ptr sizes [%c32, %c8] strides [%c8, %c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" : !tile
    %a = tile.alloc "a" : !a
    %c = tile.alloc "c" : !c
    %t = tile.thread_id
    %from = tile.slice %x[%t, %c0] dims [1] : !tensor to !from
    %row = tile.slice %s[%t, %c0] dims [1] : !tile to !row
    tile.async_copy %from to %row : !from to !row
    tile.commit
    tile.await <load> pending 0(%s : !tile)
    tile.load_matrices %row to %a {transpose} : !row to !a
    %b = tile.slice %a[%c0] dims [0] : !a to !b
    tile.mma [16, 8, 16] %a, %b into %c : !a, !b, !c
  } {threads = 32}
  return
}
