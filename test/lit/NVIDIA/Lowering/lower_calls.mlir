// RUN: tile-opt %s --nv-lower-calls --split-input-file | FileCheck %s --implicit-check-not=func.func

func.func @host() {
  return
}

// CHECK-LABEL: @libdevice
// CHECK: llvm.call @__nv_expf(%arg0)
// CHECK: llvm.call @__nv_exp(%arg1)
// CHECK: %[[WIDE:.*]] = arith.extf %arg2 : f16 to f32
// CHECK: %[[REST:.*]] = llvm.call @__nv_fmodf(%[[WIDE]],
// CHECK-NEXT: arith.truncf %[[REST]] : f32 to f16
llvm.func @libdevice(%float: f32, %double: f64, %half: f16) {
  %0 = math.exp %float : f32
  %1 = math.exp %double fastmath<afn> : f64
  %2 = arith.remf %half, %half : f16
  llvm.return
}

// CHECK-LABEL: @single_instructions
// CHECK-NEXT: math.sqrt %arg0 : f32
// CHECK-NEXT: arith.divf %arg0, %arg0 : f32
// CHECK-NEXT: arith.mulf %arg0, %arg0 : f32
// CHECK-NEXT: llvm.inline_asm "ex2.approx.ftz.f32 $0, $1;"
llvm.func @single_instructions(%x: f32) {
  %0 = math.sqrt %x : f32
  %1 = arith.divf %x, %x : f32
  %2 = arith.mulf %x, %x : f32
  %3 = math.exp2 %x fastmath<afn> : f32
  llvm.return
}

// CHECK-LABEL: @stated_roundings
// CHECK-NEXT: llvm.call_intrinsic "llvm.nvvm.sqrt.rm.f"(%arg0)
// CHECK: llvm.inline_asm "cvt.rp.f16.u64 $0, $1;"
// CHECK: llvm.call @__nv_erfinvf(%arg0)
llvm.func @stated_roundings(%x: f32, %n: i64) {
  %0 = tile.rounded "sqrt" "down" %x : f32
  %1 = tile.rounded_cast "up" unsigned %n : i64 to f16
  %2 = tile.libdevice "erfinv"(%x) : (f32) -> f32
  llvm.return
}

// CHECK-LABEL: @to_integers
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %arg0
// CHECK-NEXT: %[[WORD:.*]] = llvm.inline_asm "cvt.rzi.u8.f32 {{.*}} %[[WIDE]]
// CHECK-NEXT: arith.trunci %[[WORD]] : i32 to i8
// CHECK-NEXT: arith.fptosi %arg0 : f16 to i64
// CHECK-NEXT: arith.fptosi %arg1 : f64 to i32
llvm.func @to_integers(%half: f16, %double: f64) {
  %0 = arith.fptoui %half : f16 to i8
  %1 = arith.fptosi %half : f16 to i64
  %2 = arith.fptosi %double : f64 to i32
  llvm.return
}

// CHECK-LABEL: @diagnostics
// CHECK: llvm.store %{{.*}} : !llvm.struct<(i32, f64)>
// CHECK: llvm.call @vprintf
// CHECK: %[[FAILS:.*]] = arith.xori %arg2, %true
// CHECK-NEXT: scf.if %[[FAILS]]
// CHECK: llvm.call @__assertfail
llvm.func @diagnostics(%i: i32, %x: f64, %holds: i1) {
  tile.print "%d %f"(%i, %x : i32, f64)
  tile.assert %holds, "it holds"
  llvm.return
}

// -----

// CHECK-LABEL: @fast_math
// CHECK: %[[INVERSE:.*]] = llvm.inline_asm "rcp.approx.ftz.f32 {{.*}} %arg1
// CHECK-NEXT: arith.mulf %arg0, %[[INVERSE]]
// CHECK-NEXT: %[[LOG2:.*]] = llvm.inline_asm "lg2.approx.ftz.f32
// CHECK-NEXT: %[[LN2:.*]] = arith.constant 0.693147
// CHECK-NEXT: arith.mulf %[[LOG2]], %[[LN2]]
module attributes {tile.options = {fast_math = true}} {
  llvm.func @fast_math(%x: f32, %y: f32) {
    %0 = arith.divf %x, %y : f32
    %1 = math.log %x : f32
    llvm.return
  }
}
