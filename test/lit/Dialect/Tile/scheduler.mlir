// RUN: tile-opt %s --split-input-file --verify-diagnostics | tile-opt --split-input-file | FileCheck %s

!sums = memref<64x64xf32, #tile.scope<fragment>>
!words = memref<2xi32, #tile.scope<shared>>

// CHECK-LABEL: @policies
func.func @policies(%n: i32, %sums: !sums, %words: !words) {
  // CHECK: tile.scheduler <static> in [%arg0, %arg0] {
  // CHECK: } {mirrored = 1 : i64}
  tile.scheduler <static> in [%n, %n] {
  ^tile(%x: i32, %y: i32):
  } {mirrored = 1}
  // CHECK: tile.scheduler <dynamic> in [%arg0] mailbox %arg2 : memref<2xi32, #tile.scope<shared>> {
  tile.scheduler <dynamic> in [%n] mailbox %words : !words {
  ^tile(%x: i32):
  }
  // CHECK: tile.piece steps %arg0 pieces %arg0 handover %arg0 blocks 132
  %range:2 = tile.piece steps %n pieces %n handover %n blocks 132
  // CHECK: tile.scheduler <stream_k> in [%arg0] steps %arg0 pieces %arg0 handover %arg0 {
  tile.scheduler <stream_k> in [%n] steps %n pieces %n handover %n {
  ^tile(%x: i32, %first: i32, %stop: i32):
    // CHECK: tile.add_pieces %arg1 mailbox %arg2
    %is_whole = tile.add_pieces %sums mailbox %words : !words, !sums
  }
  return
}

// -----

func.func @no_steps(%n: i32) {
  // expected-error @below {{has steps if and only if its policy is stream_k}}
  tile.scheduler <stream_k> in [%n] {
  ^tile(%x: i32, %first: i32, %stop: i32):
  }
  return
}

// -----

func.func @no_mailbox(%n: i32) {
  // expected-error @below {{has a mailbox if and only if its policy is dynamic}}
  tile.scheduler <dynamic> in [%n] {
  ^tile(%x: i32):
  }
  return
}

// -----

func.func @mirrored_past_the_grid(%n: i32) {
  // expected-error @below {{can mirror only a dimension of a static grid}}
  tile.scheduler <static> in [%n] {
  ^tile(%x: i32):
  } {mirrored = 1}
  return
}

// -----

func.func @no_range(%n: i32) {
  // expected-error @below {{needs 3 variables of type i32}}
  tile.scheduler <stream_k> in [%n] steps %n pieces %n handover %n {
  ^tile(%x: i32):
  }
  return
}
