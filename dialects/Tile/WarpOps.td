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

    With `metadata` it is `mma.sp`: `a` is 2:4 sparse and holds half of its
    elements, and `selector` says which lanes' metadata counts.

    ```mlir
    %a = tile.alloc "a" : memref<8xf16, #tile.scope<local>>
    %b = tile.alloc "b" : memref<4xf16, #tile.scope<local>>
    %c = tile.alloc "c" : memref<4xf32, #tile.scope<local>>
    tile.mma [16, 8, 16] %a, %b into %c : memref<8xf16, #tile.scope<local>>,
        memref<4xf16, #tile.scope<local>>, memref<4xf32, #tile.scope<local>>
    ```
  }];
  let arguments = !con(matrices, (ins
    Optional<I32>:$metadata, DefaultValuedOptionalAttr<I64Attr, "0">:$selector,
    UnitAttr:$saturate, UnitAttr:$round));
  let assemblyFormat = [{
    $shape $a `,` $b `into` $c (`metadata` $metadata^)? attr-dict
    `:` type($a) `,` type($b) `,` type($c)
  }];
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

//===----------------------------------------------------------------------===//
// Lanes
//===----------------------------------------------------------------------===//

def Tile_MatchOp : Tile_Op<"match", [Tile_Ordered]> {
  let summary = "Finds the lanes of the warp that have the same value";
  let description = [{
    Bit `l` of the result is set if lane `l` is in `mask` and its `value` equals
    this lane's. With `all`, the result is 0 unless the lanes in `mask` all agree.

    ```mlir
    %peers = tile.match %i mask %m : i32
    ```
  }];
  let arguments = (ins Tile_Index:$value, I32:$mask, UnitAttr:$all);
  let results = (outs I32:$result);
  let assemblyFormat = "$value `mask` $mask attr-dict `:` type($value)";
}

def Tile_ActiveMaskOp : Tile_Op<"active_mask", [Tile_Ordered]> {
  let summary = "The lanes of the warp that run this together";
  let description = [{
    They include this lane, and no lane that does not reach the op.

    ```mlir
    %lanes = tile.active_mask
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_SyncLanesOp : Tile_Op<"sync_lanes", [Tile_Ordered]> {
  let summary = "Waits for the lanes in `mask`, as a `tile.barrier` for a warp does for all";
  let description = [{
    ```mlir
    tile.sync_lanes %m
    ```
  }];
  let arguments = (ins I32:$mask);
  let assemblyFormat = "$mask attr-dict";
}

def Tile_PrefetchOp : Tile_Op<"prefetch", [Tile_Ordered]> {
  let summary = "Asks for the cache line of a tensor's element";
  let description = [{
    The element is the first of `source`, and the line goes to the cache of that
    `level`. `uniform` is for the uniform cache of level 1, and `eviction` for
    level 2. No result depends on it, and outside the tensor it does nothing.

    ```mlir
    %element = tile.slice %tensor[%i, %j] dims [1]
        : memref<?x64xf16, #tile.scope<global>> to memref<1xf16, #tile.scope<global>>
    tile.prefetch %element level 2 : memref<1xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Tile_GlobalRun:$source,
    ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<2>]>:$level,
    UnitAttr:$uniform, OptionalAttr<Tile_EvictionAttr>:$eviction);
  let assemblyFormat = "$source `level` $level attr-dict `:` type($source)";
}

//===----------------------------------------------------------------------===//
// Warpgroups
//===----------------------------------------------------------------------===//

def Tile_SharedAddressOp : Tile_Op<"shared_address", [Pure]> {
  let summary = "The address in shared memory of a buffer's first element";
  let description = [{
    It is the address before the buffer's swizzle, as a matrix descriptor has it.

    ```mlir
    %start = tile.shared_address %shared : memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Tile_Shared:$source);
  let results = (outs I32:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Tile_WgmmaOp : Tile_Op<"wgmma", [AttrSizedOperandSegments]> {
  let summary = "Starts one `wgmma.mma_async` of a warpgroup";
  let description = [{
    `c += a * b`, or `c = a * b` if `keep` is false. The 128 threads run it
    together, and `c` has each one's elements of a tile with 64 rows, in PTX's
    order. `a` is 16 bytes of registers, or else `a_matrix` is its descriptor, as
    `b_matrix` is B's. `buffers` hold all that the descriptors may describe. A
    transposed operand is MN-major.

    It joins the next `tile.commit_group` of the `gemm` queue, and is complete at
    the `tile.await` that covers that. `chained` is as on `tile.gemm`.

    ```mlir
    %c = tile.alloc "c" : memref<32xf32, #tile.scope<local>>
    tile.wgmma f16 matrix %bytes, f16 matrix %bytes into %c keep %true
        in (%shared : memref<64x64xf16, #tile.scope<shared>>) : memref<32xf32, #tile.scope<local>>
    ```
  }];
  let arguments = (ins TypeAttr:$a_type, TypeAttr:$b_type,
                       Arg<Optional<Tile_LocalRun>, "", [MemRead]>:$a,
                       Optional<I64>:$a_matrix, I64:$b_matrix,
                       Arg<Tile_LocalRun, "", [MemRead, MemWrite]>:$c, I1:$keep,
                       Arg<Variadic<Tile_Shared>, "", [MemRead]>:$buffers,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b,
                       UnitAttr:$chained);
  let assemblyFormat = [{
    $a_type (`registers` $a^ `:` type($a))? (`matrix` $a_matrix^)? `,`
    $b_type `matrix` $b_matrix `into` $c `keep` $keep
    `in` ` ` `(` $buffers `:` type($buffers) `)` attr-dict `:` type($c)
  }];
  let hasVerifier = 1;
}
