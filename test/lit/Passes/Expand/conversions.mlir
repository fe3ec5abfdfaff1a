// RUN: tile-opt %s --tile-expand --tile-clean-up | FileCheck %s --implicit-check-not=nvvm.shfl --implicit-check-not=nvvm.bar

!f = memref<64xf32, #tile.scope<fragment>>
!h = memref<64xf16, #tile.scope<fragment>>
#pairs = #tile.distributed<padded = [64], threads = [32:2], registers = [2:1]>
#turned = #tile.distributed<padded = [64], threads = [4:16, 8:2], registers = [2:1]>
#traded = #tile.distributed<padded = [64], threads = [2:1, 16:4], registers = [2:2]>

// CHECK-LABEL: llvm.func @two_halves_share_a_shuffle_kernel
// CHECK: nvvm.shfl.sync idx
func.func @two_halves_share_a_shuffle(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" {layout = #pairs} : !h
    %b = tile.alloc "b" {layout = #turned} : !h
    tile.convert_layout %a to %b : !h
  } {threads = 32, shared_bytes = 0}
  return
}

// CHECK-LABEL: llvm.func @neighbours_trade_one_of_two_registers_kernel
// CHECK: arith.select
// CHECK: nvvm.shfl.sync idx
func.func @neighbours_trade_one_of_two_registers(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" {layout = #pairs} : !f
    %b = tile.alloc "b" {layout = #traded} : !f
    tile.convert_layout %a to %b : !f
  } {threads = 32, shared_bytes = 0}
  return
}

// CHECK-LABEL: llvm.func @scan_within_a_warp_kernel
// CHECK-COUNT-5: nvvm.shfl.sync bfly
func.func @scan_within_a_warp(%blocks: i32) {
  tile.kernel [%bx] in [%blocks] {
    %a = tile.alloc "a" {layout = #pairs} : !f
    tile.scan <add> %a to %a dim 0 : !f to !f
  } {threads = 32, shared_bytes = 0}
  return
}
