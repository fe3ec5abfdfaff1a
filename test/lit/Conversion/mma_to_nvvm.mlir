// RUN: tile-opt %s --tile-mma-to-nvvm --canonicalize | FileCheck %s

// CHECK-LABEL: @bf16
// CHECK-COUNT-6: llvm.bitcast %{{.*}} : vector<2xbf16> to i32
// CHECK: %[[C:.*]]:4 = vector.to_elements %arg2
// CHECK-NEXT: %[[D:.*]] = nvvm.mma.sync {{.*}} C[%[[C]]#0, %[[C]]#1, %[[C]]#2, %[[C]]#3]
// CHECK-SAME: multiplicandAPtxType = #nvvm.mma_type<bf16>, multiplicandBPtxType = #nvvm.mma_type<bf16>
// CHECK-SAME: shape = #nvvm.shape<m = 16, n = 8, k = 16>
// CHECK: %[[D2:.*]] = llvm.extractvalue %[[D]][2]
// CHECK: vector.from_elements %{{.*}}, %{{.*}}, %[[D2]], %{{.*}} : vector<2x2xf32>
func.func @bf16(%a: vector<4x2xbf16>, %b: vector<2x2xbf16>, %c: vector<2x2xf32>) -> vector<2x2xf32> {
  %0 = nvgpu.mma.sync (%a, %b, %c) {mmaShape = [16, 8, 16]}
      : (vector<4x2xbf16>, vector<2x2xbf16>, vector<2x2xf32>) -> vector<2x2xf32>
  return %0 : vector<2x2xf32>
}

// A whole row is passed on. A pair that straddles two rows is put together.
// CHECK-LABEL: @chain
// CHECK-DAG: %[[ROW:.*]] = vector.extract %arg1[2]
// CHECK-DAG: %[[PAIR:.*]] = vector.from_elements %[[E:.*]]#1, %{{.*}}#2 : vector<2xf16>
// CHECK: %[[D:.*]] = nvvm.mma.sync {{.*}} B[%[[ROW]], %[[PAIR]]]
// CHECK-NEXT: %[[D0:.*]] = llvm.extractvalue %[[D]][0]
// CHECK-NOT: vector.
// CHECK: nvvm.mma.sync {{.*}} B[%[[ROW]], %[[PAIR]]] C[%[[D0]],
func.func @chain(%a: vector<4x2xf16>, %tiles: vector<4x2xf16>, %c: vector<2x2xf32>) -> vector<2x2xf32> {
  %e:8 = vector.to_elements %tiles : vector<4x2xf16>
  %b = vector.from_elements %e#4, %e#5, %e#1, %e#2 : vector<2x2xf16>
  %0 = nvgpu.mma.sync (%a, %b, %c) {mmaShape = [16, 8, 16]}
      : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
  %1 = nvgpu.mma.sync (%a, %b, %0) {mmaShape = [16, 8, 16]}
      : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
  return %1 : vector<2x2xf32>
}

// CHECK-LABEL: @left_to_upstream
// CHECK: nvgpu.mma.sync
func.func @left_to_upstream(%a: vector<4x4xi8>, %b: vector<2x4xi8>, %c: vector<2x2xi32>) -> vector<2x2xi32> {
  %0 = nvgpu.mma.sync (%a, %b, %c) {mmaShape = [16, 8, 32]}
      : (vector<4x4xi8>, vector<2x4xi8>, vector<2x2xi32>) -> vector<2x2xi32>
  return %0 : vector<2x2xi32>
}
