// RUN: tile-opt %s --target gfx942 --amd-lower-prints --tile-clean-up | FileCheck %s --implicit-check-not=tile.print

// CHECK-LABEL: llvm.func @prints
// CHECK-SAME: (%[[I:.*]]: i32, %[[X:.*]]: f64, %[[LOG:.*]]: !llvm.ptr<1>)
// CHECK: %[[NUMBER:.*]] = llvm.atomicrmw add %[[LOG]], %c1_i64 syncscope("agent")
// CHECK: %[[FITS:.*]] = arith.cmpi ult, %[[NUMBER]], %c65536_i64
// CHECK: scf.if %[[FITS]]
// CHECK: arith.muli %[[NUMBER]], %c3_i64
// CHECK: memref.store %c0_i64
// CHECK: arith.extsi %[[I]]
// CHECK: arith.bitcast %[[X]]
// CHECK: llvm.atomicrmw add %[[LOG]]
// CHECK: memref.store %c1_i64
llvm.func @prints(%i: i32, %x: f64) attributes {rocdl.kernel} {
  tile.print "%d: %g\n"(%i, %x : i32, f64)
  tile.print "100%%\n"
  llvm.return
}

// CHECK: llvm.func @is_silent(%{{[^,]*}}: i32)
llvm.func @is_silent(%i: i32) attributes {rocdl.kernel} {
  llvm.return
}
