// RUN: tile-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @roles_may_lie_past_the_kernel
// CHECK: tile.warp_specialize {
// CHECK-NEXT: tile.partition first 256 threads 128 barrier 15 role <producer> {
// CHECK: tile.partition first 0 threads 128 replicas 2 barrier 1 role <consumer> {
// CHECK-NEXT: tile.replica_id
// CHECK-NEXT: tile.take_turn barrier 3 (%[[RING:.*]])
// CHECK-NEXT: tile.pass_turn barrier 3 (%[[RING]])
func.func @roles_may_lie_past_the_kernel(%n: i32) {
  tile.kernel [%block] in [%n] {
    %ring = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 256 threads 128 barrier 15 role <producer> {}
      tile.partition first 0 threads 128 replicas 2 barrier 1 role <consumer> {
        %replica = tile.replica_id
        tile.take_turn barrier 3 (%ring)
        tile.pass_turn barrier 3 (%ring)
      }
    }
  } {threads = 128}
  return
}

// -----

func.func @groups_may_not(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.warp_specialize {
      // expected-error @below {{has threads that the kernel around it lacks}}
      tile.partition first 32 threads 64 barrier 15 {}
    }
  } {threads = 64}
  return
}

// -----

func.func @past_any_block(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.warp_specialize {
      // expected-error @below {{has threads past the 1024 that a block can have}}
      tile.partition first 0 threads 512 replicas 3 barrier 1 role <consumer> {}
    }
  } {threads = 128}
  return
}

// -----

func.func @overlapping(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.warp_specialize {
      tile.partition first 0 threads 128 replicas 2 barrier 1 role <consumer> {}
      // expected-error @below {{shares threads with another}}
      tile.partition first 128 threads 1 role <producer> {}
    }
  } {threads = 128}
  return
}

// -----

func.func @mixed(%n: i32) {
  tile.kernel [%block] in [%n] {
    // expected-error @below {{needs a role on all its partitions, or on none}}
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 1 {}
      tile.partition first 128 threads 1 role <producer> {}
    }
  } {threads = 128}
  return
}

// -----

func.func @stray_statement(%n: i32) {
  tile.kernel [%block] in [%n] {
    // expected-error @below {{may hold only partitions, not tile.barrier}}
    tile.warp_specialize {
      tile.barrier
    }
  } {threads = 128}
  return
}

// -----

func.func @replicated_group(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.warp_specialize {
      // expected-error @below {{can have replicas only as a consumer}}
      tile.partition first 0 threads 64 replicas 2 barrier 1 {}
    }
  } {threads = 128}
  return
}

// -----

func.func @too_few_barriers(%n: i32) {
  tile.kernel [%block] in [%n] {
    tile.warp_specialize {
      // expected-error @below {{needs a hardware barrier for each replica}}
      tile.partition first 0 threads 128 replicas 2 barrier 15 role <consumer> {}
    }
  } {threads = 128}
  return
}
