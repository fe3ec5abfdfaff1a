// RUN: tile-opt %s --tile-merge-stores | FileCheck %s

!shared = memref<128xf32, #tile.scope<shared>>

// CHECK-LABEL: func.func @both_arms_store_one_element
// CHECK: %[[VALUE:.*]] = scf.if %{{.*}} -> (f32)
// CHECK-NOT: tile.store
// CHECK: scf.yield %arg1
// CHECK-NOT: tile.store
// CHECK: scf.yield %arg2
// CHECK: %[[AT:.*]] = arith.addi
// CHECK-NEXT: tile.store %[[VALUE]], %{{.*}}[%[[AT]]]
func.func @both_arms_store_one_element(%c: i1, %a: f32, %b: f32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !shared
    tile.parallel [%i] in [%c64] {
      scf.if %c {
        %at = arith.addi %i, %c64 : i32
        tile.store %a, %s[%at] : !shared
      } else {
        %at = arith.addi %i, %c64 : i32
        tile.store %b, %s[%at] : !shared
      }
    }
  } {threads = 64}
  return
}

// CHECK-LABEL: func.func @elements_differ_or_are_read_again
// CHECK-NOT: scf.yield %
func.func @elements_differ_or_are_read_again(%c: i1, %a: f32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel [%block] in [%c1] {
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : !shared
    tile.parallel [%i] in [%c64] {
      scf.if %c {
        tile.store %a, %s[%i] : !shared
        %x = tile.load %s[%i] : !shared
        tile.store %x, %t[%i] : !shared
      } else {
        %at = arith.addi %i, %c64 : i32
        tile.store %a, %s[%i] : !shared
        tile.store %a, %t[%at] : !shared
      }
    }
  } {threads = 64}
  return
}
