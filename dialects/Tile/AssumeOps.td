//===- AssumeOps.td - What an author promises of integers ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_AssumeOp : Tile_Op<"assume", [Tile_Ordered]> {
  let summary = "States that a condition holds";
  let description = [{
    What follows is undefined if it does not. The simulator and the reference
    interpreter then report `message`; a GPU runs no code for this op.

    ```mlir
    tile.assume %true, "the row is in range"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Tile_AssumedOp : Tile_Op<"assumed",
    [NoMemoryEffect, AllTypesMatch<["value", "result"]>]> {
  let summary = "An integer, with what an assumption says of it";
  let description = [{
    The result is `value`. It is a multiple of `multiple`, lies from `low` to
    `high`, and is less than `limit`. All this follows from `condition`, which
    is as for `tile.assume`.

    Unlike that op it keeps nothing else in order, and goes when its result is
    unused. But it must not run where the assumption would not have.

    ```mlir
    %start = tile.assumed %i below %m : i32 if %true, "it is aligned" {multiple = 8, low = 0} : i32
    ```
  }];
  let arguments = (ins
    AnyTypeOf<[I32, I64]>:$value, Optional<AnyTypeOf<[I32, I64]>>:$limit,
    I1:$condition, StrAttr:$message,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$multiple,
    OptionalAttr<I64Attr>:$low, OptionalAttr<I64Attr>:$high);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = [{
    $value (`below` $limit^ `:` type($limit))? `if` $condition `,` $message
    attr-dict `:` type($result)
  }];
}
