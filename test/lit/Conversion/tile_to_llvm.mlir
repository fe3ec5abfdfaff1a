// RUN: tile-opt %s --pass-pipeline='builtin.module(convert-to-llvm,canonicalize)' | FileCheck %s

// CHECK-LABEL: @address_in_global_memory
// CHECK-NEXT: %[[ELEMENT:.*]] = llvm.getelementptr %arg0[%arg2] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f16
// CHECK-NEXT: return %[[ELEMENT]]
func.func @address_in_global_memory(%address: !llvm.ptr<1>, %size: i64, %index: index) -> !llvm.ptr<1> {
  %0 = tile.memref_at "A" %address, %size : !llvm.ptr<1> to memref<?xf16, 1>
  %1 = tile.address_of %0[%index] : memref<?xf16, 1> to !llvm.ptr<1>
  return %1 : !llvm.ptr<1>
}

// CHECK-LABEL: @size
// CHECK-NEXT: return %arg1
func.func @size(%address: !llvm.ptr<1>, %size: i64) -> index {
  %c0 = arith.constant 0 : index
  %0 = tile.memref_at "A" %address, %size : !llvm.ptr<1> to memref<?xf16, 1>
  %1 = memref.dim %0, %c0 : memref<?xf16, 1>
  return %1 : index
}

memref.global @shared : memref<0xi8, 3> {alignment = 1024}

// CHECK-LABEL: @address_in_a_view
// CHECK: %[[VIEW:.*]] = llvm.getelementptr %{{.*}}[%arg0] : {{.*}}, i8
// CHECK-NEXT: llvm.getelementptr %[[VIEW]][%arg1] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i64
func.func @address_in_a_view(%offset: index, %index: index) -> !llvm.ptr<3> {
  %0 = memref.get_global @shared : memref<0xi8, 3>
  %1 = memref.view %0[%offset][] : memref<0xi8, 3> to memref<4xi64, 3>
  %2 = tile.address_of %1[%index] : memref<4xi64, 3> to !llvm.ptr<3>
  return %2 : !llvm.ptr<3>
}

// CHECK-LABEL: @a_gpu_has_its_own_instruction_set
// CHECK-NEXT: llvm.mlir.constant(true)
func.func @a_gpu_has_its_own_instruction_set() -> i1 {
  %0 = tile.has_isa "ptx"
  return %0 : i1
}
