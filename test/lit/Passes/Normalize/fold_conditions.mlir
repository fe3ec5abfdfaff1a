// RUN: tile-opt %s --tile-fold-conditions | FileCheck %s

// CHECK-LABEL: @every_thread_passes
// CHECK: scf.if %true
func.func @every_thread_passes() {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  tile.kernel [%bx] in [%c1] {
    %t = tile.thread_id
    %below = arith.cmpi slt, %t, %c128 : i32
    scf.if %below {
      tile.print "x"
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @last_thread_fails
// CHECK: %[[BELOW:.*]] = arith.cmpi
// CHECK-NEXT: scf.if %[[BELOW]]
func.func @last_thread_fails() {
  %c1 = arith.constant 1 : i32
  %c127 = arith.constant 127 : i32
  tile.kernel [%bx] in [%c1] {
    %t = tile.thread_id
    %below = arith.cmpi slt, %t, %c127 : i32
    scf.if %below {
      tile.print "x"
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_iteration_of_any_block_passes
// CHECK: scf.if %false
func.func @no_iteration_of_any_block_passes() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c10 = arith.constant 10 : i32
  tile.kernel [%bx] in [%c4] {
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      %sum = arith.addi %bx, %k : i32
      %above = arith.cmpi sgt, %sum, %c10 : i32
      scf.if %above {
        tile.print "x"
      }
    }
  } {threads = 128}
  return
}

// Over the integers n + 1 > n, but the sum may wrap.
// CHECK-LABEL: @overflow_decides_nothing
// CHECK: %[[ABOVE:.*]] = arith.cmpi
// CHECK-NEXT: scf.if %[[ABOVE]]
func.func @overflow_decides_nothing(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %next = arith.addi %n, %c1 : i32
    %above = arith.cmpi sgt, %next, %n : i32
    scf.if %above {
      tile.print "x"
    }
  } {threads = 128}
  return
}

// Signed, t - 1 is always below 128. Unsigned, it is not in thread 0.
// CHECK-LABEL: @unsigned_is_not_read_as_signed
// CHECK: %[[BELOW:.*]] = arith.cmpi
// CHECK-NEXT: scf.if %[[BELOW]]
func.func @unsigned_is_not_read_as_signed() {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  tile.kernel [%bx] in [%c1] {
    %t = tile.thread_id
    %previous = arith.subi %t, %c1 : i32
    %below = arith.cmpi ult, %previous, %c128 : i32
    scf.if %below {
      tile.print "x"
    }
  } {threads = 128}
  return
}
