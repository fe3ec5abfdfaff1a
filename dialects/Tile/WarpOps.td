//===- WarpOps.td - Instructions of one thread or one warp --*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

// What an instruction takes from each thread: usually a `tile.slice` whose
// origin depends on the thread.
class Tile_RunIn<string scope, string summary>
    : ConfinedType<Tile_BufferIn<[scope], summary>,
                   [HasStaticShapePred, HasAnyRankOfPred<[1]>],
                   "static one-dimensional " # summary, "::mlir::MemRefType">;
def Tile_GlobalRun : Tile_RunIn<"Global", "global buffer">;
def Tile_SharedRun : Tile_RunIn<"Shared", "shared buffer">;
def Tile_LocalRun : Tile_RunIn<"Local", "local buffer">;

def Tile_RegistersOp : Tile_Op<"registers", [
    Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Names the thread's own part of a fragment";
  let description = [{
    Element `r` of the result is register `r` in the fragment's layout, which
    the program must therefore state.

    ```mlir
    %own = tile.registers %fragment
        : memref<64x64xf32, #tile.scope<fragment>> to memref<32xf32, #tile.scope<local>>
    ```
  }];
  let arguments = (ins Tile_Fragment:$source);
  let results = (outs Tile_LocalRun:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Tile_AsyncCopyOp : Tile_Op<"async_copy", [
    AllShapesMatch<["source", "target"]>,
    AllElementTypesMatch<["source", "target"]>]> {
  let summary = "Starts to move a few elements to shared memory";
  let description = [{
    Each thread that reaches it copies its own 4, 8 or 16 bytes, or writes zeros
    if `condition` is false. The copy joins the thread's next `tile.commit`.
    Until the `tile.await` that covers that, the target's contents are undefined.

    ```mlir
    %from = tile.slice %tensor[%i, %j] dims [1]
        : memref<?x64xf16, #tile.scope<global>> to memref<8xf16, #tile.scope<global>>
    %to = tile.slice %shared[%i, %j] dims [1]
        : memref<64x64xf16, #tile.scope<shared>> to memref<8xf16, #tile.scope<shared>>
    tile.async_copy %from to %to if %true
        : memref<8xf16, #tile.scope<global>> to memref<8xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_GlobalRun, "", [MemRead]>:$source,
                       Arg<Tile_SharedRun, "", [MemWrite]>:$target,
                       Optional<I1>:$condition);
  let assemblyFormat = [{
    $source `to` $target (`if` $condition^)? attr-dict
    `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_LoadMatricesOp : Tile_Op<"load_matrices"> {
  let summary = "Loads 1, 2 or 4 matrices of 8x8 16-bit values, as `ldmatrix`";
  let description = [{
    The 32 lanes of a warp run it together. The 16 bytes of `row` in lane
    `8 * m + r` are row `r` of matrix `m`; other lanes' are not read. `target`
    has 4 bytes for each matrix. Lane `l` gets values `2 * (l % 4)` and the next
    of row `l / 4`, or of that column with `transpose`.

    ```mlir
    %row = tile.slice %shared[%i, %j] dims [1]
        : memref<64x64xf16, #tile.scope<shared>> to memref<8xf16, #tile.scope<shared>>
    %a = tile.alloc "a" : memref<8xf16, #tile.scope<local>>
    tile.load_matrices %row to %a {transpose}
        : memref<8xf16, #tile.scope<shared>> to memref<8xf16, #tile.scope<local>>
    ```
  }];
  let arguments = (ins Arg<Tile_SharedRun, "", [MemRead]>:$row,
                       Arg<Tile_LocalRun, "", [MemWrite]>:$target,
                       UnitAttr:$transpose);
  let assemblyFormat = "$row `to` $target attr-dict `:` type($row) `to` type($target)";
  let hasVerifier = 1;
}

class Tile_MultiplyOp<string mnemonic> : Tile_Op<mnemonic> {
  dag matrices = (ins
    ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>:$shape,
    Arg<Tile_LocalRun, "", [MemRead]>:$a, Arg<Tile_LocalRun, "", [MemRead]>:$b,
    Arg<Tile_LocalRun, "", [MemRead, MemWrite]>:$c);
  let assemblyFormat = [{
    $shape $a `,` $b `into` $c attr-dict `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_MultiplyOp<"mma"> {
  let summary = "Multiplies matrices in a warp's registers, as `mma.sync`";
  let description = [{
    `c += a * b`, where `shape` is `[m, n, k]`. The 32 lanes of a warp run it
    together, and each gives its elements in the order that PTX defines for the
    `row.col` form. f32 inputs are truncated to TF32, or with `round` rounded to
    the nearest. Integer sums wrap, unless they `saturate`.

    ```mlir
    %a = tile.alloc "a" : memref<8xf16, #tile.scope<local>>
    %b = tile.alloc "b" : memref<4xf16, #tile.scope<local>>
    %c = tile.alloc "c" : memref<4xf32, #tile.scope<local>>
    tile.mma [16, 8, 16] %a, %b into %c : memref<8xf16, #tile.scope<local>>,
        memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
    ```
  }];
  let arguments = !con(matrices, (ins UnitAttr:$saturate, UnitAttr:$round));
}

def Tile_MfmaOp : Tile_MultiplyOp<"mfma"> {
  let summary = "Multiplies matrices in a wave's registers, as MFMA";
  let description = [{
    `c += a * b`, where `shape` is `[m, n, k]`. The 64 lanes of a wave run it
    together, and each gives its elements in the order that CDNA defines. With
    `truncate`, f32 inputs lose their low 13 bits.

    ```mlir
    %a = tile.alloc "a" : memref<4xf16, #tile.scope<local>>
    %c = tile.alloc "c" : memref<4xf32, #tile.scope<local>>
    tile.mfma [16, 16, 16] %a, %a into %c : memref<4xf16, #tile.scope<local>>,
        memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
    ```
  }];
  let arguments = !con(matrices, (ins UnitAttr:$truncate));
}
