// RUN: tile-opt %s --tile-merge-fragments | FileCheck %s

!row = memref<128xf32, #tile.scope<fragment>>

// The first group's threads hold `a` and `c` at once.
// CHECK: %[[A:.*]] = tile.alloc "a"
// CHECK-NEXT: %[[C:.*]] = tile.alloc "c"
// CHECK: tile.fill %{{.*}}, %[[A]]
// CHECK: tile.fill %{{.*}}, %[[A]]
// CHECK: tile.copy %[[A]] to %[[C]]
func.func @disjoint_groups(%n: i32, %x: f32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !row
    %b = tile.alloc "b" : !row
    %c = tile.alloc "c" : !row
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 { tile.fill %x, %a : !row }
      tile.partition first 128 threads 128 barrier 14 { tile.fill %x, %b : !row }
    }
    tile.barrier
    tile.warp_specialize {
      tile.partition first 0 threads 128 barrier 15 { tile.copy %a to %c : !row to !row }
    }
  } {threads = 256}
  return
}
