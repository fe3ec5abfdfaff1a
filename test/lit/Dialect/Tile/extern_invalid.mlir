// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @unknown_kind(%n: i32) {
  // expected-error @+1 {{has no kind of parameter "array int32"}}
  tile.call_extern "f" ["array int32"](%n) {block_shape = array<i64: 32, 1, 1>} : (i32) -> ()
  return
}

// -----

func.func @result_of_no_dtype() {
  // expected-error @+1 {{needs `returns` if and only if it has results}}
  %x = tile.call_extern "f" []() {block_shape = array<i64: 32, 1, 1>} : () -> i32
  return
}

// -----

func.func @missing_index(%n: i32, %s: memref<8x8xi32, #tile.scope<shared>>) {
  // expected-error @+1 {{needs 2 indices after input 0}}
  tile.inlined_call "f"(%s, %n) {reads = array<i64>, writes = array<i64>}
      : (memref<8x8xi32, #tile.scope<shared>>, i32) -> ()
  return
}

// -----

func.func @writes_a_scalar(%n: i32) {
  // expected-error @+1 {{accesses input 0, which is no buffer}}
  tile.inlined_call "f"(%n) {reads = array<i64>, writes = array<i64: 0>} : (i32) -> ()
  return
}
