// RUN: not tile-opt %s --tile-verify-normalize 2>&1 | FileCheck %s --check-prefix=NORMALIZE
// RUN: not tile-opt %s --tile-verify-schedule 2>&1 | FileCheck %s --check-prefix=SCHEDULE
// RUN: not tile-opt %s --tile-verify-layout 2>&1 | FileCheck %s --check-prefix=LAYOUT
// RUN: not tile-opt %s --tile-verify-overlap 2>&1 | FileCheck %s --check-prefix=OVERLAP
// RUN: not tile-opt %s --tile-verify-memory 2>&1 | FileCheck %s --check-prefix=MEMORY
// RUN: not tile-opt %s --tile-verify-sync 2>&1 | FileCheck %s --check-prefix=SYNC
// RUN: not tile-opt %s --tile-verify-expand 2>&1 | FileCheck %s --check-prefix=EXPAND

!global = memref<64x64xf16, #tile.scope<global>>
!shared = memref<64x64xf16, #tile.scope<shared>>
!fragment = memref<64x64xf32, #tile.scope<fragment>>

func.func @breaks_each_postcondition(%tensor: !global, %n: i32) {
  // EXPAND: :[[@LINE+1]]: error: {{.*}}after the expand phase, tile.kernel is not expanded
  tile.kernel [%x] in [%n] {
    // MEMORY: :[[@LINE+1]]: error: {{.*}}after the memory phase, tile.alloc has no `offset`
    %a = tile.alloc "a" : !shared
    // LAYOUT: :[[@LINE+1]]: error: {{.*}}after the layout phase, tile.alloc has no layout
    %c = tile.alloc "c" : !fragment
    // NORMALIZE: :[[@LINE+1]]: error: {{.*}}after the normalize phase, tile.parallel has an extent that is not constant
    tile.parallel [%i] in [%n] {
    }
    // SCHEDULE: :[[@LINE+2]]: error: {{.*}}after the schedule phase, tile.gemm has no instruction
    // OVERLAP: :[[@LINE+1]]: error: {{.*}}after the overlap phase, tile.gemm is asynchronous, but never awaited
    tile.gemm %a, %a into %c {async} : !shared, !shared, !fragment
    // SYNC: :[[@LINE+1]]: error: {{.*}}after the sync phase, tile.bulk_store is never awaited
    tile.bulk_store %a to %tensor : !shared to !global
  } {threads = 128, shared_bytes = 0}
  return
}
