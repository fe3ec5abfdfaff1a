// RUN: tile-opt %s | tile-opt | FileCheck %s

!tensor = memref<?x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!bytes = memref<64xui8, #tile.scope<shared>>

// CHECK-LABEL: @tensors
func.func @tensors(%ptr: !tile.ptr, %i: i32, %long: i64) {
  // CHECK-NEXT: tile.tensor "A" %arg0 : !tile.ptr sizes [%arg2 : i64, %arg1] strides [%arg1, %arg2 : i64] : memref<?x64xf16, #tile.scope<global>>
  %0 = tile.tensor "A" %ptr : !tile.ptr sizes [%long : i64, %i] strides [%i, %long : i64] : !tensor
  // CHECK-NEXT: tile.tensor "B" %arg2 : i64 sizes [] strides [] {padding = 1 : i8} : memref<ui8, #tile.scope<global>>
  %1 = tile.tensor "B" %long : i64 sizes [] strides [] {padding = 1 : i8} : memref<ui8, #tile.scope<global>>
  // CHECK-NEXT: tile.scratch %arg2
  %2 = tile.scratch %long
  return
}

// CHECK-LABEL: @allocations
func.func @allocations() {
  // CHECK-NEXT: tile.alloc "scalar" : memref<i1, #tile.scope<local>>
  %0 = tile.alloc "scalar" : memref<i1, #tile.scope<local>>
  // CHECK-NEXT: tile.alloc "ring" {layout = #tile.swizzled<bytes = 128>, offset = 1024 : i64, stages = 3 : i64}
  %1 = tile.alloc "ring" {layout = #tile.swizzled<bytes = 128>, offset = 1024, stages = 3} : !shared
  // CHECK-NEXT: tile.alloc "ragged" {layout = #tile.distributed<padded = [3, 12], threads = [32:1], registers = []>}
  %2 = tile.alloc "ragged" {layout = #tile.distributed<padded = [3, 12], threads = [32:1], registers = []>}
      : memref<3x8xf32, #tile.scope<fragment>>
  return
}

// CHECK-LABEL: @views
func.func @views(%tensor: !tensor, %shared: !shared, %i: i32, %long: i64) {
  // CHECK-NEXT: tile.slice %arg0[%arg3 : i64, %arg2] dims [1] : {{.*}} to memref<128xf16, #tile.scope<global>>
  %overhang = tile.slice %tensor[%long : i64, %i] dims [1] : !tensor to memref<128xf16, #tile.scope<global>>
  // CHECK-NEXT: tile.view %arg1 : {{.*}} to memref<16384xf4E2M1FN, #tile.scope<shared>>
  %nibbles = tile.view %shared : !shared to memref<16384xf4E2M1FN, #tile.scope<shared>>
  // CHECK-NEXT: tile.view %arg1 : {{.*}} to memref<8192xi1, #tile.scope<shared>>
  %booleans = tile.view %shared : !shared to memref<8192xi1, #tile.scope<shared>>
  // CHECK-NEXT: tile.remap %arg0 : memref<?x64xf16, #tile.scope<global>> {
  // CHECK-NEXT: ^bb0(%{{.*}}: i32, %[[COLUMN:.*]]: i32):
  // CHECK-NEXT:   tile.yield %[[COLUMN]] : i32
  %broadcast = tile.remap %tensor : !tensor {
  ^bb0(%row: i32, %column: i32):
    tile.yield %column : i32
  }
  return
}

// CHECK-LABEL: @unsigned_elements_are_signless_values
func.func @unsigned_elements_are_signless_values(%bytes: !bytes, %i: i32) -> i8 {
  // CHECK-NEXT: %0 = tile.load %arg0[%arg1] : memref<64xui8, #tile.scope<shared>>
  %0 = tile.load %bytes[%i] : !bytes
  // CHECK-NEXT: tile.store %0, %arg0[%arg1] : memref<64xui8, #tile.scope<shared>>
  tile.store %0, %bytes[%i] : !bytes
  // CHECK-NEXT: %1 = tile.atomic <max> %0, %arg0[%arg1] : memref<64xui8, #tile.scope<shared>>
  %1 = tile.atomic <max> %0, %bytes[%i] : !bytes
  // CHECK-NEXT: return %1 : i8
  return %1 : i8
}

// CHECK-LABEL: @orders
func.func @orders(%tensor: !tensor, %i: i32, %long: i64) {
  // CHECK-NEXT: tile.load %arg0[%arg2 : i64, %arg1] {order = #tile.order<acquire>}
  %0 = tile.load %tensor[%long : i64, %i] {order = #tile.order<acquire>} : !tensor
  // CHECK-NEXT: tile.store %0, %arg0[%arg1, %arg1] {order = #tile.order<release>}
  tile.store %0, %tensor[%i, %i] {order = #tile.order<release>} : !tensor
  // CHECK-NEXT: tile.atomic <exchange> %0, %arg0[%arg1, %arg1] {order = #tile.order<acq_rel>}
  %1 = tile.atomic <exchange> %0, %tensor[%i, %i] {order = #tile.order<acq_rel>} : !tensor
  return
}

// CHECK-LABEL: @narrow_floats
func.func @narrow_floats(%float: f32) -> f32 {
  // CHECK-NEXT: %0 = tile.narrow %arg0 : f4E2M1FN
  %0 = tile.narrow %float : f4E2M1FN
  // CHECK-NEXT: tile.widen %0 : f4E2M1FN
  %1 = tile.widen %0 : f4E2M1FN
  return %1 : f32
}
