// RUN: tile-opt %s --tile-hoist-tensors | FileCheck %s

!g_4_f32 = memref<4xf32, #tile.scope<global>>
!g_4_i64 = memref<4xi64, #tile.scope<global>>
!g_n_f32 = memref<?xf32, #tile.scope<global>>

// CHECK-LABEL: @with_its_arithmetic
// CHECK: %[[SIZE:.*]] = arith.muli
// CHECK: tile.tensor "A" {{.*}} sizes [%[[SIZE]]]
// CHECK: tile.kernel
func.func @with_its_arithmetic(%ptr: !tile.ptr, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel [%bx] in [%c1] {
    %size = arith.muli %n, %c2 : i32
    %A = tile.tensor "A" %ptr : !tile.ptr sizes [%size] strides [%c1] : !g_n_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @size_differs_between_blocks
// CHECK: tile.kernel
// CHECK-NEXT: arith.muli
// CHECK-NEXT: tile.tensor "A"
func.func @size_differs_between_blocks(%ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c4 = arith.constant 4 : i32
  tile.kernel [%bx] in [%c4] {
    %size = arith.muli %bx, %c2 : i32
    %A = tile.tensor "A" %ptr : !tile.ptr sizes [%size] strides [%c1] : !g_n_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: @address_is_loaded
// CHECK: tile.kernel
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.tensor "A"
func.func @address_is_loaded(%table_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %Table = tile.tensor "Table" %table_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_i64
  tile.kernel [%bx] in [%c1] {
    %address = tile.load %Table[%c0] : !g_4_i64
    %A = tile.tensor "A" %address : i64 sizes [%c4] strides [%c1] : !g_4_f32
  } {threads = 128}
  return
}
