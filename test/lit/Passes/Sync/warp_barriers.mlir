// RUN: tile-opt %s --tile-insert-barriers | FileCheck %s --implicit-check-not=tile.barrier

!s = memref<128xi32, #tile.scope<shared>>

// CHECK: tile.store
// CHECK-NEXT: tile.barrier {warp}
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.barrier{{$}}
// CHECK-NEXT: tile.load
func.func @near_and_far(%blocks: i32) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c127 = arith.constant 127 : i32
  tile.kernel [%bx] in [%blocks] {
    %s = tile.alloc "s" {offset = 0} : !s
    %t = tile.thread_id
    %warp = arith.floordivsi %t, %c32 : i32
    %first = arith.muli %warp, %c32 : i32
    %second = arith.addi %first, %c1 : i32
    %opposite = arith.subi %c127, %t : i32
    tile.store %t, %s[%t] : !s
    %a = tile.load %s[%first] : !s
    %b = tile.load %s[%second] : !s
    %c = tile.load %s[%opposite] : !s
  } {threads = 128}
  return
}

// Whichever stages the two accesses name, a thread touches only its own column.
// CHECK-LABEL: @stages
func.func @stages(%blocks: i32, %steps: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%blocks] {
    %s = tile.alloc "s" {offset = 0} : memref<2x128xi32, #tile.scope<shared>>
    %t = tile.thread_id
    scf.for %step = %c0 to %steps step %c1 : i32 {
      %stage = arith.andi %step, %c1 : i32
      %x = tile.load %s[%c0, %t] : memref<2x128xi32, #tile.scope<shared>>
      tile.store %x, %s[%stage, %t] : memref<2x128xi32, #tile.scope<shared>>
    }
  } {threads = 128}
  return
}
