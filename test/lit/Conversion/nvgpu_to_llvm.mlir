// RUN: tile-opt %s --pass-pipeline='builtin.module(convert-nvgpu-to-nvvm,convert-to-llvm,canonicalize)' | FileCheck %s

// CHECK-LABEL: @bf16_mma
// CHECK-DAG: %[[LEFT:.*]] = llvm.mlir.constant(0 : i32)
// CHECK-DAG: %[[RIGHT:.*]] = llvm.mlir.constant(1 : i32)
// CHECK-COUNT-6: llvm.bitcast %{{.*}} : vector<2xbf16> to i32
// CHECK-NEXT: %[[TOP:.*]] = llvm.extractvalue %arg2[0]
// CHECK-NEXT: %[[BOTTOM:.*]] = llvm.extractvalue %arg2[1]
// CHECK-NEXT: %[[C0:.*]] = llvm.extractelement %[[TOP]][%[[LEFT]] :
// CHECK-NEXT: %[[C1:.*]] = llvm.extractelement %[[TOP]][%[[RIGHT]] :
// CHECK-NEXT: %[[C2:.*]] = llvm.extractelement %[[BOTTOM]][%[[LEFT]] :
// CHECK-NEXT: %[[C3:.*]] = llvm.extractelement %[[BOTTOM]][%[[RIGHT]] :
// CHECK-NEXT: %[[D:.*]] = nvvm.mma.sync {{.*}} C[%[[C0]], %[[C1]], %[[C2]], %[[C3]]]
// CHECK-SAME: multiplicandAPtxType = #nvvm.mma_type<bf16>, multiplicandBPtxType = #nvvm.mma_type<bf16>
// CHECK-SAME: shape = #nvvm.shape<m = 16, n = 8, k = 16>
// CHECK: %[[D2:.*]] = llvm.extractvalue %[[D]][2]
// CHECK-NEXT: llvm.insertelement %[[D2]], %[[BOTTOM]][%[[LEFT]] :
func.func @bf16_mma(%a: vector<4x2xbf16>, %b: vector<2x2xbf16>, %c: vector<2x2xf32>) -> vector<2x2xf32> {
  %0 = nvgpu.mma.sync (%a, %b, %c) {mmaShape = [16, 8, 16]}
      : (vector<4x2xbf16>, vector<2x2xbf16>, vector<2x2xf32>) -> vector<2x2xf32>
  return %0 : vector<2x2xf32>
}
