// RUN: tile-opt %s --tile-drop-calls --target=gfx942 | FileCheck %s

// CHECK-NOT: tile.call_extern
// CHECK: arith.addi
func.func @has_a_meaning(%n: i32) {
  tile.kernel [%block] in [%n] {
    %is_ptx = tile.has_isa "ptx"
    %twice = scf.if %is_ptx -> i32 {
      %x = tile.call_extern "twice" ["value int32"](%n)
          {returns = "int32", block_shape = array<i64: 64, 1, 1>} : (i32) -> i32
      scf.yield %x : i32
    } else {
      %x = arith.addi %n, %n : i32
      scf.yield %x : i32
    }
  } {threads = 64}
  return
}
