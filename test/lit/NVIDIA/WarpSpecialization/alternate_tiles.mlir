// RUN: tile-opt %s --tile-select-gemms --tile-specialize-warps --tile-persist --tile-alternate-tiles > %t
// RUN: FileCheck %s < %t
// RUN: tile-opt %t --tile-overlap-gemms --tile-pass-turns-early | FileCheck %s --check-prefix=EARLY
// RUN: tile-opt %t --tile-deepen-dense-rings | FileCheck %s --check-prefix=DEEP

!tensor = memref<128x64xf16, #tile.scope<global>>
!shared = memref<128x64xf16, #tile.scope<shared>>
!sums = memref<128x128xf32, #tile.scope<fragment>>

// CHECK: %[[RING:.*]] = tile.channel stages 3
// CHECK: tile.partition first 256 threads 1 role <producer>
// CHECK: tile.partition first 0 threads 128 replicas 2 barrier 1 role <consumer>
// The second replica lets the first begin.
// CHECK: %[[REPLICA:.*]] = tile.replica_id
// CHECK: scf.if
// CHECK-NEXT: tile.pass_turn barrier 3 (%[[RING]])
// CHECK: tile.scheduler
// CHECK: %[[IS_OWN:.*]] = arith.cmpi eq, %{{.*}}, %[[REPLICA]]
// CHECK-NEXT: scf.if %[[IS_OWN]]
// CHECK: tile.take_turn barrier 3 (%[[RING]])
// CHECK-NEXT: tile.pipeline
// CHECK: tile.gemm {{.*}} warps = array<i64: 4, 1>
// CHECK: } {stages = 3
// CHECK-NEXT: tile.pass_turn barrier 3 (%[[RING]])
// CHECK: threads = 128

// EARLY: tile.await <gemm> pending 1
// EARLY: tile.pass_turn
// EARLY-NEXT: tile.await <gemm> pending 0

// DEEP: tile.alloc "a" {{.*}}stages = 8
// DEEP: tile.channel stages 8
func.func @halved(%pointer: !tile.ptr {tile.multiple = 16}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pointer : !tile.ptr sizes [%c128, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%x] in [%n] {
    %a = tile.alloc "a" : !shared
    %c = tile.alloc "c" : !sums
    tile.pipeline %k = %c0 to %c16 {
      tile.copy %A to %a : !tensor to !shared
      tile.gemm %a, %a into %c {transpose_b} : !shared, !shared, !sums
    } {stages = 3}
  } {threads = 256}
  return
}
