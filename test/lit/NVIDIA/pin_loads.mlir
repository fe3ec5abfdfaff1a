// RUN: tile-opt %s --nv-pin-loads | FileCheck %s

// CHECK: vector.load
// CHECK: llvm.inline_asm has_side_effects
// CHECK-NEXT: nvvm.mbarrier.try_wait.parity
// CHECK-NOT: llvm.inline_asm
func.func @around_a_wait(%tensor: memref<?xf16, 1>, %i: index, %barrier: !llvm.ptr<3>, %n: i32) {
  %before = vector.load %tensor[%i] : memref<?xf16, 1>, vector<8xf16>
  nvvm.mbarrier.try_wait.parity %barrier, %n, %n : !llvm.ptr<3>, i32, i32
  %after = vector.load %tensor[%i] : memref<?xf16, 1>, vector<8xf16>
  return
}

// CHECK-LABEL: @for_the_next_step
// CHECK: memref.load
// CHECK: llvm.inline_asm has_side_effects
// CHECK-NEXT: memref.store
func.func @for_the_next_step(%tensor: memref<?xf32, 1>, %held: memref<1xf32>, %i: index) {
  scf.for %k = %i to %i step %i {
    nv.wgmma_wait pending 0
    %scale = memref.load %tensor[%k] : memref<?xf32, 1>
    memref.store %scale, %held[%i] : memref<1xf32>
  }
  return
}

// CHECK-LABEL: @under_a_guard
// CHECK: scf.if
// CHECK-NEXT: %tid.y
// CHECK: memref.load
// CHECK: llvm.inline_asm has_side_effects
func.func @under_a_guard(%tensor: memref<?xf32, 1>, %held: memref<1xf32>, %i: index, %c: i1, %zero: f32) {
  scf.for %k = %i to %i step %i {
    nv.wgmma_wait pending 0
    %scale = scf.if %c -> f32 {
      %loaded = memref.load %tensor[%k] : memref<?xf32, 1>
      scf.yield %loaded : f32
    } else {
      scf.yield %zero : f32
    }
    memref.store %scale, %held[%i] : memref<1xf32>
  }
  return
}
