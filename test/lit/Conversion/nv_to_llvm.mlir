// RUN: tile-opt %s --pass-pipeline='builtin.module(convert-to-llvm,canonicalize)' | FileCheck %s

// CHECK-LABEL: @wgmma_updates_its_part_of_the_accumulator
// CHECK: %[[FIRST:.*]] = llvm.getelementptr inbounds %{{.*}}[4] : {{.*}}, f32
// CHECK-COUNT-4: llvm.load {{.*}} -> f32
// CHECK-NEXT: %[[SUMS:.*]] = llvm.inline_asm has_side_effects
// CHECK-SAME: "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {$0, $1, $2, $3}, $8, $9, $10, 1, 1, 1, 0;"
// CHECK-SAME: "=f,=f,=f,=f,0,1,2,3,l,l,b"
// CHECK-SAME: %arg0, %arg1, %arg2 :
// CHECK-NEXT: %[[SUM:.*]] = llvm.extractvalue %[[SUMS]][0]
// CHECK: llvm.store %[[SUM]], %[[FIRST]]
// CHECK-COUNT-3: llvm.store
// CHECK-NEXT: llvm.return
func.func @wgmma_updates_its_part_of_the_accumulator(%a: i64, %b: i64, %keep: i1) {
  %c = memref.alloca() : memref<8xf32>
  nv.wgmma n 8 "bf16" %a : i64, "bf16" %b into %c[4] keep %keep {transpose_a} : memref<8xf32>
  return
}

// CHECK-LABEL: @wgmma_from_registers_into_f16
// CHECK: "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {$0, $1}, {$4, $5, $6, $7}, $8, $9, 1, 1, 1;"
// CHECK-SAME: "=r,=r,0,1,r,r,r,r,l,b"
func.func @wgmma_from_registers_into_f16(%a: vector<4xi32>, %b: i64, %c: memref<4xf16>, %keep: i1) {
  nv.wgmma n 8 "f16" %a : vector<4xi32>, "f16" %b into %c[0] keep %keep {transpose_b} : memref<4xf16>
  return
}

// CHECK-LABEL: @wgmma_depth_and_flags_follow_the_type
// CHECK: m64n8k8.f32.tf32.tf32 {$0, $1, $2, $3}, $8, $9, $10, 1, 1;"
// CHECK: m64n8k32.f32.e4m3.e5m2 {$0, $1, $2, $3}, $8, $9, $10, 1, 1;"
// CHECK: m64n8k32.s32.u8.s8 {$0, $1, $2, $3}, $8, $9, $10;"
func.func @wgmma_depth_and_flags_follow_the_type(%a: i64, %floats: memref<4xf32>, %sums: memref<4xi32>, %keep: i1) {
  nv.wgmma n 8 "tf32" %a : i64, "tf32" %a into %floats[0] keep %keep : memref<4xf32>
  nv.wgmma n 8 "e4m3" %a : i64, "e5m2" %a into %floats[0] keep %keep : memref<4xf32>
  nv.wgmma n 8 "u8" %a : i64, "s8" %a into %sums[0] keep %keep : memref<4xi32>
  return
}

// CHECK-LABEL: @fence_ties_the_accumulator_first
// CHECK: llvm.inline_asm has_side_effects "", "=f,=f,0,1"
// CHECK-COUNT-2: llvm.store
// CHECK-NEXT: llvm.inline_asm has_side_effects "wgmma.fence.sync.aligned;", "~{memory}"
func.func @fence_ties_the_accumulator_first(%c: memref<2xf32>) {
  nv.wgmma_fence %c : memref<2xf32>
  return
}

// CHECK-LABEL: @wait_ties_the_accumulator_afterwards
// CHECK-NOT: llvm.load
// CHECK: llvm.inline_asm has_side_effects "wgmma.wait_group.sync.aligned 1;", "~{memory}"
// CHECK: llvm.inline_asm has_side_effects "", "=f,=f,0,1"
// CHECK-COUNT-2: llvm.store
func.func @wait_ties_the_accumulator_afterwards(%c: memref<2xf32>) {
  nv.wgmma_wait pending 1, %c : memref<2xf32>
  return
}

// CHECK-LABEL: @nothing_to_tie
// CHECK-NEXT: wgmma.fence
// CHECK-NEXT: wgmma.wait_group
// CHECK-NEXT: llvm.return
func.func @nothing_to_tie() {
  nv.wgmma_fence
  nv.wgmma_wait pending 0
  return
}

// CHECK-LABEL: @pin
// CHECK: llvm.inline_asm has_side_effects "", "=r,=r,=r,=r,0,1,2,3"
// CHECK-COUNT-4: llvm.insertelement
func.func @pin(%words: vector<4xi32>) -> vector<4xi32> {
  %0 = nv.pin %words : vector<4xi32>
  return %0 : vector<4xi32>
}

// PTX names the high half first.
// CHECK-LABEL: @f8
// CHECK-NEXT: %[[PAIR:.*]] = llvm.inline_asm "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", "=h,f,f" %arg1, %arg0
// CHECK-NEXT: llvm.inline_asm "cvt.rn.f16x2.e5m2x2 $0, $1;", "=r,h" %[[PAIR]]
func.func @f8(%low: f32, %high: f32) -> i32 {
  %0 = nv.pack_f8 "e4m3" %low, %high
  %1 = nv.unpack_f8 "e5m2" %0
  return %1 : i32
}
