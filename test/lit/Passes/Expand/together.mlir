// RUN: tile-opt %s --tile-expand --tile-clean-up \
// RUN:   | FileCheck %s --implicit-check-not=.load --implicit-check-not=.store

!tensor = memref<512xf32, #tile.scope<global>>
#runs = #tile.distributed<padded = [512], threads = [128:4], registers = [4:1]>
#pairs = #tile.distributed<padded = [256], threads = [128:2], registers = [2:1]>

// CHECK-LABEL: llvm.func @masked_store_is_a_vector_unless_it_is_cut_kernel
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: scf.if
// CHECK-COUNT-4: memref.store
// CHECK: } else {
// CHECK: vector.store {{.*}} vector<4xf32>
func.func @masked_store_is_a_vector_unless_it_is_cut(%a: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a : !tile.ptr sizes [%c512] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c512] {
      %x = tile.load %A[%i] : !tensor
      %is_negative = arith.cmpf olt, %x, %zero : f32
      scf.if %is_negative {
        tile.store %zero, %A[%i] : !tensor
      }
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @neighbours_join_kernel
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: vector.store {{.*}} vector<4xf32>
func.func @neighbours_join(%a: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a : !tile.ptr sizes [%c512] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c256] {
      %even = arith.addi %i, %i : i32
      %odd = arith.addi %even, %c1 : i32
      %x = tile.load %A[%even] : !tensor
      %y = tile.load %A[%odd] : !tensor
      tile.store %y, %A[%even] : !tensor
      tile.store %x, %A[%odd] : !tensor
    } {layout = #pairs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @next_step_is_prefetched_across_a_barrier_kernel
// CHECK: scf.for
// A loop of one or two steps runs as written.
// CHECK: memref.load
// CHECK: llvm.atomicrmw
// CHECK: } else {
// CHECK: scf.for
// CHECK-COUNT-8: memref.load
// CHECK: nvvm.prefetch
// CHECK: llvm.atomicrmw
func.func @next_step_is_prefetched_across_a_barrier(%n: i32, %a: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a : !tile.ptr sizes [%c512] strides [%c1] : !tensor
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : memref<1xf32, #tile.scope<shared>>
    scf.for %k = %c0 to %n step %c1 : i32 {
      %at = arith.muli %k, %c32 : i32
      %x = tile.load %A[%at] : !tensor
      %old = tile.atomic <add> %x, %s[%c0] : memref<1xf32, #tile.scope<shared>>
      tile.barrier
    }
  } {threads = 128}
  return
}
