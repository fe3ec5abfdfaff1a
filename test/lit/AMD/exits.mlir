// RUN: tile-opt %s --target gfx942 --amd-lower-exits | FileCheck %s

// CHECK-LABEL: @in_a_loop
// CHECK: %[[FLAG:.*]] = memref.alloca() : memref<1xi1>
// CHECK: scf.while
// CHECK:   arith.andi
// CHECK:   scf.condition
// CHECK:   scf.if %arg1
// CHECK:     memref.store %false{{.*}}, %[[FLAG]]
// CHECK:   }
// CHECK-NEXT: llvm.amdgcn.wave.barrier
// CHECK:   %[[IN_LOOP:.*]] = memref.load %[[FLAG]]
// CHECK:   scf.if %[[IN_LOOP]]
// CHECK:     rocdl.barrier
// CHECK: %[[AFTER:.*]] = memref.load %[[FLAG]]
// CHECK: scf.if %[[AFTER]]
// CHECK:   llvm.store
// CHECK-NOT: tile.exit
llvm.func @in_a_loop(%out: !llvm.ptr<1>, %done: i1, %n: i32) attributes {rocdl.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%partial = %c0) -> i32 : i32 {
    scf.if %done {
      tile.exit
    }
    rocdl.barrier
    %next = arith.addi %partial, %k : i32
    scf.yield %next : i32
  }
  llvm.store %sum, %out : i32, !llvm.ptr<1>
  llvm.return
}

// CHECK-LABEL: @without_exits
// CHECK-NEXT: rocdl.barrier
llvm.func @without_exits() attributes {rocdl.kernel} {
  rocdl.barrier
  llvm.return
}
