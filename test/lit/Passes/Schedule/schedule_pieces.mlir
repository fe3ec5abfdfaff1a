// RUN: tile-opt %s --tile-schedule-pieces --target=sm_80 | FileCheck %s

// CHECK-LABEL: @as_many_pieces_as_fit
// CHECK: tile.kernel [%{{.*}}] in [%c90_i32]
// CHECK-NEXT: tile.scheduler <stream_k> in [%c30_i32] steps %c99_i32 pieces %c3_i32 handover %c2_i32
// CHECK-NEXT: ^bb0(%[[X:.*]]: i32, %[[FIRST:.*]]: i32, %[[STOP:.*]]: i32):
// CHECK-NEXT: tile.print "%d %d %d"(%[[X]], %[[FIRST]], %[[STOP]] :
// CHECK-NOT: persistent
func.func @as_many_pieces_as_fit() {
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  %c99 = arith.constant 99 : i32
  %tiles = arith.constant 30 : i32
  tile.kernel [%bx] in [%tiles] {
    %first, %stop = tile.piece steps %c99 pieces %c8 handover %c2 blocks 100
    tile.print "%d %d %d"(%bx, %first, %stop : i32, i32, i32)
  } {threads = 128}
  return
}

// CHECK-LABEL: @no_room_for_two
// CHECK-NOT: tile.scheduler
// CHECK: tile.print "%d %d %d"(%{{.*}}, %c0_i32, %c99_i32 :
func.func @no_room_for_two() {
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  %c99 = arith.constant 99 : i32
  %tiles = arith.constant 51 : i32
  tile.kernel [%bx] in [%tiles] {
    %first, %stop = tile.piece steps %c99 pieces %c8 handover %c2 blocks 100
    tile.print "%d %d %d"(%bx, %first, %stop : i32, i32, i32)
  } {threads = 128}
  return
}
