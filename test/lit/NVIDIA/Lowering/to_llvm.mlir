// RUN: tile-opt %s --nv-to-llvm | FileCheck %s --implicit-check-not='{{ (arith|scf|memref|vector|nvgpu|nv|tile|builtin)\.[a-z_]+ }}'

// CHECK: llvm.mlir.global {{.*}} @shared() {addr_space = 3 : i32, alignment = 1024
memref.global @shared : memref<0xi8, 3> {alignment = 1024}

// CHECK-LABEL: @only_llvm_and_nvvm_remain
// CHECK: llvm.cond_br
// CHECK: nvvm.ldmatrix
// CHECK: llvm.store %{{.*}} {alignment = 4 : i64} : vector<2xf16>, !llvm.ptr<1>
llvm.func @only_llvm_and_nvvm_remain(%address: !llvm.ptr<1>, %size: i64, %wanted: i1) {
  %c0 = arith.constant 0 : index
  %bytes = memref.get_global @shared : memref<0xi8, 3>
  %tile = memref.view %bytes[%c0][] : memref<0xi8, 3> to memref<64xf16, 3>
  %out = tile.memref_at "Out" %address, %size : !llvm.ptr<1> to memref<?xf16, 1>
  scf.if %wanted {
    %matrix = nvgpu.ldmatrix %tile[%c0] {numTiles = 1 : i32, transpose = false}
        : memref<64xf16, 3> -> vector<1x2xf16>
    %pair = vector.shape_cast %matrix : vector<1x2xf16> to vector<2xf16>
    vector.store %pair, %out[%c0] {alignment = 4} : memref<?xf16, 1>, vector<2xf16>
  }
  llvm.return
}
