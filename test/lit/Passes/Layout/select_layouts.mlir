// RUN: tile-opt %s --tile-normalize-loops --tile-infer-layouts | FileCheck %s --implicit-check-not=tile.remarks

!f_4x1024 = memref<4x1024xf32, #tile.scope<fragment>>
!f_4x256 = memref<4x256xf32, #tile.scope<fragment>>
!f_32x8 = memref<32x8xf32, #tile.scope<fragment>>
!f_1024 = memref<1024xf32, #tile.scope<fragment>>
!f_32 = memref<32xf32, #tile.scope<fragment>>
!f_4 = memref<4xf32, #tile.scope<fragment>>
!g_4x1024 = memref<4x1024xf32, #tile.scope<global>>
!g_4x256 = memref<4x256xf32, #tile.scope<global>>
!g_1024 = memref<1024xf32, #tile.scope<global>>

// A tensor that may start anywhere has no vectors, so neighbouring threads take neighbouring elements.
// CHECK-LABEL: @scalars_are_coalesced
// CHECK: } {layout = {{.*}} threads = [128:1], registers = [8:128]>}
func.func @scalars_are_coalesced(%ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %ptr : !tile.ptr sizes [%c1024] strides [%c1] : !g_1024
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c1024] {
      tile.store %zero, %A[%i] : !g_1024
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: @reduced_rows_stay_within_warps
// CHECK: tile.alloc "x" {{.*}} threads = [32:4, 4:256], registers = [4:1, 2:128]>}
// CHECK: tile.reduce
// CHECK-NOT: scratch
func.func @reduced_rows_stay_within_warps(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %A = tile.tensor "A" %ptr : !tile.ptr sizes [%c4, %c256] strides [%c256, %c1] : !g_4x256
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !f_4x256
    %sums = tile.alloc "sums" : !f_4
    tile.parallel [%i, %j] in [%c4, %c256] {
      %a = tile.load %A[%i, %j] : !g_4x256
      tile.store %a, %x[%i, %j] : !f_4x256
    }
    tile.reduce <add> %x to %sums dim 1 : !f_4x256 to !f_4
  } {threads = 128}
  return
}

// CHECK-LABEL: @serially_indexed_rows_are_registers
// CHECK: tile.alloc "x" {{.*}} threads = [256:4], registers = [4:1, 4:1024]>}
// CHECK-NOT: shared
func.func @serially_indexed_rows_are_registers(%ptr: !tile.ptr {tile.multiple = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %ptr : !tile.ptr sizes [%c4, %c1024] strides [%c1024, %c1] : !g_4x1024
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" : !f_4x1024
    %y = tile.alloc "y" : !f_1024
    tile.parallel [%i, %j] in [%c4, %c1024] {
      %a = tile.load %A[%i, %j] : !g_4x1024
      tile.store %a, %x[%i, %j] : !f_4x1024
    }
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      tile.parallel [%j] in [%c1024] {
        %a = tile.load %x[%i, %j] : !f_4x1024
        %b = tile.load %y[%j] : !f_1024
        %sum = arith.addf %a, %b : f32
        tile.store %sum, %y[%j] : !f_1024
      }
    }
  } {threads = 256}
  return
}

// CHECK-LABEL: @updates_within_a_thread_stay_in_the_loop
// CHECK-NOT: scf.for
// CHECK: } {in_order, layout = {{.*}} threads = [32:8], registers = [8:1]>}
func.func @updates_within_a_thread_stay_in_the_loop() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #tile.distributed<padded = [32, 8], threads = [32:8], registers = [8:1]>} : !f_32x8
    %sums = tile.alloc "sums" : !f_32
    tile.parallel [%i, %j] in [%c32, %c8] {
      %a = tile.load %x[%i, %j] : !f_32x8
      %old = tile.load %sums[%i] : !f_32
      %new = arith.addf %old, %a : f32
      tile.store %new, %sums[%i] : !f_32
    }
  } {threads = 32}
  return
}

// CHECK-LABEL: @updates_from_several_threads_become_serial
// CHECK: tile.parallel {{.*}} in [%c32_i32{{.*}}, %c1_i32{{.*}}]
// CHECK: scf.for
// CHECK-NOT: in_order
// CHECK: tile.remarks = ["line {{[0-9]+}}: dimension 1 of this parallel loop runs serially
func.func @updates_from_several_threads_become_serial() {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32
  tile.kernel [%bx] in [%c1] {
    %x = tile.alloc "x" {layout = #tile.distributed<padded = [32, 8], threads = [32:1], registers = [8:32]>} : !f_32x8
    %sums = tile.alloc "sums" : !f_32
    tile.parallel [%i, %j] in [%c32, %c8] {
      %a = tile.load %x[%i, %j] : !f_32x8
      %old = tile.load %sums[%i] : !f_32
      %new = arith.addf %old, %a : f32
      tile.store %new, %sums[%i] : !f_32
    }
  } {threads = 32}
  return
}
