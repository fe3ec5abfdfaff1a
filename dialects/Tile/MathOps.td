//===- MathOps.td - Scalar ops that arith and math lack ----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TILE_MATH_OPS
#define TILEC_TILE_MATH_OPS

class Tile_StringAmong<list<string> cases>
    : ConfinedAttr<StrAttr, [AttrConstraint<
          CPred<"::llvm::is_contained({\"" # !interleave(cases, "\", \"") #
                "\"}, ::llvm::cast<::mlir::StringAttr>($_self).getValue())">,
          "that is one of " # !interleave(cases, ", ")>]>;

def Tile_RoundingAttr : Tile_StringAmong<["nearest", "zero", "up", "down"]>;

def Tile_RoundedOp : Tile_Op<"rounded", [
    Pure, SameOperandsAndResultType,
    PredOpTrait<"it has as many operands as its function takes", CPred<[{
      $_op.getNumOperands() == ::llvm::StringSwitch<unsigned>(getFunction())
          .Case("rcp", 1).Case("sqrt", 1).Case("fma", 3).Default(2)}]>>]> {
  let summary = "IEEE 754 arithmetic with a stated rounding";
  let description = [{
    The exact result is rounded once: to the `nearest` float, with ties to even,
    toward `zero`, `up` or `down`. It is never approximated, and keeps subnormals.

    ```mlir
    %upper = tile.rounded "div" "up" %float, %float : f32
    ```
  }];
  let arguments = (ins
      Tile_StringAmong<["add", "mul", "div", "rcp", "sqrt", "fma"]>:$function,
      Tile_RoundingAttr:$rounding, Variadic<AnyTypeOf<[F32, F64]>>:$inputs);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$function $rounding $inputs attr-dict `:` type($result)";
}

def Tile_RoundedCastOp : Tile_Op<"rounded_cast", [
    Pure,
    PredOpTrait<"a float is converted to a narrower one", CPred<[{
      ::llvm::isa<::mlir::IntegerType>($value.getType()) ||
      $value.getType().getIntOrFloatBitWidth() >
          $result.getType().getIntOrFloatBitWidth()}]>>]> {
  let summary = "Converts to a float with a stated rounding";
  let description = [{
    An integer is signed, unless the op has `unsigned`.

    ```mlir
    %truncated = tile.rounded_cast "zero" %float : f32 to f16
    ```
  }];
  let arguments = (ins Tile_RoundingAttr:$rounding,
                       AnyTypeOf<[I32, I64, F32, F64]>:$value,
                       UnitAttr:$is_unsigned);
  let results = (outs AnyTypeOf<[F16, BF16, F32, F64]>:$result);
  let assemblyFormat = [{
    $rounding (`unsigned` $is_unsigned^)? $value attr-dict `:` type($value) `to`
    type($result)
  }];
}

def Tile_LibdeviceOp : Tile_Op<"libdevice", [Pure]> {
  let summary = "A function of CUDA's math library that `math` has no op for";
  let description = [{
    `function` is its name in C for `double`, whatever the result's type.

    ```mlir
    %quantile = tile.libdevice "erfinv"(%float) : (f32) -> f32
    ```
  }];
  let arguments = (ins StrAttr:$function,
                       Variadic<AnyTypeOf<[I32, F32, F64]>>:$inputs);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = [{
    $function `` `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)
  }];
}

def Tile_ClockOp : Tile_Op<"clock", [Tile_Ordered]> {
  let summary = "Reads the multiprocessor's count of cycles";
  let description = [{
    ```mlir
    %cycles = tile.clock
    ```
  }];
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

#endif // TILEC_TILE_MATH_OPS
