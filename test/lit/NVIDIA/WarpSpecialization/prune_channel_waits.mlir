// RUN: tile-opt %s --tile-prune-channel-waits | FileCheck %s --implicit-check-not=skip_warp_barrier --implicit-check-not=skip_empty_wait

!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

// CHECK-LABEL: @channels
// CHECK: tile.acquire {{.*}} {skip_empty_wait}
// CHECK: consumer
// CHECK: tile.await
// CHECK-NEXT: tile.release {{.*}} {skip_warp_barrier}
// The second slot's gemm may not run, so lanes may still be waiting for it.
// CHECK: tile.release
// CHECK: tile.fence
// CHECK-NEXT: tile.release
// CHECK-NEXT: tile.release {{.*}} {skip_warp_barrier}
func.func @channels(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel [%x] in [%c1] {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    %s = tile.alloc "s" : !shared
    %first = tile.channel stages 1
    %second = tile.channel stages 1
    %third = tile.channel stages 1
    %fourth = tile.channel stages 1
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        %once = tile.acquire %first bytes 8192
        scf.for %k = %c0 to %n step %c1 : i32 {
          %again = tile.acquire %second bytes 8192
        }
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %c = tile.alloc "c" : !fragment
        %0 = tile.receive %first
        tile.gemm %a, %a into %c {async} : !shared, !shared, !fragment
        tile.await <gemm> pending 0
        tile.release %first(%a : !shared)
        %1 = tile.receive %second
        scf.for %k = %c0 to %n step %c1 : i32 {
          tile.gemm %b, %b into %c {async} : !shared, !shared, !fragment
          tile.await <gemm> pending 0
        }
        tile.release %second(%b : !shared)
        tile.copy %s to %c : !shared to !fragment
        tile.fence
        tile.release %third(%s : !shared)
        tile.fence
        tile.release %fourth(%s : !shared)
      }
    }
  } {threads = 128}
  return
}
