// RUN: tile-opt %s --nv-hide-defaults | FileCheck %s

// CHECK-LABEL: llvm.func @two_guarded_loads
// CHECK: llvm.inline_asm "mov.b16 $0, $1;"
// CHECK: %[[HIDDEN:.*]] = arith.bitcast %{{.*}} : i16 to bf16
// CHECK: } else {
// CHECK-NEXT: scf.yield %[[HIDDEN]], %[[HIDDEN]]
// CHECK-NOT: llvm.inline_asm
llvm.func @two_guarded_loads(%pointer: !llvm.ptr<1>, %count: i64, %inside: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : bf16
  %X = tile.memref_at "X" %pointer, %count : !llvm.ptr<1> to memref<?xbf16, 1>
  %pair:2 = scf.if %inside -> (bf16, bf16) {
    %a = memref.load %X[%c0] : memref<?xbf16, 1>
    %b = memref.load %X[%c1] : memref<?xbf16, 1>
    scf.yield %a, %b : bf16, bf16
  } else {
    scf.yield %zero, %zero : bf16, bf16
  }
  %single = scf.if %inside -> (bf16) {
    %a = memref.load %X[%c0] : memref<?xbf16, 1>
    scf.yield %a : bf16
  } else {
    scf.yield %zero : bf16
  }
  llvm.return
}
