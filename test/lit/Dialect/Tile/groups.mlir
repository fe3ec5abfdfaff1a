// RUN: tile-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// A fragment's layout is for the group that uses it, wherever it is allocated.
// CHECK-LABEL: @round_trip
// CHECK: %[[FULL:.*]] = tile.mbarriers "full" counts [32, 1]
// CHECK: tile.partition first 32 threads 32 barrier 15 {
// CHECK-NEXT: tile.set_registers 24
// CHECK-NEXT: tile.wait %[[FULL]][%{{.*}}] parity
// CHECK: tile.arrive %[[FULL]][%{{.*}}] bytes
func.func @round_trip(%n: i32, %x: f32) {
  tile.kernel [%block] in [%n] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [32], threads = [32:1], registers = []>}
        : memref<32xf32, #tile.scope<fragment>>
    %full = tile.mbarriers "full" counts [32, 1]
    tile.warp_specialize {
      tile.partition first 32 threads 32 barrier 15 {
        tile.set_registers 24
        tile.wait %full[%n] parity %n
        tile.fill %x, %f : memref<32xf32, #tile.scope<fragment>>
        tile.arrive %full[%n] bytes %n
      }
    }
  } {threads = 96}
  return
}

// -----

func.func @layout_for_the_block(%n: i32, %x: f32) {
  tile.kernel [%block] in [%n] {
    // expected-error @below {{has a layout for 64 threads in a partition of 32}}
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [64], threads = [64:1], registers = []>}
        : memref<64xf32, #tile.scope<fragment>>
    tile.warp_specialize {
      tile.partition first 0 threads 32 barrier 15 {
        tile.fill %x, %f : memref<64xf32, #tile.scope<fragment>>
      }
    }
  } {threads = 64}
  return
}

// -----

func.func @user_in_a_broken_group(%n: i32, %x: f32) {
  tile.kernel [%block] in [%n] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [32], threads = [32:1], registers = []>}
        : memref<32xf32, #tile.scope<fragment>>
    tile.warp_specialize {
      // expected-error @below {{requires attribute 'threads'}}
      "tile.partition"() <{first = 0, barrier = 15}> ({
        tile.fill %x, %f : memref<32xf32, #tile.scope<fragment>>
        tile.yield
      }) : () -> ()
    }
  } {threads = 64}
  return
}

// -----

!row = memref<32xf32, #tile.scope<fragment>>
func.func @user_that_uses_itself(%n: i32) {
  tile.kernel [%block] in [%n] {
    %f = tile.alloc "f" {layout = #tile.distributed<padded = [32], threads = [32:1], registers = []>} : !row
    // expected-error @below {{requires a single operand}}
    %v = "tile.view"(%f, %v) : (!row, !row) -> !row
  } {threads = 32}
  return
}

// -----

func.func @no_arrivals() {
  // expected-error @below {{needs one or more counts from 1 to 2^20 - 1}}
  %full = tile.mbarriers "full" counts [1, 0]
  return
}
