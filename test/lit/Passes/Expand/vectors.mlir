// RUN: tile-opt %s --tile-expand --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=scf.if --implicit-check-not=.load --implicit-check-not=.store

!g_500_f32 = memref<500xf32, #tile.scope<global>>
!g_502_f32 = memref<502xf32, #tile.scope<global>>
!g_512_f32 = memref<512xf32, #tile.scope<global>>
!g_513_f32 = memref<513xf32, #tile.scope<global>>
!g_65536x65536_f32 = memref<65536x65536xf32, #tile.scope<global>>
!g_8_f32 = memref<8xf32, #tile.scope<global>>
!g_n_f32 = memref<?xf32, #tile.scope<global>>
!s_512_f32 = memref<512xf32, #tile.scope<shared>>
#runs = #tile.distributed<padded = [512], threads = [128:4], registers = [4:1]>

// CHECK-LABEL: llvm.func @aligned_and_in_range_kernel
// CHECK: vector.load {{.*}} {alignment = 16 : i64} : memref<?xf32, 1>, vector<4xf32>
// CHECK: vector.store {{.*}} {alignment = 16 : i64} : memref<512xf32, 3>, vector<4xf32>
func.func @aligned_and_in_range(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512] strides [%c1] : !g_512_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_512_f32
    tile.parallel [%i] in [%c512] {
      %x = tile.load %A[%i] : !g_512_f32
      tile.store %x, %s[%i] : !s_512_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @pointer_is_aligned_to_eight_bytes_kernel
// CHECK-COUNT-2: vector.store {{.*}} {alignment = 8 : i64} {{.*}} vector<2xf32>
func.func @pointer_is_aligned_to_eight_bytes(%a_ptr: !tile.ptr {tile.multiple = 8}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512] strides [%c1] : !g_512_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c512] {
      tile.store %zero, %A[%i] : !g_512_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @run_starts_at_an_odd_element_kernel
// CHECK: memref.store
// CHECK: vector.store {{.*}} vector<2xf32>
// CHECK: memref.store
func.func @run_starts_at_an_odd_element(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %c513 = arith.constant 513 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c513] strides [%c1] : !g_513_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c512] {
      %at = arith.addi %i, %c1 : i32
      tile.store %zero, %A[%at] : !g_513_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @one_guard_for_a_whole_run_kernel
// CHECK: scf.if
// CHECK: vector.store {{.*}} vector<4xf32>
func.func @one_guard_for_a_whole_run(%n: i32 {tile.multiple = 4}, %a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n] strides [%c1] : !g_n_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c512] {
      tile.store %zero, %A[%i] : !g_n_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @tensor_ends_within_a_run_kernel
// CHECK: scf.if
// CHECK: scf.if
// CHECK: vector.store {{.*}} vector<4xf32>
// CHECK: } else {
// CHECK: scf.if
// CHECK: vector.store {{.*}} vector<2xf32>
// CHECK: scf.if
// CHECK: vector.store {{.*}} vector<2xf32>
func.func @tensor_ends_within_a_run(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c502 = arith.constant 502 : i32
  %c512 = arith.constant 512 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c502] strides [%c1] : !g_502_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c512] {
      tile.store %zero, %A[%i] : !g_502_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @out_of_range_reads_the_padding_kernel
// CHECK: %[[ONE:.*]] = arith.constant 1.0{{.*}} : f32
// CHECK-DAG: arith.cmpi sge, %[[AT:.*]], %c0_i32
// CHECK-DAG: arith.cmpi sle, %[[AT]], %c7_i32
// CHECK: scf.if
// CHECK: memref.load
// CHECK: } else {
// CHECK-NEXT: scf.yield %[[ONE]]
func.func @out_of_range_reads_the_padding(%at: i32, %a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8] strides [%c1] {padding = 1.0 : f32} : !g_8_f32
  tile.kernel [%bx] in [%c1] {
    %x = tile.load %A[%at] : !g_8_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @offset_needs_64_bits_kernel
// CHECK: arith.muli {{.*}} : i64
// CHECK: memref.store
func.func @offset_needs_64_bits(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c65536 = arith.constant 65536 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c65536, %c65536] strides [%c65536, %c1] : !g_65536x65536_f32
  tile.kernel [%bx] in [%c65536] {
    tile.store %zero, %A[%bx, %c0] : !g_65536x65536_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @asynchronous_run_reads_nothing_out_of_range_kernel
// CHECK: %[[COUNT:.*]] = arith.select %{{.*}}, %c4, %c0 : index
// CHECK: nvgpu.device_async_copy {{.*}}, 4, %[[COUNT]] {bypassL1}
// CHECK: nvgpu.device_async_create_group
// CHECK: nvgpu.device_async_wait {{.*}} {numGroups = 1
func.func @asynchronous_run_reads_nothing_out_of_range(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c500 = arith.constant 500 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c500] strides [%c1] : !g_500_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_512_f32
    tile.parallel [%i] in [%c512] {
      %x = tile.load %A[%i] : !g_500_f32
      tile.store %x, %s[%i] : !s_512_f32
    } {async, layout = #runs}
    tile.commit
    tile.await <load> pending 1(%s : !s_512_f32)
  } {threads = 128}
  return
}

// -----

!g_8_f32 = memref<8xf32, #tile.scope<global>>

module attributes {tile.options = {bounds_checks = false}} {

// CHECK-LABEL: llvm.func @unchecked_kernel
// CHECK: memref.store
func.func @unchecked(%at: i32, %a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c8] strides [%c1] : !g_8_f32
  tile.kernel [%bx] in [%c1] {
    tile.store %zero, %A[%at] : !g_8_f32
  } {threads = 128}
  return
}

}
