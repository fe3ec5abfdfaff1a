// RUN: tile-opt %s --tile-overlap-loads | FileCheck %s --implicit-check-not=async --implicit-check-not=tile.await

!global = memref<64xf32, #tile.scope<global>>
!shared = memref<64xf32, #tile.scope<shared>>

// Each load is awaited at its own first use, and the groups of a pipeline's prologue count as later ones.
// CHECK-LABEL: @awaited_in_turn
// CHECK: %[[A:.*]] = tile.alloc "a"
// CHECK: %[[B:.*]] = tile.alloc "b"
// CHECK: } {async}
// CHECK-NEXT: tile.commit
// CHECK: } {async}
// CHECK-NEXT: tile.commit
// CHECK-NEXT: tile.commit
// CHECK-NEXT: tile.await <load> pending 2(%[[A]] :
// CHECK-NEXT: tile.load %[[A]]
// CHECK-NEXT: tile.await <load> pending 1(%[[B]] :
// CHECK-NEXT: tile.store %{{.*}}, %[[B]]
func.func @awaited_in_turn(%pointer: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "X" %pointer : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%block] in [%c1] {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    tile.parallel [%i] in [%c64] {
      %value = tile.load %x[%i] : !global
      tile.store %value, %a[%i] : !shared
    }
    tile.parallel [%i] in [%c64] {
      %value = tile.load %x[%i] : !global
      tile.store %value, %b[%i] : !shared
    }
    tile.commit
    %one = tile.load %a[%c1] : !shared
    tile.store %one, %b[%c1] : !shared
  } {threads = 32}
  return
}

// The author's barrier may be what hands the buffer to other threads.
// CHECK-LABEL: @before_a_barrier
// CHECK: } {async}
// CHECK-NEXT: tile.commit
// CHECK-NEXT: tile.await <load> pending 0
// CHECK-NEXT: tile.barrier
func.func @before_a_barrier(%pointer: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "X" %pointer : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%block] in [%c1] {
    %a = tile.alloc "a" : !shared
    tile.parallel [%i] in [%c64] {
      %value = tile.load %x[%i] : !global
      tile.store %value, %a[%i] : !shared
    }
    tile.barrier
  } {threads = 32}
  return
}

// A loop that computes stays as it is. So does a load whose wait would drain a pipeline.
// CHECK-LABEL: @left_alone
func.func @left_alone(%pointer: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %x = tile.tensor "X" %pointer : !tile.ptr sizes [%c64] strides [%c1] : !global
  tile.kernel [%block] in [%c1] {
    %a = tile.alloc "a" : !shared
    tile.parallel [%i] in [%c64] {
      %value = tile.load %x[%i] : !global
      %negated = arith.negf %value : f32
      tile.store %negated, %a[%i] : !shared
    }
    tile.pipeline %k = %c1 to %c64 {
      tile.commit
      tile.parallel [%i] in [%c64] {
        %value = tile.load %x[%i] : !global
        tile.store %value, %a[%i] : !shared
      }
    } {stages = 2}
  } {threads = 32}
  return
}
