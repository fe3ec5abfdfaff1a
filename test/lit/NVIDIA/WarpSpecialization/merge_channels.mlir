// RUN: tile-opt %s --tile-merge-channels | FileCheck %s

!large = memref<64x64xf16, #tile.scope<shared>>
!small = memref<64xf32, #tile.scope<shared>>
!sums = memref<64x64xf32, #tile.scope<fragment>>

// The third channel's slot is in use for longer than the large one's, so it stays.
// CHECK: %[[LARGE:.*]] = tile.channel
// CHECK-NEXT: %[[LATE:.*]] = tile.channel
// CHECK-NEXT: tile.warp_specialize
// CHECK: tile.acquire %[[LARGE]] bytes 8448
// CHECK-NEXT: tile.acquire %[[LATE]] bytes 256
// CHECK: tile.receive %[[LARGE]]
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.release %[[LARGE]](%{{.*}}, %{{.*}} :
// CHECK-NEXT: tile.receive %[[LATE]]
func.func @scales(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%x] in [%c1] {
    %a = tile.alloc "a" : !large
    %s = tile.alloc "s" : !small
    %t = tile.alloc "t" : !small
    %small = tile.channel stages 2
    %large = tile.channel stages 2
    %late = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        scf.for %k = %c1 to %n step %c1 : i32 {
          %0 = tile.acquire %small bytes 256
          %1 = tile.acquire %large bytes 8192
          %2 = tile.acquire %late bytes 256
        }
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %c = tile.alloc "c" : !sums
        scf.for %k = %c1 to %n step %c1 : i32 {
          %0 = tile.receive %small
          tile.release %small(%s : !small)
          %1 = tile.receive %large
          tile.gemm %a, %a into %c {async} : !large, !large, !sums
          tile.release %large(%a : !large)
          %2 = tile.receive %late
          tile.release %late(%t : !small)
        }
      }
    }
  } {threads = 128}
  return
}
