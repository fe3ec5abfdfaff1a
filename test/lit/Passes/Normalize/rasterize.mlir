// RUN: tile-opt %s --tile-rasterize | FileCheck %s --implicit-check-not=_panel

// The last band may be narrower, and a block's place in its band is divided by that width.
// CHECK-LABEL: @bands_of_rows
// CHECK: tile.kernel [%[[X:.*]], %[[Y:.*]], %[[Z:.*]]] in [%[[COLUMNS:.*]], %[[ROWS:.*]], %
// CHECK: arith.muli %[[Y]], %[[COLUMNS]]
// CHECK: %[[LEFT:.*]] = arith.subi %[[ROWS]],
// CHECK: %[[WIDTH:.*]] = arith.minsi %[[LEFT]], %c2_i32
// CHECK-DAG: arith.remui %[[WITHIN:.*]], %[[WIDTH]]
// CHECK-DAG: arith.divui %[[WITHIN]], %[[WIDTH]]
// CHECK: tile.print "%d %d %d"(%{{[0-9]+}}, %{{[0-9]+}}, %[[Z]] :
func.func @bands_of_rows() {
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  %c7 = arith.constant 7 : i32
  tile.kernel [%bx, %by, %bz] in [%c5, %c3, %c7] {
    tile.print "%d %d %d"(%bx, %by, %bz : i32, i32, i32)
  } {row_panel = 2, threads = 128}
  return
}

// CHECK-LABEL: @bands_of_columns
// CHECK: tile.kernel {{.*}} in [%[[COLUMNS:.*]], %
// CHECK: %[[LEFT:.*]] = arith.subi %[[COLUMNS]],
// CHECK: arith.minsi %[[LEFT]], %c2_i32
// CHECK: tile.print "%d %d"(%{{[0-9]+}}, %{{[0-9]+}} :
func.func @bands_of_columns() {
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  tile.kernel [%bx, %by] in [%c5, %c3] {
    tile.print "%d %d"(%bx, %by : i32, i32)
  } {column_panel = 2, threads = 128}
  return
}

// CHECK-LABEL: @one_dimension_has_no_bands
// CHECK: tile.kernel [%[[X:.*]]] in
// CHECK-NEXT: tile.print "%d"(%[[X]] :
func.func @one_dimension_has_no_bands() {
  %c5 = arith.constant 5 : i32
  tile.kernel [%bx] in [%c5] {
    tile.print "%d"(%bx : i32)
  } {row_panel = 2, threads = 128}
  return
}

// CHECK-LABEL: @not_asked_for
// CHECK: tile.kernel [%[[X:.*]], %[[Y:.*]]] in
// CHECK-NEXT: tile.print "%d %d"(%[[X]], %[[Y]] :
func.func @not_asked_for() {
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  tile.kernel [%bx, %by] in [%c5, %c3] {
    tile.print "%d %d"(%bx, %by : i32, i32)
  } {threads = 128}
  return
}
