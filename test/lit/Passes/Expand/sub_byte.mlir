// RUN: tile-opt %s --tile-expand --target=sm_89 | FileCheck %s --check-prefixes=CHECK,ADA
// RUN: tile-opt %s --tile-expand --target=sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE

!g_1024_i4 = memref<1024xi4, #tile.scope<global>>
!g_128_i4 = memref<128xi4, #tile.scope<global>>
!g_256_f8 = memref<256xf8E4M3FN, #tile.scope<global>>
!g_2_i1 = memref<2xi1, #tile.scope<global>>
!l_2_i32 = memref<2xi32, #tile.scope<local>>
!l_8_i8 = memref<8xi8, #tile.scope<local>>
#runs = #tile.distributed<padded = [1024], threads = [128:8], registers = [8:1]>
#pairs = #tile.distributed<padded = [256], threads = [128:2], registers = [2:1]>

// CHECK-LABEL: llvm.func @whole_bytes_kernel
// CHECK: vector.load {{.*}} memref<?xi8, 1>, vector<4xi8>
// CHECK-NOT: llvm.atomicrmw
// CHECK: vector.store {{.*}} memref<?xi8, 1>, vector<4xi8>
func.func @whole_bytes(%a_ptr: !tile.ptr {tile.multiple = 16}, %b_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c1024] strides [%c1] : !g_1024_i4
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%c1024] strides [%c1] : !g_1024_i4
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c1024] {
      %x = tile.load %A[%i] : !g_1024_i4
      tile.store %x, %B[%i] : !g_1024_i4
    } {layout = #runs}
  } {threads = 128}
  return
}

// The neighbouring thread writes the other half of the byte.
// CHECK-LABEL: llvm.func @half_a_byte_kernel
// CHECK: %[[BYTE:.*]] = memref.load {{.*}} memref<?xi8, 1>
// CHECK: %[[LOW:.*]] = arith.shrui %[[BYTE]]
// CHECK-NEXT: arith.trunci %[[LOW]] : i8 to i4
// CHECK: llvm.atomicrmw _and %[[ADDRESS:[^,]*]],
// CHECK-NEXT: llvm.atomicrmw _or %[[ADDRESS]],
func.func @half_a_byte(%a_ptr: !tile.ptr {tile.multiple = 16}, %b_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_i4
  %B = tile.tensor "B" %b_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_i4
  tile.kernel [%bx] in [%c1] {
    %t = tile.thread_id
    %x = tile.load %A[%t] : !g_128_i4
    tile.store %x, %B[%t] : !g_128_i4
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @bool_takes_a_byte_kernel
// CHECK: %[[BYTE:.*]] = memref.load {{.*}} memref<?xi8, 1>
// CHECK-NEXT: %[[BIT:.*]] = arith.cmpi ne, %[[BYTE]], %c0_i8
// CHECK-NEXT: arith.extui %[[BIT]] : i1 to i8
func.func @bool_takes_a_byte(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c2] strides [%c1] : !g_2_i1
  tile.kernel [%bx] in [%c1] {
    %x = tile.load %A[%c0] : !g_2_i1
    tile.store %x, %A[%c1] : !g_2_i1
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @byte_of_a_register_kernel
// CHECK: %[[WORD:.*]] = memref.load %{{.*}}[%c1] : memref<2xi32>
// CHECK-NEXT: %[[LOW:.*]] = arith.shrui %[[WORD]], %c16_i32
// CHECK-NEXT: arith.trunci %[[LOW]] : i32 to i8
func.func @byte_of_a_register() {
  %c1 = arith.constant 1 : i32
  %c6 = arith.constant 6 : i32
  tile.kernel [%bx] in [%c1] {
    %words = tile.alloc "words" : !l_2_i32
    %bytes = tile.view %words : !l_2_i32 to !l_8_i8
    %x = tile.load %bytes[%c6] : !l_8_i8
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @eight_bit_floats_kernel
// CHECK-NOT: f8E4M3FN
// ADA: nv.unpack_f8 "e4m3"
// ADA: nv.pack_f8 "e4m3"
// AMPERE-NOT: nv.{{.*}}pack_f8
// CHECK: vector.store {{.*}} vector<2xi8>
func.func @eight_bit_floats(%a_ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c256] strides [%c1] : !g_256_f8
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c256] {
      %x = tile.load %A[%i] : !g_256_f8
      %wide = tile.widen %x : f8E4M3FN
      %twice = arith.addf %wide, %wide : f32
      %y = tile.narrow %twice : f8E4M3FN
      tile.store %y, %A[%i] : !g_256_f8
    } {layout = #pairs}
  } {threads = 128}
  return
}
