// RUN: tile-opt %s --tile-flatten-dynamic-shared | FileCheck %s

!rows = memref<2x?xf32, #tile.scope<shared>>

// CHECK-LABEL: @rows_of_run_time_length
// CHECK-SAME: (%[[N:.*]]: i32)
// CHECK: arith.minsi
// CHECK: tile.kernel [%[[BLOCK:.*]]] in
// CHECK: %[[FLAT:.*]] = tile.alloc "s" sizes [%{{.*}}] : memref<58112xf32
// CHECK: tile.alloc "fixed" : memref<2x8xf32
// CHECK: %[[ROW:.*]] = arith.muli %[[BLOCK]], %[[N]]
// CHECK: %[[AT:.*]] = arith.addi %[[ROW]], %
// CHECK: tile.load %[[FLAT]][%[[AT]]]
func.func @rows_of_run_time_length(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel [%block] in [%c2] {
    %s = tile.alloc "s" sizes [%n] : !rows
    %fixed = tile.alloc "fixed" : memref<2x8xf32, #tile.scope<shared>>
    %x = tile.load %s[%block, %c1] : !rows
    tile.store %x, %fixed[%block, %c1] : memref<2x8xf32, #tile.scope<shared>>
  } {threads = 32}
  return
}
