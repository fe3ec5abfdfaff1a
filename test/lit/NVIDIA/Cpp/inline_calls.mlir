// RUN: tile-opt %s --tile-inline-calls | FileCheck %s

!global = memref<64xi32, #tile.scope<global>>
!shared = memref<64xi32, #tile.scope<shared>>
!local = memref<4xi32, #tile.scope<local>>

// CHECK-NOT: tile.sources
module attributes {tile.sources = [
    "void move(int *to, int *from) { to[threadIdx.x] = *from; }",
    "void second(int *x) { x[2] = x[1] + 1; }",
    "int lane(int x) { return __shfl_sync(~0u, x, 0); }",
    "void meet() { asm volatile(\"bar.sync 15, 128;\"); }",
    "void poke(int *x, long address) { *(int *)address = *x; }"]} {

// CHECK-LABEL: @effects
func.func @effects(%n: i32, %address: i64, %g: !global) {
  %c0 = arith.constant 0 : i32
  tile.kernel [%block] in [%n] {
    %s = tile.alloc "s" : !shared
    %l = tile.alloc "l" : !local

    // CHECK: tile.thread_id
    // CHECK: tile.inlined_call "move"({{.*}}) {reads = array<i64: 2>, text = {{.*}}, writes = array<i64: 0>}
    tile.call_extern "move" ["pointer int32", "pointer int32"](%s, %c0, %g, %c0)
        {block_shape = array<i64: 256, 1, 1>} : (!shared, i32, !global, i32) -> ()

    // Only the registers that the function touches are moved.
    // CHECK: %[[X:.*]] = tile.load %{{.*}}[%c1_i32
    // CHECK-NEXT: %[[Y:.*]] = tile.inlined_call "second"(%[[X]]) {reads = array<i64>, text = {{.*}}, writes = array<i64>}
    // CHECK: tile.store %[[Y]], %{{.*}}[%c2_i32
    // CHECK-NOT: tile.store
    tile.call_extern "second" ["pointer int32"](%l, %c0) {block_shape = array<i64: 256, 1, 1>} : (!local, i32) -> ()

    // CHECK: tile.inlined_call "lane"(%arg0) {ordered, reads
    %first = tile.call_extern "lane" ["value int32"](%n)
        {returns = "int32", block_shape = array<i64: 256, 1, 1>} : (i32) -> i32
    tile.store %first, %s[%c0] : !shared

    // An address of unknown origin may be in any buffer.
    // CHECK: tile.inlined_call "poke"({{.*}}) {fence, reads = array<i64: 0>, text = {{.*}}, writes = array<i64: 0>}
    tile.call_extern "poke" ["pointer int32", "value int64"](%s, %c0, %address)
        {block_shape = array<i64: 256, 1, 1>} : (!shared, i32, i64) -> ()

    // CHECK: tile.partition first 0 threads 128 barrier 14
    // CHECK-NEXT: tile.inlined_call "meet"() {fence, reads = array<i64>, signals,
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 {
        tile.call_extern "meet" []() {block_shape = array<i64: 256, 1, 1>} : () -> ()
      }
    }
  } {threads = 256}
  return
}
}
