// RUN: tile-opt %s --target=sm_100a --tile-select-tmem-copies | FileCheck %s

!cells = memref<128x8xf32, #tile.scope<tmem>>
!registers = memref<128x8xf32, #tile.scope<fragment>>

// CHECK-LABEL: @a_thread_takes_a_row
// CHECK: %[[FREE:.*]] = tile.alloc "free" {layout = [[ROWS:#tile.distributed<padded = \[128, 8\], threads = \[128:8\], registers = \[8:1\]>]]}
// CHECK: %[[SET:.*]] = tile.alloc "set"
// CHECK: tile.copy %{{.*}} to %[[FREE]]
// CHECK-NEXT: %[[BETWEEN:.*]] = tile.alloc "set" {layout = [[ROWS]]}
// CHECK-NEXT: tile.copy %[[SET]] to %[[BETWEEN]]
// CHECK-NEXT: tile.copy %[[BETWEEN]] to {{.*}}tmem
func.func @a_thread_takes_a_row(%n: i32) {
  tile.kernel [%block] in [%n] {
    %cells = tile.alloc "cells" : !cells
    %free = tile.alloc "free" : !registers
    %set = tile.alloc "set" {layout = #tile.distributed<padded = [128, 8], threads = [128:1], registers = [8:128]>} : !registers
    tile.copy %cells to %free : !cells to !registers
    tile.copy %set to %cells : !registers to !cells
  } {threads = 128}
  return
}
