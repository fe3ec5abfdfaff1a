// RUN: tile-opt %s --tile-find-unset-reads | FileCheck %s

!f = memref<16x16xf32, #tile.scope<fragment>>
!s = memref<16x16xf16, #tile.scope<shared>>

// CHECK: tile.alloc "summed" {tile.unset}
// CHECK: tile.alloc "filled" :
// CHECK: tile.alloc "accumulator" {tile.unset}
// CHECK: tile.alloc "operand" :
func.func @reads() {
  %c1 = arith.constant 1 : i32
  %one = arith.constant 1.0 : f32
  tile.kernel [%bx] in [%c1] {
    %summed = tile.alloc "summed" : !f
    %filled = tile.alloc "filled" : !f
    %c = tile.alloc "accumulator" : !f
    %a = tile.alloc "operand" : !s
    tile.fill %one, %filled : !f
    %x = tile.load %filled[%c1, %c1] : !f
    %old = tile.load %summed[%c1, %c1] : !f
    %new = arith.addf %old, %x : f32
    tile.store %new, %summed[%c1, %c1] : !f
    tile.gemm %a, %a into %c : !s, !s, !f
  } {threads = 32}
  return
}
