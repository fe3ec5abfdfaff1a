// RUN: tile-opt %s --tile-apply-assumptions | FileCheck %s --implicit-check-not="tile.assume "

!tensor = memref<64xi32, #tile.scope<global>>

// CHECK-LABEL: @assumptions
// CHECK: tile.assert %{{.*}}, "argument"
// CHECK-NEXT: tile.kernel
// CHECK-NOT: "block"
// CHECK: %[[ROW:.*]] = tile.load
// CHECK: %[[KNOWN:.*]] = tile.assumed %[[ROW]] below %arg1 : i32 if %{{.*}}, "loaded" {{.*}}multiple = 8
// CHECK: tile.store %[[KNOWN]], %{{.*}}[%[[KNOWN]]]
// After the store, the element may be another.
// CHECK-NEXT: %[[NEW:.*]] = tile.load
// CHECK-NEXT: tile.store %[[NEW]]
func.func @assumptions(%ptr: !tile.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%c64] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c8] {
    %is_small = arith.cmpi slt, %n, %c64 : i32
    tile.assume %is_small, "argument"
    %is_first = arith.cmpi slt, %bx, %c1 : i32
    tile.assume %is_first, "block"
    %row = tile.load %X[%bx] : !tensor
    %rest = arith.remsi %row, %c8 : i32
    %is_aligned = arith.cmpi eq, %rest, %c0 : i32
    %is_inside = arith.cmpi slt, %row, %n : i32
    %both = arith.andi %is_aligned, %is_inside : i1
    tile.assume %both, "loaded"
    %again = tile.load %X[%bx] : !tensor
    tile.store %row, %X[%again] : !tensor
    %new = tile.load %X[%bx] : !tensor
    tile.store %new, %X[%c0] : !tensor
  } {threads = 1}
  return
}
