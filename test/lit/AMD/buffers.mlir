// RUN: tile-opt %s --target gfx942 --tile-expand --tile-clean-up | FileCheck %s --implicit-check-not=scf.if
// RUN: tile-opt %s --target gfx942 --tile-expand --tile-clean-up --amd-lower-calls --amd-to-llvm \
// RUN:   | FileCheck %s --check-prefix=LLVM

!g_500_f32 = memref<500xf32, #tile.scope<global>>
!g_n_f32 = memref<?xf32, #tile.scope<global>>
#runs = #tile.distributed<padded = [512], threads = [128:4], registers = [4:1]>

// The block's part of the address goes to the descriptor, and a lane that is out of range asks for its end.
// CHECK-LABEL: llvm.func @ragged_kernel
// CHECK-DAG: %[[END:.*]] = arith.constant 536870912 : i32
// CHECK: %[[WINDOW:.*]] = memref.reinterpret_cast {{.*}} offset: [%{{.*}}], sizes: [536870912]
// CHECK: %[[OFFSET:.*]] = arith.select %{{.*}}, %{{.*}}, %[[END]]
// CHECK: amdgpu.raw_buffer_load %[[WINDOW]][%[[OFFSET]]] {{.*}} -> vector<4xf32>
// CHECK: amdgpu.raw_buffer_store {{.*}} : vector<4xf32>

// LLVM-LABEL: llvm.func @ragged_kernel
// LLVM: %[[BYTES:.*]] = llvm.mlir.constant(2147483648 : i64)
// LLVM: %[[BASE:.*]] = llvm.getelementptr {{.*}} -> !llvm.ptr<1>, f32
// LLVM: rocdl.make.buffer.rsrc %[[BASE]], %{{.*}}, %[[BYTES]],
// LLVM: rocdl.raw.ptr.buffer.load
func.func @ragged(%a_ptr: !tile.ptr {tile.multiple = 16},
                  %n: i32 {tile.kind = "symbol", tile.multiple = 4}, %blocks: i32) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%n] strides [%c1] : !g_n_f32
  tile.kernel [%bx] in [%blocks] {
    %first = arith.muli %bx, %c512 : i32
    tile.parallel [%i] in [%c512] {
      %at = arith.addi %first, %i : i32
      %x = tile.load %A[%at] : !g_n_f32
      %y = arith.negf %x : f32
      tile.store %y, %A[%at] : !g_n_f32
    } {layout = #runs}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @one_address_for_all_kernel
// CHECK-NOT: amdgpu
// CHECK: memref.load
// CHECK-NOT: amdgpu
// CHECK: memref.store
func.func @one_address_for_all(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c500 = arith.constant 500 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c500] strides [%c1] : !g_500_f32
  tile.kernel [%bx] in [%c500] {
    %x = tile.load %A[%c1] : !g_500_f32
    tile.store %x, %A[%bx] : !g_500_f32
  } {threads = 128}
  return
}
