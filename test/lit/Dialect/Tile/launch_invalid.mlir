// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @window_past_one(%ptr: !tile.ptr, %bytes: i64) {
  // expected-error @below {{needs a hit ratio from 0 to 1}}
  tile.cache_window %ptr : !tile.ptr, %bytes hit_ratio 1.5
  return
}

// -----

func.func @empty_cluster(%n: i32) {
  // expected-error @below {{attribute 'cluster' failed to satisfy constraint}}
  tile.kernel [%x] in [%n] {} {cluster = array<i64: 2, 0, 1>, threads = 32}
  return
}

// -----

func.func @cluster_of_rank_two(%n: i32) {
  // expected-error @below {{attribute 'cluster' failed to satisfy constraint}}
  tile.kernel [%x] in [%n] {} {cluster = array<i64: 2, 1>, threads = 32}
  return
}

// -----

func.func @wide_rank() {
  // expected-error @below {{must be 32-bit signless integer}}
  %0 = "tile.cluster_rank"() : () -> i64
  return
}

// -----

func.func @pdl_sync_with_an_operand(%n: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.pdl_sync"(%n) : (i32) -> ()
  return
}

// -----

func.func @pdl_trigger_with_an_operand(%n: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.pdl_trigger"(%n) : (i32) -> ()
  return
}

// -----

func.func @cluster_arrive_with_an_operand(%n: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.cluster_arrive"(%n) : (i32) -> ()
  return
}

// -----

func.func @cluster_wait_with_an_operand(%n: i32) {
  // expected-error @below {{requires zero operands}}
  "tile.cluster_wait"(%n) : (i32) -> ()
  return
}

// -----

func.func @relaxed_fence() {
  // expected-error @below {{cannot be relaxed}}
  tile.memory_fence <relaxed> "device"
  return
}

// -----

func.func @fence_among_strangers() {
  // expected-error @below {{is among the block, device or system, not "warp"}}
  tile.memory_fence <seq_cst> "warp"
  return
}

// -----

func.func @unknown_isa() {
  // expected-error @below {{knows ptx and amdgcn, not "sass"}}
  %0 = tile.has_isa "sass"
  return
}

// -----

func.func @too_few_constraints(%n: i32) {
  // expected-error @below {{has constraints for 1 results and 0 inputs, but needs 1 and 1}}
  %0 = tile.inline_asm "ptx" "", "=r"(%n) : (i32) -> i32
  return
}

// -----

func.func @pure_with_a_buffer(%s: memref<4xi32, #tile.scope<shared>>) {
  // expected-error @below {{cannot be pure and take a buffer}}
  tile.inline_asm "ptx" "", "r"(%s) {pure} : (memref<4xi32, #tile.scope<shared>>) -> ()
  return
}

// -----

func.func @half_a_schedule(%n: i32) {
  // expected-error @below {{needs a stage and an order for each statement}}
  tile.pipeline %k = %n to %n {} {stages = 0, statement_stages = array<i64: 0>}
  return
}

// -----

func.func @arrival_at_a_number(%n: i32) {
  // expected-error @below {{operand #0 must be An array of barriers}}
  "tile.arrive_in_block"(%n, %n, %n) : (i32, i32, i32) -> ()
  return
}
