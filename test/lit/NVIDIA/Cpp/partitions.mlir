// RUN: tile-opt %s --tile-select-gemms | FileCheck %s

!a = memref<256x32xf16, #tile.scope<shared>>
!b = memref<32x64xf16, #tile.scope<shared>>
!c = memref<256x64xf32, #tile.scope<fragment>>
!own = memref<1xf32, #tile.scope<local>>

// Each warpgroup has 128 rows together, where it would otherwise have every other 64.
// CHECK: tile.alloc "c" {layout = #tile.distributed<padded = [256, 64], threads = [4:2, 8:64, 4:1024, 2:8192]
func.func @shown_to_cpp(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    tile.gemm %a, %b into %c {policy = #tile.policy<rows>} : !a, !b, !c
    %own = tile.registers %c : !c to !own
    %x = tile.load %own[%n] : !own
    tile.inlined_call "f"(%x) {ordered, reads = array<i64>, writes = array<i64>} : (f32) -> ()
  } {threads = 256}
  return
}
