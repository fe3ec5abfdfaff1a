// RUN: tile-opt %s --tile-select-gemms --tile-infer-layouts --tile-split-products | FileCheck %s

!sums = memref<128x256xf32, #tile.scope<fragment>>
!a = memref<128x64xf16, #tile.scope<shared>>
!b = memref<256x64xf16, #tile.scope<shared>>

// The slot is released only after the last piece's gemm.
// CHECK-LABEL: @halves
// CHECK: %[[PIECE:.*]] = tile.alloc "p" {{.*}} memref<128x128xf32
// CHECK: tile.gemm {{.*}} into %[[PIECE]]
// CHECK-NOT: tile.release
// CHECK: tile.parallel
// CHECK: tile.schedule_barrier
// CHECK: tile.slice {{.*}}[%c128_i32{{.*}}, %c0_i32{{.*}}]
// CHECK: tile.gemm {{.*}} into %[[PIECE]]
// CHECK-NEXT: tile.release
// CHECK: tile.parallel
// CHECK: 128 columns at a time
func.func @halves(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %true = arith.constant true
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %s = tile.alloc "s" : memref<128xf32, #tile.scope<shared>>
    %p = tile.alloc "p" : !sums
    %c = tile.alloc "c" : !sums
    %channel = tile.channel stages 2
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.gemm %a, %b into %p clear %true {transpose_b} : !a, !b, !sums
      tile.release %channel(%b : !b)
      tile.parallel [%i, %j] in [%c128, %c256] {
        %0 = tile.load %p[%i, %j] : !sums
        %1 = tile.load %c[%i, %j] : !sums
        %scale = tile.load %s[%i] : memref<128xf32, #tile.scope<shared>>
        %2 = math.fma %0, %scale, %1 : f32
        tile.store %2, %c[%i, %j] : !sums
      }
    }
  } {threads = 256}
  return
}
