// RUN: tile-opt %s --tile-defer-sums | FileCheck %s --implicit-check-not=partial --implicit-check-not=finish

!tile_f32 = memref<1x32xf32, #tile.scope<fragment>>
!row = memref<1xf32, #tile.scope<fragment>>
#spread = #tile.distributed<padded = [1, 32], threads = [32:1], registers = []>
#copied = #tile.distributed<padded = [1], threads = [32:0], registers = []>

// CHECK-LABEL: @sum_from_zero
// CHECK: scf.for
// CHECK-NEXT: tile.reduce <add> {{.*}} {accumulate, partial}
// CHECK-NEXT: }
// CHECK-NEXT: tile.reduce <add> {{.*}} {finish}
func.func @sum_from_zero(%n: i32) {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #spread} : !tile_f32
    %total = tile.alloc "total" {layout = #copied} : !row
    tile.parallel [%i] in [%c1] {
      tile.store %zero, %total[%i] : !row
    } {layout = #copied}
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.reduce <add> %x to %total dim 1 {accumulate} : !tile_f32 to !row
    }
  } {threads = 32}
  return
}

// Every thread would count the 1.
// CHECK-LABEL: @sum_from_one
func.func @sum_from_one(%n: i32) {
  %c1 = arith.constant 1 : i32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #spread} : !tile_f32
    %total = tile.alloc "total" {layout = #copied} : !row
    tile.parallel [%i] in [%c1] {
      tile.store %one, %total[%i] : !row
    } {layout = #copied}
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.reduce <add> %x to %total dim 1 {accumulate} : !tile_f32 to !row
    }
  } {threads = 32}
  return
}
