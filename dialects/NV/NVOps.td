//===- NVOps.td - NVIDIA instructions that upstream lacks ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_NV_OPS
#define TILEC_NV_OPS

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def NV_Dialect : Dialect {
  let name = "nv";
  let cppNamespace = "::tilec::nv";
  let summary = "NVIDIA instructions that `nvgpu` and `nvvm` cannot express";
  let description = [{
    Each op is one instruction. The simulator runs them as they are, and the
    last lowering turns them into inline PTX.

    Upstream's wgmma ops take no A from registers, need a constant scale for the
    accumulator, and have a wait with no operands, which LLVM may move reads of
    the accumulator across. These keep the accumulator in a memref that becomes
    scalar registers, and tie it to the fence and the wait.
  }];
}

class NV_Op<string mnemonic, list<Trait> traits = []>
    : Op<NV_Dialect, mnemonic, traits>;

def NV_Accumulator : Type<CPred<"::tilec::nv::isAccumulator($_self)">,
    "flat static memref of f32, i32 or pairs of f16", "::mlir::MemRefType">;
def NV_Words : FixedVectorOfLengthAndType<[4], [I32]>;
def NV_Ordered : MemoryEffects<[MemRead, MemWrite]>;

def NV_TensorMapOp : NV_Op<"tensor_map", [Pure]> {
  let summary = "Encodes a TMA descriptor on the host";
  let description = [{
    `tensor` is a `tile.tensor`. `box` has an extent for each of its dimensions
    in `dims`, outermost first; the others have size 1. `swizzle` is 0, 32, 64 or
    128 bytes. A row of the box is a multiple of 16 bytes, and no wider than the
    swizzle if there is one. A `tile.launch` passes the 128 bytes by value.
    A `padded` load gives 4-bit elements the layout of an `unpacked` buffer.
    A `tf32` load rounds f32 elements to the nearest TF32, with ties to even.
    A `typed` map has the tensor's element type, which a reduction through it
    needs; any other has unsigned integers of that width.

    ```mlir
    %map = nv.tensor_map %tensor dims [0, 1] box [64, 64] swizzle 128
        : memref<?x64xf16, #tile.scope<global>> to !llvm.ptr
    ```
  }];
  let arguments = (ins AnyMemRef:$tensor, DenseI64ArrayAttr:$dims,
                       DenseI64ArrayAttr:$box, I64Attr:$swizzle,
                       UnitAttr:$padded, UnitAttr:$tf32, UnitAttr:$typed);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $tensor `dims` $dims `box` $box `swizzle` $swizzle attr-dict
    `:` type($tensor) `to` type($result)
  }];
  let hasVerifier = 1;
}

def NV_WgmmaOp : NV_Op<"wgmma", [NV_Ordered]> {
  let summary = "`wgmma.mma_async` of shape m64 x `n` x 32 bytes";
  let description = [{
    The accumulator is the `n / 2` elements of `accumulator` from `first`, in
    the instruction's register order. It is added to if `keep` is true, and
    replaced if not. `a` is a matrix descriptor or four registers, and `b` a
    descriptor. `a_type` and `b_type` are `f16`, `bf16`, `tf32`, `e4m3`, `e5m2`,
    `s8` or `u8`. A transposed operand is MN-major.

    With `metadata` it is `wgmma.mma_async.sp`: `a` is 2:4 sparse, and `b` is 64
    bytes deep. `selector` says which two lanes of each four give the metadata,
    and is 0 for 8-bit types, whose metadata takes all four. Like a register
    of `a`, it is read until the instruction is complete.

    All threads of a warpgroup issue it, after an `nv.wgmma_fence`. It is
    complete at the `nv.wgmma_wait` that covers its commit group.

    ```mlir
    nv.wgmma n 128 "f16" %bytes : i64, "f16" %bytes into %flat[64] keep %true {transpose_b}
        : memref<128xf32>
    ```
  }];
  let arguments = (ins I64Attr:$n, StrAttr:$a_type, AnyTypeOf<[I64, NV_Words]>:$a,
                       StrAttr:$b_type, I64:$b, NV_Accumulator:$accumulator,
                       I64Attr:$first, I1:$keep, Optional<I32>:$metadata,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$selector,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b);
  let assemblyFormat = [{
    `n` $n $a_type $a `:` type($a) `,` $b_type $b `into` $accumulator `[` $first `]`
    `keep` $keep (`metadata` $metadata^)? attr-dict `:` type($accumulator)
  }];
  let hasVerifier = 1;
}

def NV_WgmmaFenceOp : NV_Op<"wgmma_fence", [NV_Ordered]> {
  let summary = "`wgmma.fence`, after all earlier writes to `accumulators`";
  let description = [{
    An accumulator that only wgmmas have touched since its last fence need not be
    listed, and must not be while one of them is in flight. Nor need one that a
    wgmma replaces, with a `keep` that is the constant false.

    ```mlir
    nv.wgmma_fence %flat : memref<128xf32>
    ```
  }];
  let arguments = (ins Variadic<NV_Accumulator>:$accumulators);
  let assemblyFormat =
      "`` custom<OperandsIfAny>($accumulators, type($accumulators)) attr-dict";
}

def NV_WgmmaWaitOp : NV_Op<"wgmma_wait", [NV_Ordered]> {
  let summary = "`wgmma.wait_group`, before all later reads of `accumulators`";
  let description = [{
    ```mlir
    nv.wgmma_wait pending 0, %flat : memref<128xf32>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending,
                       Variadic<NV_Accumulator>:$accumulators);
  let assemblyFormat = [{
    `pending` $pending (`,` $accumulators^ `:` type($accumulators))? attr-dict
  }];
}

def NV_PinOp : NV_Op<"pin", [NV_Ordered, SameOperandsAndResultType]> {
  let summary = "Makes LLVM have four registers ready at this point";
  let description = [{
    The result is the operand. Without it LLVM sinks the arithmetic that makes a
    wgmma's A registers below the fence, and ptxas then serialises the wgmma.

    ```mlir
    %pinned = nv.pin %registers : vector<4xi32>
    ```
  }];
  let arguments = (ins NV_Words:$value);
  let results = (outs NV_Words:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def NV_PackF8Op : NV_Op<"pack_f8", [Pure]> {
  let summary = "`cvt.rn.satfinite` of two f32 to a pair of `e4m3` or `e5m2`";
  let description = [{
    `low` goes to the low byte.

    ```mlir
    %pair = nv.pack_f8 "e4m3" %float, %float
    ```
  }];
  let arguments = (ins StrAttr:$format, F32:$low, F32:$high);
  let results = (outs I16:$result);
  let assemblyFormat = "$format $low `,` $high attr-dict";
  let hasVerifier = 1;
}

def NV_UnpackF8Op : NV_Op<"unpack_f8", [Pure]> {
  let summary = "`cvt.rn.f16x2` of a pair of `e4m3` or `e5m2`";
  let description = [{
    The low byte becomes the low half of the result.

    ```mlir
    %halves = nv.unpack_f8 "e4m3" %short
    ```
  }];
  let arguments = (ins StrAttr:$format, I16:$pair);
  let results = (outs I32:$result);
  let assemblyFormat = "$format $pair attr-dict";
  let hasVerifier = 1;
}

#endif // TILEC_NV_OPS
