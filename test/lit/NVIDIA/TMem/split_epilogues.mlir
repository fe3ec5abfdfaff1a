// RUN: tile-opt %s --target=sm_100a --tile-split-epilogues | FileCheck %s

!home = memref<128x256xf32, #tile.scope<tmem>>
!sums = memref<128x256xf32, #tile.scope<fragment>>
!result = memref<128x256xf32, #tile.scope<shared>>

// CHECK-LABEL: @four_pieces
// CHECK: %[[PIECE:.*]] = tile.alloc "c" {layout = {{.*}}} : memref<128x64xf32, #tile.scope<fragment>>
// CHECK: scf.for %[[NUMBER:.*]] = %c0_i32{{.*}} to %c4_i32
// CHECK: %[[START:.*]] = arith.muli %[[NUMBER]], %c64_i32
// CHECK: %[[CELLS:.*]] = tile.slice %{{.*}}[%{{.*}}, %[[START]]]
// CHECK-NEXT: tile.copy %[[CELLS]] to %[[PIECE]]
// CHECK: tile.parallel [%[[I:.*]], %[[J:.*]]] in
// CHECK-NEXT: %[[COLUMN:.*]] = arith.addi %[[J]], %[[START]]
// CHECK-NEXT: tile.load %[[PIECE]][%[[I]], %[[J]]]
// CHECK-NEXT: tile.store %{{.*}}[%[[I]], %[[COLUMN]]]
func.func @four_pieces(%n: i32) {
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  tile.kernel [%block] in [%n] {
    %home = tile.alloc "c" {unpacked} : !home
    %c = tile.alloc "c" : !sums
    %out = tile.alloc "out" : !result
    tile.copy %home to %c : !home to !sums
    tile.parallel [%i, %j] in [%c128, %c256] {
      %x = tile.load %c[%i, %j] : !sums
      tile.store %x, %out[%i, %j] : !result
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @an_element_that_needs_another
// CHECK-NOT: scf.for
// CHECK: a loop uses other elements of `c` than its own
func.func @an_element_that_needs_another(%n: i32) {
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  tile.kernel [%block] in [%n] {
    %home = tile.alloc "c" {unpacked} : !home
    %c = tile.alloc "c" : !sums
    %out = tile.alloc "out" : !result
    tile.copy %home to %c : !home to !sums
    tile.parallel [%i, %j] in [%c128, %c256] {
      %x = tile.load %c[%i, %c128] : !sums
      tile.store %x, %out[%i, %j] : !result
    }
  } {threads = 128}
  return
}
