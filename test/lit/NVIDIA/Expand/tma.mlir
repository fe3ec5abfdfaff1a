// RUN: tile-opt %s --tile-expand --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=cp.async.bulk.tensor --implicit-check-not=nv.tensor_map

!g_32x128_f16 = memref<32x128xf16, #tile.scope<global>>
!g_512x128_f16 = memref<512x128xf16, #tile.scope<global>>
!s_32x128_f16 = memref<32x128xf16, #tile.scope<shared>>

// Coordinates are innermost first.
// CHECK-LABEL: func.func @one_instruction_for_each_panel
// CHECK: %[[MAP:.*]] = nv.tensor_map %{{.*}} dims [0, 1] box [32, 64] swizzle 128
// CHECK: tile.launch {{.*}} (%[[MAP]] : !llvm.ptr)
// CHECK: llvm.func
// CHECK-SAME: llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant
// CHECK: %[[ROW:.*]] = nvvm.read.ptx.sreg.ctaid.x
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} box[%c0_i32, %[[ROW]]]
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} box[%c64_i32, %[[ROW]]]
func.func @one_instruction_for_each_panel(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c128 = arith.constant 128 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512, %c128] strides [%c128, %c1] : !g_512x128_f16
  tile.kernel [%bx] in [%c16] {
    %s = tile.alloc "s" {layout = #tile.swizzled<bytes = 128>, offset = 0} : !s_32x128_f16
    %channel = tile.channel stages 1 {offset = 8192}
    %window = tile.slice %A[%bx, %c0] dims [0, 1] : !g_512x128_f16 to !g_32x128_f16
    tile.bulk_load %window to %s on %channel[%c0] : !g_32x128_f16 to !s_32x128_f16
  } {threads = 128}
  return
}

// -----

!g_512x8_f32 = memref<512x8xf32, #tile.scope<global>>
!s_512x8_f32 = memref<512x8xf32, #tile.scope<shared>>

// A box has at most 256 rows. Both stores use one descriptor.
// CHECK-LABEL: func.func @first_thread_stores
// CHECK: nv.tensor_map %{{.*}} dims [0, 1] box [256, 8] swizzle 0
// CHECK: llvm.func
// CHECK: %[[THREAD:.*]] = nvvm.read.ptx.sreg.tid.x
// CHECK: %[[FIRST:.*]] = arith.cmpi sle, %[[THREAD]], %c0_i32
// CHECK-NEXT: scf.if %[[FIRST]]
// CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta {{.*}} box[%c0_i32, %c0_i32]
// CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta {{.*}} box[%c0_i32, %c256_i32]
// CHECK-NEXT: nvvm.cp.async.bulk.commit.group
// CHECK-NEXT: }
// CHECK-NEXT: nvvm.cp.async.bulk.wait_group 0 {read}
func.func @first_thread_stores(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512, %c8] strides [%c8, %c1] : !g_512x8_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_512x8_f32
    tile.bulk_store %s to %A : !s_512x8_f32 to !g_512x8_f32
    tile.await <store> pending 0
  } {threads = 128}
  return
}

// -----

!g_512x8_f32 = memref<512x8xf32, #tile.scope<global>>
!g_8x8_f32 = memref<8x8xf32, #tile.scope<global>>
!s_8x8_f32 = memref<8x8xf32, #tile.scope<shared>>

// Truncated, a far row could wrap into the tensor.
// CHECK-LABEL: func.func @wide_coordinate_is_clamped
// CHECK: nv.tensor_map
// CHECK: arith.maxsi {{.*}} : i64
// CHECK-NEXT: %[[CLAMPED:.*]] = arith.minsi
// CHECK-NEXT: %[[ROW:.*]] = arith.trunci %[[CLAMPED]] : i64 to i32
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} box[%c0_i32, %[[ROW]]]
func.func @wide_coordinate_is_clamped(%row: i32, %a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c512, %c8] strides [%c8, %c1] : !g_512x8_f32
  tile.kernel [%bx] in [%c1] {
    %s = tile.alloc "s" {offset = 0} : !s_8x8_f32
    %channel = tile.channel stages 1 {offset = 256}
    %start = arith.muli %row, %c8 : i32
    %window = tile.slice %A[%start, %c0] dims [0, 1] : !g_512x8_f32 to !g_8x8_f32
    tile.bulk_load %window to %s on %channel[%c0] : !g_8x8_f32 to !s_8x8_f32
  } {threads = 128}
  return
}
