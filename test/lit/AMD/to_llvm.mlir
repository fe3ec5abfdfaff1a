// RUN: tile-opt %s --target gfx942 --amd-lower-calls | FileCheck %s --check-prefix=CALLS
// RUN: tile-opt %s --target gfx942 --amd-expand-math | FileCheck %s --check-prefix=MATH
// RUN: tile-opt %s --target gfx942 --amd-lower-calls --amd-expand-math --amd-to-llvm | FileCheck %s --check-prefix=LLVM
// RUN: tile-opt %s --target gfx942 --emit amdgcn | FileCheck %s --check-prefix=ASM
// RUN: tile-opt %s --target gfx942 --emit hsaco | llvm-objdump --disassemble - | FileCheck %s --check-prefix=OBJECT
// RUN: not tile-opt %s --target gfx942 --emit ptx 2>&1 | FileCheck %s --check-prefix=STAGE

// CALLS: llvm.amdgcn.exp2
// CALLS: llvm.trap
// CALLS: syncscope("agent")

// MATH-NOT: math.tanh
// MATH: math.fma {{.*}} : f64
// MATH-NOT: math.tanh

// LLVM: llvm.alloca {{.*}} -> !llvm.ptr<5>

// ASM: .amdhsa_code_object_version 5
// ASM: .amdhsa_kernel kernel

// OBJECT: <kernel>:
// OBJECT: global_atomic_add_f32

// STAGE: gfx942 has no stage ptx; use amdgcn or hsaco
llvm.func @kernel(%out: !llvm.ptr<1>, %x: f32, %ok: i1) attributes {rocdl.kernel} {
  %c0 = arith.constant 0 : index
  %registers = memref.alloca() : memref<1xf32>
  %fast = math.exp2 %x fastmath<afn> : f32
  %slow = math.tanh %fast : f32
  memref.store %slow, %registers[%c0] : memref<1xf32>
  %value = memref.load %registers[%c0] : memref<1xf32>
  tile.assert %ok, "not ok"
  %old = llvm.atomicrmw fadd %out, %value syncscope("device") monotonic : !llvm.ptr<1>, f32
  llvm.return
}
