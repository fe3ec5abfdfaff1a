// RUN: tile-opt %s --tile-split-loads --tile-clean-up | FileCheck %s

!tensor = memref<8x64xf32, #tile.scope<global>>
!row = memref<64xf32, #tile.scope<shared>>

// CHECK-LABEL: @two_buffers
// CHECK: %[[A:.*]] = tile.alloc "a"
// CHECK: %[[B:.*]] = tile.alloc "b"
// CHECK: tile.parallel
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.store %{{.*}}, %[[A]]
// CHECK-NEXT: }
// CHECK-NEXT: tile.parallel
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.store %{{.*}}, %[[B]]
// CHECK-NEXT: }
// The last loop computes, so it stays whole.
// CHECK-NEXT: tile.parallel
// CHECK-NOT: tile.parallel
func.func @two_buffers(%ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %X = tile.tensor "X" %ptr : !tile.ptr sizes [%c8, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%bx] in [%c8] {
    %a = tile.alloc "a" : !row
    %b = tile.alloc "b" : !row
    tile.pipeline %k = %c0 to %c8 {
      tile.parallel [%i] in [%c64] {
        %x = tile.load %X[%k, %i] : !tensor
        tile.store %x, %a[%i] : !row
        %y = tile.load %X[%bx, %i] : !tensor
        tile.store %y, %b[%i] : !row
      }
      tile.parallel [%i] in [%c64] {
        %x = tile.load %X[%k, %i] : !tensor
        tile.store %x, %a[%i] : !row
        %y = tile.load %X[%bx, %i] : !tensor
        %z = arith.negf %y : f32
        tile.store %z, %b[%i] : !row
      }
    } {stages = 2}
  } {threads = 64}
  return
}
