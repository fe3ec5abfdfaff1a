// RUN: tile-opt %s --tile-swap-operands | FileCheck %s

!a = memref<48x128xf16, #tile.scope<shared>>
!held = memref<48x128xf16, #tile.scope<fragment>>
!b = memref<128x128xf16, #tile.scope<shared>>
!c = memref<48x128xf32, #tile.scope<fragment>>

// CHECK-LABEL: @few_rows
// CHECK: %[[A:.*]] = tile.alloc "a"
// CHECK: %[[B:.*]] = tile.alloc "b"
// CHECK: tile.gemm %[[B]], %[[A]] into {{.*}} {transpose_a, transpose_b, transpose_c}
// CHECK-NOT: tile.gemm
// CHECK: operands are swapped
func.func @few_rows() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    tile.gemm %a, %b into %c : !a, !b, !c
  } {threads = 128}
  return
}

// B has to be in shared memory, and gets there once for the whole loop.
// CHECK-LABEL: @a_in_registers
// CHECK: tile.copy %{{.*}} to %[[SHARED:.*]] : {{.*}}fragment{{.*}}shared
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.gemm %{{.*}}, %[[SHARED]] into {{.*}} {transpose_b, transpose_c}
func.func @a_in_registers(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !held
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.gemm %a, %b into %c {transpose_b} : !held, !b, !c
    }
  } {threads = 128}
  return
}

// The second gemm has too few columns, so the first keeps its layout too.
// CHECK-LABEL: @all_or_none
// CHECK-NOT: transpose_c
func.func @all_or_none() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %d = tile.alloc "d" : memref<48x48xf32, #tile.scope<fragment>>
    tile.gemm %a, %b into %c : !a, !b, !c
    tile.gemm %a, %a into %d {transpose_b} : !a, !a, memref<48x48xf32, #tile.scope<fragment>>
  } {threads = 128}
  return
}
