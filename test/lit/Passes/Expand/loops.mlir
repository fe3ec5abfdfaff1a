// RUN: tile-opt %s --tile-expand --tile-clean-up | FileCheck %s --implicit-check-not=scf.for --implicit-check-not=scf.if

!f_32_f32 = memref<32xf32, #tile.scope<fragment>>
!g_16384_f32 = memref<16384xf32, #tile.scope<global>>
!g_1_f32 = memref<1xf32, #tile.scope<global>>
!g_1_i32 = memref<1xi32, #tile.scope<global>>
!g_2_f32 = memref<2xf32, #tile.scope<global>>
!g_300_f32 = memref<300xf32, #tile.scope<global>>
!g_32_f32 = memref<32xf32, #tile.scope<global>>
!g_3_f32 = memref<3xf32, #tile.scope<global>>
!l_2_f32 = memref<2xf32, #tile.scope<local>>
#three = #tile.distributed<padded = [384], threads = [128:1], registers = [3:128]>
#many = #tile.distributed<padded = [16384], threads = [128:1], registers = [128:128]>
#replicated = #tile.distributed<padded = [32], threads = [32:1, 4:0], registers = []>

// CHECK-LABEL: llvm.func @only_the_padded_iteration_is_guarded_kernel
// CHECK: %[[THREAD:.*]] = nvvm.read.ptx.sreg.tid.x
// CHECK-COUNT-2: memref.store
// CHECK: %[[INSIDE:.*]] = arith.cmpi sle, %[[THREAD]], %c43_i32
// CHECK-NEXT: scf.if %[[INSIDE]]
// CHECK: memref.store
// CHECK-NOT: memref.store
func.func @only_the_padded_iteration_is_guarded(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c300 = arith.constant 300 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c300] strides [%c1] : !g_300_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c300] {
      tile.store %zero, %A[%i] : !g_300_f32
    } {layout = #three}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @long_loop_stays_rolled_kernel
// CHECK: scf.for %{{.*}} = %c0_i32 to %c4_i32
// CHECK-COUNT-32: memref.store
// CHECK-NOT: memref.store
func.func @long_loop_stays_rolled(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c16384 = arith.constant 16384 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c16384] strides [%c1] : !g_16384_f32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c16384] {
      tile.store %zero, %A[%i] : !g_16384_f32
    } {layout = #many}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @every_replica_sets_its_register_and_one_adds_kernel
// CHECK: memref.store {{.*}} : memref<1xf32>
// CHECK: scf.if
// CHECK: llvm.atomicrmw fadd {{.*}} syncscope("device") monotonic
func.func @every_replica_sets_its_register_and_one_adds(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c32] strides [%c1] : !g_32_f32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" {layout = #replicated} : !f_32_f32
    tile.parallel [%i] in [%c32] {
      tile.store %one, %f[%i] : !f_32_f32
      %x = tile.load %f[%i] : !f_32_f32
      %old = tile.atomic <add> %x, %A[%i] : !g_32_f32
    } {layout = #replicated}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @iterations_share_an_inner_loop_kernel
// CHECK: scf.for
// CHECK-COUNT-3: tile.print
// CHECK-NEXT: }
func.func @iterations_share_an_inner_loop(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c384 = arith.constant 384 : i32
  tile.kernel [%bx] in [%c1] {
    tile.parallel [%i] in [%c384] {
      scf.for %k = %c0 to %n step %c1 : i32 {
        tile.print "x"
      }
    } {layout = #three}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @loop_over_registers_is_unrolled_kernel
// CHECK: memref.store %{{.*}}[%c0] : memref<2xf32>
// CHECK: memref.store %{{.*}}[%c1] : memref<2xf32>
func.func @loop_over_registers_is_unrolled(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c1] strides [%c1] : !g_1_f32
  tile.kernel [%bx] in [%c1] {
    %own = tile.alloc "own" : !l_2_f32
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      tile.store %one, %own[%k] : !l_2_f32
    }
    %x = tile.load %own[%c1] : !l_2_f32
    tile.store %x, %A[%c0] : !g_1_f32
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @loop_over_memory_is_not_kernel
// CHECK: scf.for
func.func @loop_over_memory_is_not(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c2] strides [%c1] : !g_2_f32
  tile.kernel [%bx] in [%c1] {
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      tile.store %one, %A[%k] : !g_2_f32
    }
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @dependent_iterations_keep_their_order_kernel
// CHECK: memref.load
// CHECK: memref.store
// CHECK: memref.load
// CHECK: memref.store
func.func @dependent_iterations_keep_their_order(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c3] strides [%c1] : !g_3_f32
  tile.kernel [%bx] in [%c1] {
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      %x = tile.load %A[%k] : !g_3_f32
      %next = arith.addi %k, %c1 : i32
      tile.store %x, %A[%next] : !g_3_f32
    } {tile.vectorize}
  } {threads = 128}
  return
}

// CHECK-LABEL: llvm.func @spin_kernel
// CHECK: scf.while
// CHECK: llvm.load {{.*}} atomic acquire
// CHECK: scf.condition
func.func @spin(%flag_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %Flag = tile.tensor "Flag" %flag_ptr : !tile.ptr sizes [%c1] strides [%c1] : !g_1_i32
  tile.kernel [%bx] in [%c1] {
    scf.while : () -> () {
      %flag = tile.load %Flag[%c0] {order = #tile.order<acquire>} : !g_1_i32
      %unset = arith.cmpi eq, %flag, %c0 : i32
      scf.condition(%unset)
    } do {
      scf.yield
    }
  } {threads = 128}
  return
}
