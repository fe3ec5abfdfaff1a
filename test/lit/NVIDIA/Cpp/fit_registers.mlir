// RUN: tile-opt %s --tile-fit-registers | FileCheck %s

!fragment = memref<64xf32, #tile.scope<fragment>>
!open = memref<64xf32, #tile.scope<local>>

// Each thread has two registers, so the third is never written.
// CHECK-LABEL: @open_view
// CHECK: tile.registers
// CHECK-NEXT: tile.store %{{.*}}[%c1_i32]
// CHECK: %[[IS_INSIDE:.*]] = arith.cmpi ult, %c2_i32, %c2_i32
// CHECK-NEXT: scf.if %[[IS_INSIDE]]
// CHECK-NEXT: tile.store %{{.*}}[%c2_i32]
func.func @open_view(%x: f32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel [%block] in [%c1] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [64], threads = [32:2], registers = [2:1]>} : !fragment
    %own = tile.registers %f : !fragment to !open
    tile.store %x, %own[%c1] : !open
    tile.store %x, %own[%c2] : !open
  } {threads = 32}
  return
}
