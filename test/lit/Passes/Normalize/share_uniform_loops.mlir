// RUN: tile-opt %s --tile-share-uniform-loops | FileCheck %s

!s = memref<256xi32, #tile.scope<shared>>

// CHECK: tile.parallel [%[[J:.*]]] in
// CHECK-NEXT: tile.store %[[J]], %{{.*}}[%[[J]]]
// The others store a thread's own number, store to one element, and come before a signal.
// CHECK-COUNT-3: scf.for
// CHECK-NOT: tile.parallel
func.func @loops(%blocks: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  tile.kernel [%bx] in [%blocks] {
    %s = tile.alloc "s" : !s
    %t = tile.thread_id
    scf.for %j = %c0 to %c256 step %c1 : i32 {
      tile.store %j, %s[%j] : !s
    }
    tile.barrier
    scf.for %j = %c0 to %c256 step %c1 : i32 {
      tile.store %t, %s[%j] : !s
    }
    scf.for %j = %c0 to %c256 step %c1 : i32 {
      tile.store %j, %s[%c0] : !s
    }
    scf.for %j = %c0 to %c256 step %c1 : i32 {
      tile.store %j, %s[%j] : !s
    }
    tile.barrier {id = 1, count = 64}
  } {threads = 128}
  return
}
