// RUN: tile-opt %s --target=sm_100a --tile-split-mma-warp | FileCheck %s

!operand = memref<128x128xf16, #tile.scope<shared>>
!home = memref<128x128xf32, #tile.scope<tmem>>
!sums = memref<128x128xf32, #tile.scope<fragment>>

// CHECK-LABEL: @the_consumer_keeps_only_the_epilogue
// CHECK: %[[LOADS:.*]] = tile.channel stages 2
// CHECK-NEXT: %[[HOME:.*]] = tile.alloc "c" {stages = 2 : i64, unpacked}
// CHECK-NEXT: %[[SUMS:.*]] = tile.channel stages 2
// CHECK: role <consumer> {
// CHECK-NOT: %[[LOADS]]
// CHECK: %[[FULL:.*]] = tile.receive %[[SUMS]]
// CHECK-NEXT: %[[SLOT:.*]] = tile.slot %[[HOME]][%[[FULL]]]
// CHECK-NEXT: tile.copy %[[SLOT]]
// CHECK-NEXT: tile.release %[[SUMS]]
// CHECK-NEXT: }
// CHECK-NEXT: role <mma> {
// CHECK-NEXT: tile.receive %[[LOADS]]
// CHECK: %[[FREE:.*]] = tile.acquire %[[SUMS]]
// CHECK-NEXT: %[[SLOT:.*]] = tile.slot %[[HOME]][%[[FREE]]]
// CHECK-NEXT: tile.gemm {{.*}} into %[[SLOT]]
// CHECK-NEXT: tile.send %[[SUMS]][%[[FREE]]]
// CHECK-NEXT: tile.release %[[LOADS]]
func.func @the_consumer_keeps_only_the_epilogue(%n: i32) {
  %true = arith.constant true
  tile.kernel [%block] in [%n] {
    %ring = tile.alloc "a" {stages = 2} : !operand
    %loads = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %home = tile.alloc "c" {unpacked} : !home
        %c = tile.alloc "c" : !sums
        %full = tile.receive %loads
        %a = tile.slot %ring[%full] : !operand
        tile.gemm %a, %a into %home clear %true : !operand, !operand, !home
        tile.release %loads(%ring : !operand)
        tile.copy %home to %c : !home to !sums
      }
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @a_gemm_that_adds_to_the_consumers_values_stays
// CHECK-NOT: issuer {
// CHECK: it adds to what other statements put in `c`
func.func @a_gemm_that_adds_to_the_consumers_values_stays(%n: i32) {
  tile.kernel [%block] in [%n] {
    %ring = tile.alloc "a" {stages = 2} : !operand
    %loads = tile.channel stages 2
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %home = tile.alloc "c" {unpacked} : !home
        %c = tile.alloc "c" : !sums
        tile.copy %c to %home : !sums to !home
        %full = tile.receive %loads
        %a = tile.slot %ring[%full] : !operand
        tile.gemm %a, %a into %home : !operand, !operand, !home
        tile.release %loads(%ring : !operand)
      }
    }
  } {threads = 128}
  return
}
