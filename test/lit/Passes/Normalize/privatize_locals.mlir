// RUN: tile-opt %s --tile-privatize-locals | FileCheck %s

!array = memref<4xi32, #tile.scope<local>>

// CHECK-LABEL: @scratch
// CHECK: %[[KEPT:.*]] = tile.alloc "kept"
// CHECK: scf.if
// CHECK-NEXT: %[[OWN:.*]] = tile.alloc "scratch"
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.store %{{.*}}, %[[OWN]]
// CHECK: tile.load %[[OWN]]
// The other array is read after the branch, which may not have run.
// CHECK-NEXT: tile.fill %{{.*}}, %[[KEPT]]
func.func @scratch(%condition: i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  tile.kernel [%bx] in [%c1] {
    %scratch = tile.alloc "scratch" : !array
    %kept = tile.alloc "kept" : !array
    tile.fill %c0, %kept : !array
    scf.if %condition {
      scf.for %i = %c0 to %c4 step %c1 : i32 {
        tile.store %i, %scratch[%i] : !array
      }
      %x = tile.load %scratch[%bx] : !array
      tile.fill %x, %kept : !array
    }
    %y = tile.load %kept[%c0] : !array
    tile.print "%d"(%y : i32)
  } {threads = 32}
  return
}
