// RUN: tile-opt %s --tile-expand --split-input-file --verify-diagnostics | FileCheck %s

!g_2_f32 = memref<2xf32, #tile.scope<global>>

// Parameters are those that the kernel uses, and constants are not among them.
// CHECK: memref.global @shared : memref<0xi8, 3> {alignment = 1024
// CHECK-LABEL: func.func @parameters
// CHECK-SAME: (%{{.*}}: f32, %[[N:.*]]: i32, %[[A:.*]]: !tile.ptr)
// CHECK: tile.launch @parameters_kernel grid [%[[N]], %c2_i32] (%[[A]] : !tile.ptr)
// CHECK-SAME: {shared_bytes = 512 : i64, threads = 64 : i64}
// CHECK-LABEL: llvm.func @parameters_kernel
// CHECK-SAME: (%{{[^ ]*}}: !llvm.ptr<1>) attributes {nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>
// CHECK: nvvm.read.ptx.sreg.ctaid.y
// CHECK: tile.memref_at "A"
func.func @parameters(%unused: f32, %n: i32, %a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c2] strides [%c1] : !g_2_f32
  tile.kernel [%bx, %by] in [%n, %c2] {
    tile.store %one, %A[%by] : !g_2_f32
  } {shared_bytes = 512, threads = 64}
  return
}

// -----

// CHECK-LABEL: func.func @two
// CHECK: tile.launch @two_kernel grid
// CHECK: tile.launch @two_kernel_1 grid {{.*}} {persistent,
// CHECK: llvm.func @two_kernel()
// CHECK: llvm.func @two_kernel_1(
// CHECK: nvvm.read.ptx.sreg.nctaid.x
func.func @two(%n: i32) {
  tile.kernel [%bx] in [%n] {
  } {threads = 32}
  tile.kernel [%bx] in [%n] {
    tile.scheduler <static> in [%n] {
    ^tile(%x: i32):
    }
  } {threads = 32, persistent}
  return
}

// -----

!f_64_f32 = memref<64xf32, #tile.scope<fragment>>

func.func @earlier_pass_did_not_run() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel [%bx] in [%c1] {
    %f = tile.alloc "f" : !f_64_f32
    // expected-error @below {{tile.fill cannot be expanded; did an earlier pass not run?}}
    tile.fill %zero, %f : !f_64_f32
  } {threads = 128}
  return
}

// -----

func.func @carried_value() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel [%bx] in [%c1] {
    // expected-error @below {{a loop in a kernel cannot carry values}}
    %last = scf.for %k = %c0 to %c8 step %c1 iter_args(%x = %c0) -> i32 : i32 {
      scf.yield %k : i32
    }
  } {threads = 128}
  return
}

// -----

!g_4_f8 = memref<4xf8E4M3FN, #tile.scope<global>>

func.func @atomic_on_a_narrow_float(%a_ptr: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c4] strides [%c1] : !g_4_f8
  tile.kernel [%bx] in [%c1] {
    %x = tile.load %A[%c0] : !g_4_f8
    // expected-error @below {{there are no atomics on float8_e4m3fn}}
    %old = tile.atomic <add> %x, %A[%c1] : !g_4_f8
  } {threads = 128}
  return
}
