// RUN: tile-opt %s --target=sm_100a --tile-prune-tmem-fences | FileCheck %s

!operand = memref<128x128xf16, #tile.scope<shared>>
!home = memref<128x128xf32, #tile.scope<tmem>>
!sums = memref<128x128xf32, #tile.scope<fragment>>
#rows = #tile.distributed<padded = [128, 128], threads = [128:128], registers = [128:1]>

// CHECK-LABEL: @only_the_ends_of_a_run_of_copies_are_fenced
// CHECK: tile.copy {{.*}} {skip_first_fence, skip_last_fence, skip_wait}
// CHECK-NEXT: tile.copy {{.*}} {skip_first_fence}
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.await <tmem>
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy {{.*}} {skip_last_fence}
// CHECK-NOT: tile.await
func.func @only_the_ends_of_a_run_of_copies_are_fenced(%n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %first = tile.alloc "first" : !home
    %second = tile.alloc "second" : !home
    %c = tile.alloc "c" {layout = #rows} : !sums
    tile.copy %c to %first : !sums to !home
    tile.copy %c to %second : !sums to !home
    tile.barrier
    tile.gemm %a, %a into %first : !operand, !operand, !home
    tile.await <tmem> pending 0
    tile.barrier
    tile.copy %first to %c : !home to !sums
    tile.await <tmem> pending 0
  } {threads = 128}
  return
}

// CHECK-LABEL: @a_gemm_in_the_last_iteration_counts
// CHECK: tile.await <tmem>
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy %{{[0-9]+}} to %{{[0-9]+}} :
func.func @a_gemm_in_the_last_iteration_counts(%start: i32, %n: i32) {
  tile.kernel [%block] in [%n] {
    %a = tile.alloc "a" : !operand
    %home = tile.alloc "c" : !home
    %c = tile.alloc "c" {layout = #rows} : !sums
    tile.pipeline %k = %start to %n {
      tile.await <tmem> pending 0
      tile.barrier
      tile.copy %home to %c : !home to !sums
      tile.barrier
      tile.gemm %a, %a into %home : !operand, !operand, !home
    } {stages = 0}
  } {threads = 128}
  return
}
