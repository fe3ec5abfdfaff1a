// RUN: tile-opt %s --tile-multicast-loads | FileCheck %s
// RUN: tile-opt %s --target=sm_120 --tile-multicast-loads | FileCheck %s --check-prefix=PLAIN

// PLAIN-NOT: multicast =

!tensor = memref<512x64xf16, #tile.scope<global>>
!box = memref<64x64xf16, #tile.scope<global>>
!ring = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @half_each
// CHECK: tile.bulk_load {{.*}}] : memref<64x64xf16
// CHECK: tile.cluster_rank
// CHECK: tile.bulk_load {{.*}} {multicast = array<i64: 0>} : memref<32x64xf16
func.func @half_each(%pointer: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c512 = arith.constant 512 : i32
  %tensor = tile.tensor "A" %pointer : !tile.ptr sizes [%c512, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx, %by] in [%c64, %c64] {
    %a = tile.alloc "a" : !ring
    %b = tile.alloc "b" : !ring
    %loads = tile.channel stages 1
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        %free = tile.acquire %loads bytes 16384
        %own = tile.slice %tensor[%bx, %c0] dims [0, 1] : !tensor to !box
        tile.bulk_load %own to %a on %loads[%free] : !box to !ring
        %common = tile.slice %tensor[%by, %c0] dims [0, 1] : !tensor to !box
        tile.bulk_load %common to %b on %loads[%free] : !box to !ring
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
      }
    }
  } {threads = 128, cluster = array<i64: 2, 1, 1>}
  return
}
