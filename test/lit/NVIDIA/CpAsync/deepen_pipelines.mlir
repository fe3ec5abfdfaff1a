// RUN: tile-opt %s --tile-deepen-pipelines --target=sm_90a | FileCheck %s

!tensor = memref<64x64xf16, #tile.scope<global>>
!a = memref<64x64xf16, #tile.scope<shared>>

// CHECK-LABEL: @registers_limit_the_blocks
// CHECK: {stages = 4
func.func @registers_limit_the_blocks(%pointer: !tile.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pointer : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : memref<64x256xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : memref<64x256xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %c64 {
      tile.parallel [%i, %j] in [%c64, %c64] {
        %x = tile.load %A[%i, %j] : !tensor
        tile.store %x, %a[%i, %j] : !a
      }
      tile.gemm %a, %b into %c
          : !a, memref<64x256xf16, #tile.scope<shared>>, memref<64x256xf32, #tile.scope<fragment>>
    } {stages = 2}
  } {threads = 128}
  return
}

// CHECK-LABEL: @shared_memory_limits_the_blocks
// CHECK: {stages = 2
func.func @shared_memory_limits_the_blocks(%pointer: !tile.ptr, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pointer : !tile.ptr sizes [%c64, %c64] strides [%c64, %c1] : !tensor
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : memref<64x16xf16, #tile.scope<shared>>
    %c = tile.alloc "c" : memref<64x16xf32, #tile.scope<fragment>>
    tile.pipeline %k = %c0 to %c64 {
      tile.parallel [%i, %j] in [%c64, %c64] {
        %x = tile.load %A[%i, %j] : !tensor
        tile.store %x, %a[%i, %j] : !a
      }
      tile.gemm %a, %b into %c
          : !a, memref<64x16xf16, #tile.scope<shared>>, memref<64x16xf32, #tile.scope<fragment>>
    } {stages = 2}
  } {threads = 128}
  return
}
