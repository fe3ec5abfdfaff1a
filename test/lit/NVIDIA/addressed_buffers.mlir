// RUN: tile-opt %s --tile-pin-addressed-buffers --target=sm_90a | FileCheck %s

!shared = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @stated_or_row_major
// CHECK: tile.alloc "stated" {layout = #tile.swizzled<bytes = 64>}
// CHECK: tile.alloc "unstated" :
// CHECK: tile.alloc "not addressed" {layout = #tile.swizzled<bytes = 128>}
func.func @stated_or_row_major(%blocks: i32) {
  tile.kernel [%block] in [%blocks] {
    %a = tile.alloc "stated" {layout = #tile.swizzled<bytes = 128>,
                              tile.stated_layout = #tile.swizzled<bytes = 64>} : !shared
    %b = tile.alloc "unstated" {layout = #tile.swizzled<bytes = 128>} : !shared
    %c = tile.alloc "not addressed" {layout = #tile.swizzled<bytes = 128>} : !shared
    %first = tile.shared_address %a : !shared
    %second = tile.shared_address %b : !shared
  } {threads = 128}
  return
}
