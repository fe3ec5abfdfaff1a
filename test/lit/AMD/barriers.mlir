// RUN: tile-opt %s --target gfx942 --tile-allocate-shared --tile-expand --tile-clean-up | FileCheck %s

// CHECK: tile.launch @for_some_kernel {{.*}}shared_bytes = 16
// CHECK: tile.launch @for_all_or_one_kernel{{.*}}shared_bytes = 0

// CHECK-LABEL: llvm.func @for_some_kernel
// CHECK: %[[COUNTERS:.*]] = memref.view {{.*}} to memref<2xi64, 3>
// CHECK-COUNT-2: memref.store %c0_i64, %[[COUNTERS]]
// CHECK: rocdl.barrier
// CHECK: %[[COUNTER:.*]] = tile.address_of %[[COUNTERS]][%c1]
// CHECK: llvm.fence syncscope("workgroup") release
// CHECK: %[[TICKET:.*]] = llvm.atomicrmw add %[[COUNTER]], %c1_i64
// CHECK: arith.divui %[[TICKET]], %c3_i64
// CHECK: scf.while
// CHECK-NEXT: llvm.load %[[COUNTER]] atomic
// CHECK: llvm.fence syncscope("workgroup") acquire
// CHECK: tile.address_of %[[COUNTERS]][%c0]
func.func @for_some() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    tile.barrier {id = 7, count = 96}
    tile.barrier {id = 3, count = 64}
  } {threads = 192}
  return
}

// CHECK-LABEL: llvm.func @for_all_or_one_kernel
// CHECK-NEXT: rocdl.barrier
// CHECK-NEXT: llvm.fence syncscope("wavefront") release
// CHECK-NOT: llvm.atomicrmw
func.func @for_all_or_one() {
  %c1 = arith.constant 1 : i32
  tile.kernel [%bx] in [%c1] {
    tile.barrier {id = 1, count = 128}
    tile.barrier {id = 2, count = 32}
  } {threads = 100}
  return
}
