// RUN: tile-opt %s --target gfx942 --amd-expand-rounding | FileCheck %s --implicit-check-not=tile.rounded

// CHECK-LABEL: @directed
// CHECK: %[[NEAREST:.*]] = arith.mulf %arg0, %arg0 : f32
// CHECK: arith.extf %[[NEAREST]] : f32 to f64
// CHECK: arith.select
llvm.func @directed(%x: f32) {
  %0 = tile.rounded "mul" "up" %x, %x : f32
  llvm.return
}

// CHECK-LABEL: @to_nearest
// CHECK-NEXT: arith.divf %arg0, %arg0 : f64
// CHECK-NEXT: math.fma {{.*}} : f16
// CHECK-NEXT: llvm.return
llvm.func @to_nearest(%x: f64, %half: f16) {
  %0 = tile.rounded "div" "nearest" %x, %x : f64
  %1 = math.fma %half, %half, %half : f16
  llvm.return
}

// CHECK-LABEL: @fma_of_bf16
// CHECK-COUNT-2: arith.truncf {{.*}} : f32 to bf16
// CHECK: vector.from_elements
llvm.func @fma_of_bf16(%x: vector<2xbf16>) {
  %0 = math.fma %x, %x, %x : vector<2xbf16>
  llvm.return
}
