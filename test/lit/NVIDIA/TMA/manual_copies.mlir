// RUN: tile-opt %s --tile-check-manual-copies --target=sm_90a | FileCheck %s

!global = memref<64xf32, #tile.scope<global>>
!shared = memref<64xf32, #tile.scope<shared>>

// The second tensor may be misaligned, so threads store it. The author's count then no longer holds.
// CHECK-LABEL: @one_of_two_is_declined
// CHECK: tile.bulk_store
// CHECK-NEXT: tile.copy {{.*}} {no_bulk}
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.await <store> pending 0
// CHECK: cannot be copied by TMA
func.func @one_of_two_is_declined(%aligned: !tile.ptr {tile.multiple = 16}, %any: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "X" %aligned : !tile.ptr sizes [%c64] strides [%c1] : !global
  %y = tile.tensor "Y" %any : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !shared
    tile.bulk_store %s to %x {manual} : !shared to !global
    tile.bulk_store %s to %y {manual} : !shared to !global
    tile.await <store> pending 1
  } {threads = 128}
  return
}
