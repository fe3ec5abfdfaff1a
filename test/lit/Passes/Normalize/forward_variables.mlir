// RUN: tile-opt %s --tile-forward-variables | FileCheck %s

!variable = memref<1xi32, #tile.scope<local>>

// CHECK-LABEL: func.func @known_until_a_loop_stores
// CHECK: %[[THREAD:.*]] = tile.thread_id
// CHECK: scf.if
// CHECK-NEXT: tile.print "%d"{{.*}}%[[THREAD]]
// CHECK: scf.for
// CHECK-NEXT: %[[CARRIED:.*]] = tile.load
// CHECK-NEXT: tile.print "%d"{{.*}}%[[CARRIED]]
// CHECK: %[[LAST:.*]] = tile.load
// CHECK-NEXT: tile.print "%d %d"{{.*}}%[[LAST]], %[[LAST]]
func.func @known_until_a_loop_stores(%c: i1, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%block] in [%c1] {
    %v = tile.alloc "v" : !variable
    %thread = tile.thread_id
    tile.store %thread, %v[%c0] : !variable
    scf.if %c {
      %x = tile.load %v[%c0] : !variable
      tile.print "%d" (%x : i32)
    }
    scf.for %k = %c0 to %n step %c1 : i32 {
      %x = tile.load %v[%c0] : !variable
      tile.print "%d" (%x : i32)
      tile.store %k, %v[%c0] : !variable
    }
    %x = tile.load %v[%c0] : !variable
    %y = tile.load %v[%c0] : !variable
    tile.print "%d %d" (%x, %y : i32, i32)
  } {threads = 64}
  return
}

// CHECK-LABEL: func.func @a_product_that_may_overflow_wraps_in_the_variable
// CHECK: %[[WRAPPED:.*]] = tile.load
// CHECK-NEXT: tile.print "%d"{{.*}}%[[WRAPPED]]
func.func @a_product_that_may_overflow_wraps_in_the_variable(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%block] in [%c1] {
    %v = tile.alloc "v" : !variable
    %square = arith.muli %n, %n : i32
    tile.store %square, %v[%c0] : !variable
    %x = tile.load %v[%c0] : !variable
    tile.print "%d" (%x : i32)
  } {threads = 64}
  return
}
