// RUN: tile-opt %s | tile-opt | FileCheck %s

!shared = memref<128x64xf16, #tile.scope<shared>>
!left = memref<128x64xf16, #tile.scope<tmem>>
!sums = memref<128x128xf32, #tile.scope<tmem>>

// CHECK-LABEL: @roles
// CHECK: tile.alloc "c" {offset = 32 : i64, stages = 2 : i64, unpacked} : memref<128x128xf32, #tile.scope<tmem>>
// CHECK: role <mma> {
// CHECK-NEXT: %[[FREE:.*]] = tile.acquire %[[RING:[0-9]+]]{{$}}
// CHECK: tile.send %[[RING]][%[[FREE]]]
// CHECK-NEXT: tile.await <tmem> pending 0
// CHECK: tmem_columns = 512
func.func @roles(%n: i32) {
  tile.kernel [%block] in [%n] {
    %b = tile.alloc "b" : !shared
    %c = tile.alloc "c" {offset = 32, stages = 2, unpacked} : !sums
    %ring = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %full = tile.receive %ring
        tile.release %ring(%c : !sums)
      }
      tile.partition first 160 threads 1 role <mma> {
        %free = tile.acquire %ring
        %slot = tile.slot %c[%free] : !sums
        tile.gemm %b, %b into %slot {transpose_b} : !shared, !shared, !sums
        tile.send %ring[%free]
        tile.await <tmem> pending 0
      }
    }
  } {threads = 128, tmem_columns = 512, tmem_offset = 1024}
  return
}

// CHECK-LABEL: @pair
// CHECK: #tile.swizzled<bytes = 128, chunk = 32>
// CHECK: tile.gemm {{.*}} {manual, pair, transpose_b}
// CHECK-NEXT: tile.arrive_after_gemms %{{.*}} {pair}
func.func @pair(%n: i32) {
  tile.kernel [%block] in [%n] {
    %wide = tile.alloc "wide" {layout = #tile.swizzled<bytes = 128, chunk = 32>} : !shared
    %a = tile.alloc "a" : !left
    %b = tile.alloc "b" : memref<64x64xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : !sums
    %done = tile.mbarriers "done" counts [1]
    tile.gemm %a, %b into %c {manual, pair, transpose_b} : !left, memref<64x64xf16, #tile.scope<shared>>, !sums
    tile.arrive_after_gemms %done[%n] {pair}
  } {threads = 128, cluster = array<i64: 2, 1, 1>}
  return
}
