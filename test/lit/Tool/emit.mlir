// The installed command, in a pipe. test_opt.py has the rest of its flags.
// RUN: tile-opt %s --emit=gpu --target=sm_80 -o %t
// RUN: FileCheck %s --check-prefix=GPU < %t
// RUN: tile-opt --emit=ptx < %t | FileCheck %s --check-prefix=PTX

!g_128_f32 = memref<128xf32, #tile.scope<global>>

// GPU: tile.target = "sm_80"
// GPU: tile.launch @ones_kernel
// GPU: llvm.func @ones_kernel
// PTX: .target sm_80
// PTX: .entry ones_kernel
// PTX: st.global
func.func @ones(%a_ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %a_ptr : !tile.ptr sizes [%c128] strides [%c1] : !g_128_f32
  tile.kernel [%bx] in [%c1] {
    tile.fill %one, %A : !g_128_f32
  } {threads = 128}
  return
}
