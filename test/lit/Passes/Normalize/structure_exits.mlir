// RUN: tile-opt %s --tile-structure-exits | FileCheck %s

// CHECK-LABEL: @guard_clause
// CHECK: scf.if
// CHECK-NEXT: } else {
// CHECK-NEXT: tile.pipeline
// CHECK-NOT: tile.exit
func.func @guard_clause(%n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel [%bx] in [%n] {
    %idle = arith.cmpi eq, %bx, %c0 : i32
    scf.if %idle {
      tile.exit
    }
    tile.pipeline %k = %c0 to %n {
      tile.print "x"
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @from_a_loop
// CHECK: %[[FLAG:.*]] = tile.alloc "return"
// CHECK: tile.pipeline
// CHECK: %[[RUNS:.*]] = tile.load %[[FLAG]][]
// CHECK-NEXT: scf.if %[[RUNS]]
// CHECK: tile.store %false{{.*}}, %[[FLAG]][]
// CHECK: %[[STILL:.*]] = tile.load %[[FLAG]][]
// CHECK-NEXT: scf.if %[[STILL]]
// CHECK-NEXT: tile.print "x"
func.func @from_a_loop(%n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel [%bx] in [%n] {
    tile.pipeline %k = %c0 to %n {
      %done = arith.cmpi eq, %bx, %k : i32
      scf.if %done {
        tile.exit
      }
      tile.print "x"
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @some_threads
// CHECK: tile.exit
func.func @some_threads(%n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel [%bx] in [%n] {
    tile.pipeline %k = %c0 to %n {
      tile.print "x"
    } {stages = 2}
    %t = tile.thread_id
    %first = arith.cmpi eq, %t, %c0 : i32
    scf.if %first {
      tile.exit
    }
  } {threads = 128}
  return
}
