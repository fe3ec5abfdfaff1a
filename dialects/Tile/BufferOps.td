//===- BufferOps.td - Buffers, views and their elements ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_TensorOp : Tile_Op<"tensor", [Pure, SameVariadicOperandSize]> {
  let summary = "Describes a tensor in global memory";
  let description = [{
    Element `(i, j, ...)` is `i * strides[0] + j * strides[1] + ...` elements
    after `base`, which is a pointer argument, a `tile.scratch` or an address.
    Reads outside `sizes` give `padding`, or zero if there is none. Tensors with
    different pointer arguments do not overlap where one is written, unless the
    arguments are in one `tile.overlap_set`.

    ```mlir
    %a = tile.tensor "A" %ptr : !tile.ptr sizes [%m, %c64] strides [%c64, %c1]
        : memref<?x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins StrAttr:$label,
                       AnyTypeOf<[Tile_PointerType, I64]>:$base,
                       Variadic<Tile_Index>:$sizes,
                       Variadic<Tile_Index>:$strides,
                       OptionalAttr<TypedAttrInterface>:$padding);
  let results = (outs Tile_Global:$result);
  let assemblyFormat = [{
    $label $base `:` type($base)
    custom<SizesAndStrides>($sizes, type($sizes), $strides, type($strides))
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ScratchOp : Tile_Op<"scratch"> {
  let summary = "Allocates global memory for one call of the program";
  let description = [{
    The bytes are not initialised, and all the program's kernels see them.

    With `grid_barrier` they are the counter of `T.sync_grid`. One kernel only
    clears it, and a cooperative one adds 2^31 to it at each barrier. A target
    whose driver provides such a counter may use that, and drop the first kernel.

    With `zeroed` they are zero, and only the next kernel uses them, which leaves
    them zero. So later kernels on the stream may get the same bytes, uncleared.

    ```mlir
    %workspace = tile.scratch %bytes
    ```
  }];
  let arguments = (ins I64:$bytes, UnitAttr:$grid_barrier, UnitAttr:$zeroed);
  let results = (outs Res<Tile_PointerType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
}

def Tile_PointerToIntOp : Tile_Op<"pointer_to_int", [Pure]> {
  let summary = "The address that a pointer holds";
  let description = [{
    ```mlir
    %number = tile.pointer_to_int %ptr
    ```
  }];
  let arguments = (ins Tile_PointerType:$pointer);
  let results = (outs I64:$result);
  let assemblyFormat = "$pointer attr-dict";
}

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "Allocates a buffer of a block or of a thread";
  let description = [{
    The shape is static, except that a shared buffer may have `sizes` from the
    host: one for each `?`, or how much it uses of its one static dimension. It
    then follows all the others in memory.

    The contents are not initialised. Passes add the
    attributes: `layout`; `stages`, the number of copies, which `tile.slot`
    chooses among; and `offset`, the position in shared memory in bytes, or in
    tensor memory in columns. There, the last two dimensions are a multiple of 64
    rows of whole 32-bit cells, and `unpacked` gives each element its own cell.
    The accumulator of a pair with 64 rows each is `folded`: the second half of
    its columns is in the upper 64 lanes. In swizzled shared memory, `unpacked`
    leaves 8 bytes free after every 16 elements of 4 bits.

    A `staging` buffer in shared memory is read only by TMA stores, which take
    all that is written to it. With `band`, each warp writes and stores its own
    that many rows, so that accesses to the buffer need only warp barriers.

    ```mlir
    %acc = tile.alloc "acc" : memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins
    StrAttr:$label, Variadic<I32>:$sizes,
    OptionalAttr<AnyAttrOf<[Tile_DistributedAttr, Tile_SwizzledAttr,
                            Tile_MappedAttr]>>:$layout,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$stages,
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset,
    UnitAttr:$unpacked, UnitAttr:$folded, UnitAttr:$staging,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$band);
  let results = (outs Res<Tile_BufferIn<["Shared", "Fragment", "Local", "Tmem"],
                                        "buffer outside global memory">,
                          "", [MemAlloc]>:$result);
  let assemblyFormat =
      "$label (`sizes` ` ` `[` $sizes^ `]`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "Names a box within a buffer";
  let description = [{
    Dimension `d` of the result runs along dimension `dims[d]` of the source,
    from `origin`. The source's other dimensions stay at their origin. The
    result's shape is static. It may hang over the edge of a global tensor:
    bounds are those of the underlying tensor, never of a slice.

    ```mlir
    %box = tile.slice %tensor[%i, %j] dims [0, 1]
        : memref<?x64xf16, #tile.scope<global>> to memref<64x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Tile_AnyBuffer:$source, Variadic<Tile_Index>:$origin,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Tile_AnyBuffer:$result);
  let assemblyFormat = [{
    $source `` custom<Indices>($origin, type($origin)) `dims` $dims attr-dict
    `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ClipOp : Tile_Op<"clip", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Ends a global tensor early in one dimension";
  let description = [{
    Elements from index `end` on in dimension `dim` count as outside the tensor:
    a read gives its padding, and a write is dropped.

    ```mlir
    %sequence = tile.clip %tensor dim 0 at %m : i32 : memref<?x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Tile_Global:$source, I64Attr:$dim, Tile_Index:$end);
  let results = (outs Tile_Global:$result);
  let assemblyFormat = [{
    $source `dim` $dim `at` $end `:` type($end) attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

def Tile_ViewOp : Tile_Op<"view", [Pure]> {
  let summary = "Gives a buffer's bits another shape or element type";
  let description = [{
    Both sides are read in row-major order, low bits first, and have the same
    static size in bits. A global tensor is viewed with another `tile.tensor`.

    ```mlir
    %words = tile.view %shared
        : memref<64x64xf16, #tile.scope<shared>> to memref<2048xi32, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Tile_BufferIn<["Shared", "Fragment", "Local"],
                                     "shared, fragment or local buffer">:$source);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_RemapOp : Tile_Op<"remap", [Pure, SingleBlock,
                                     AllTypesMatch<["source", "result"]>]> {
  let summary = "Stores a global tensor's elements in another order";
  let description = [{
    The region takes an element's indices and yields its offset from the
    tensor's base, in elements, in place of the one that the strides give.
    Bounds are checked on the indices.

    ```mlir
    %columns = tile.remap %tensor : memref<?x64xf16, #tile.scope<global>> {
    ^bb0(%row: i32, %column: i32):
      %start = arith.muli %column, %m : i32
      %offset = arith.addi %start, %row : i32
      tile.yield %offset : i32
    }
    ```
  }];
  let arguments = (ins Tile_Global:$source);
  let results = (outs Tile_Global:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$source attr-dict `:` type($source) $region";
  let hasRegionVerifier = 1;
}

class Tile_ElementOf<string value, string buffer>
    : TypesMatchWith<value # " has the buffer's element type", buffer, value,
                     "::tilec::tile::getScalarType($_self)">;

def Tile_AmongAttr : ConfinedAttr<StrAttr, [AttrConstraint<
    CPred<[{::llvm::is_contained({"device", "system"},
                                 ::llvm::cast<::mlir::StringAttr>($_self).getValue())}]>,
    "that is device or system">]>;

def Tile_LoadOp : Tile_Op<"load", [
    Tile_ElementOf<"result", "buffer">,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Reads one element";
  let description = [{
    With an `order`, which is `relaxed`, `acquire` or `seq_cst`, the read is
    atomic. `among` is then as on `tile.atomic`.

    ```mlir
    %element = tile.load %shared[%i, %j] : memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Tile_Buffer:$buffer, Variadic<Tile_Index>:$indices,
                       OptionalAttr<Tile_OrderAttr>:$order,
                       OptionalAttr<Tile_EvictionAttr>:$eviction,
                       OptionalAttr<Tile_AmongAttr>:$among);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = [{
    $buffer `` custom<Indices>($indices, type($indices)) attr-dict
    `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [Tile_ElementOf<"value", "buffer">]> {
  let summary = "Writes one element";
  let description = [{
    With an `order`, which is `relaxed`, `release` or `seq_cst`, the write is
    atomic. `among` is then as on `tile.atomic`.

    ```mlir
    tile.store %half, %shared[%i, %j] : memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Tile_Scalar:$value,
                       Arg<Tile_Buffer, "", [MemWrite]>:$buffer,
                       Variadic<Tile_Index>:$indices,
                       OptionalAttr<Tile_OrderAttr>:$order,
                       OptionalAttr<Tile_EvictionAttr>:$eviction,
                       OptionalAttr<Tile_AmongAttr>:$among);
  let assemblyFormat = [{
    $value `,` $buffer `` custom<Indices>($indices, type($indices)) attr-dict
    `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_AtomicOp : Tile_Op<"atomic", [
    AttrSizedOperandSegments, Tile_ElementOf<"value", "buffer">,
    Tile_ElementOf<"result", "buffer">,
    PredOpTrait<"only an exchange expects a value, of the element's type", CPred<[{
      !getExpected() || (getCombiner() == Combiner::Exchange &&
                         getExpected().getType() == getValue().getType())}]>>]> {
  let summary = "Combines a value into one element, atomically";
  let description = [{
    The result is the element's old value. The order is relaxed by default. In a
    `tile.parallel` it happens once for each iteration, however many threads run
    that iteration; on a local buffer, in the copy of one of those threads.

    On a tensor, it is atomic and ordered `among` the threads of the `device`, or
    of the `system`: other GPUs and the host too. The default is `system`, except
    in scratch memory and for a relaxed addition of floats with no use.

    An exchange with an `expected` value is a compare-and-swap.

    ```mlir
    %old = tile.atomic <add> %half, %tensor[%i, %j] : memref<?x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Tile_CombinerAttr:$combiner, Tile_Scalar:$value,
                       Arg<Tile_BufferIn<["Global", "Shared", "Local"],
                                         "global, shared or local buffer">,
                           "", [MemRead, MemWrite]>:$buffer,
                       Variadic<Tile_Index>:$indices,
                       Optional<AnySignlessInteger>:$expected,
                       OptionalAttr<Tile_OrderAttr>:$order,
                       OptionalAttr<Tile_AmongAttr>:$among);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = [{
    $combiner $value `,` $buffer `` custom<Indices>($indices, type($indices))
    (`if` $expected^ `:` type($expected))?
    attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_NarrowFloat : AnyTypeOf<[F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ,
                                  F8E8M0FNU, F4E2M1FN]>;

def Tile_NarrowOp : Tile_Op<"narrow", [Pure]> {
  let summary = "Converts to a float of 8 bits or fewer";
  let description = [{
    Rounds to nearest even. A value past the largest finite one, infinity
    included, becomes that one. NaN stays NaN, or becomes the largest value in
    `f4E2M1FN`, which has none. `f8E8M0FNU` ignores the sign and rounds up.

    ```mlir
    %small = tile.narrow %float : f8E4M3FN
    ```
  }];
  let arguments = (ins F32:$value);
  let results = (outs Tile_NarrowFloat:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Tile_WidenOp : Tile_Op<"widen", [Pure]> {
  let summary = "Converts a float of 8 bits or fewer to f32, exactly";
  let description = [{
    ```mlir
    %wide = tile.widen %byte : f8E4M3FN
    ```
  }];
  let arguments = (ins Tile_NarrowFloat:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}
