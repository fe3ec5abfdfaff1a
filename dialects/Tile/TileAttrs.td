//===- TileAttrs.td - Attributes and types ------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TILE_ATTRS
#define TILEC_TILE_ATTRS

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "Tile/TileBase.td"

//===----------------------------------------------------------------------===//
// Enumerations
//===----------------------------------------------------------------------===//

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tilec::tile";
  let genSpecializedAttr = 0;
}

class Tile_EnumAttr<Tile_Enum values, string mnemonic>
    : EnumAttr<Tile_Dialect, values, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def Tile_Scope : Tile_Enum<"Scope", "where a buffer lives", [
  I32EnumAttrCase<"Global", 0, "global">,
  I32EnumAttrCase<"Shared", 1, "shared">,
  I32EnumAttrCase<"Fragment", 2, "fragment">,
  I32EnumAttrCase<"Local", 3, "local">,
  I32EnumAttrCase<"Tmem", 4, "tmem">]>;
def Tile_ScopeAttr : Tile_EnumAttr<Tile_Scope, "scope"> {
  let description = [{
    `global` is device memory and `shared` belongs to one block. A `fragment` is
    one tile spread over the registers of a block. Each thread has its own copy
    of a `local` buffer. `tmem` is a block's tensor memory, which only copies,
    fills and gemms can reach.
  }];
}

def Tile_Combiner : Tile_Enum<"Combiner", "how two values become one", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">,
  I32EnumAttrCase<"MaxNaN", 3, "max_nan">,
  I32EnumAttrCase<"MinNaN", 4, "min_nan">,
  I32EnumAttrCase<"And", 5, "and">,
  I32EnumAttrCase<"Or", 6, "or">,
  I32EnumAttrCase<"Xor", 7, "xor">,
  I32EnumAttrCase<"Exchange", 8, "exchange">,
  I32EnumAttrCase<"Increment", 9, "increment">,
  I32EnumAttrCase<"Decrement", 10, "decrement">]>;
def Tile_CombinerAttr : Tile_EnumAttr<Tile_Combiner, "combiner"> {
  let description = [{
    `max` and `min` prefer a number to a NaN; `max_nan` and `min_nan` prefer the
    NaN. The others are for atomics only. `exchange` keeps the new value.
    `increment` and `decrement` step the old value through 0 to the new one,
    and wrap; both are read as unsigned.
  }];
}

def Tile_Order : Tile_Enum<"Order", "a memory order, as in C++", [
  I32EnumAttrCase<"Relaxed", 0, "relaxed">,
  I32EnumAttrCase<"Acquire", 1, "acquire">,
  I32EnumAttrCase<"Release", 2, "release">,
  I32EnumAttrCase<"AcqRel", 3, "acq_rel">,
  I32EnumAttrCase<"SeqCst", 4, "seq_cst">]>;
def Tile_OrderAttr : Tile_EnumAttr<Tile_Order, "order">;

def Tile_Policy : Tile_Enum<"Policy", "how warps would best share a gemm", [
  I32EnumAttrCase<"Square", 0, "square">,
  I32EnumAttrCase<"Rows", 1, "rows">,
  I32EnumAttrCase<"Columns", 2, "columns">]>;
def Tile_PolicyAttr : Tile_EnumAttr<Tile_Policy, "policy">;

def Tile_Shuffle : Tile_Enum<"Shuffle", "which lane a shuffle reads", [
  I32EnumAttrCase<"Index", 0, "index">,
  I32EnumAttrCase<"Xor", 1, "xor">,
  I32EnumAttrCase<"Up", 2, "up">,
  I32EnumAttrCase<"Down", 3, "down">]>;
def Tile_ShuffleAttr : Tile_EnumAttr<Tile_Shuffle, "shuffle">;

def Tile_Eviction : Tile_Enum<"Eviction", "how soon the L2 cache drops data", [
  I32EnumAttrCase<"First", 0, "first">,
  I32EnumAttrCase<"Last", 1, "last">]>;
def Tile_EvictionAttr : Tile_EnumAttr<Tile_Eviction, "eviction"> {
  let description = [{
    A hint on an access to global memory: `first` suits data that is used once,
    and `last` data that is used again and again.
  }];
}

def Tile_ClusterShape : ConfinedAttr<DenseI64ArrayAttr, [
    DenseArrayCount<3>, DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>;

def Tile_Dispatch : Tile_Enum<"Dispatch", "how a scheduler shares out tiles", [
  I32EnumAttrCase<"Static", 0, "static">,
  I32EnumAttrCase<"Dynamic", 1, "dynamic">,
  I32EnumAttrCase<"StreamK", 2, "stream_k">]>;
def Tile_DispatchAttr : Tile_EnumAttr<Tile_Dispatch, "dispatch">;

def Tile_Queue : Tile_Enum<"Queue", "a kind of asynchronous work", [
  I32EnumAttrCase<"Gemm", 0, "gemm">,
  I32EnumAttrCase<"Load", 1, "load">,
  I32EnumAttrCase<"Store", 2, "store">,
  I32EnumAttrCase<"Tmem", 3, "tmem">]>;
def Tile_QueueAttr : Tile_EnumAttr<Tile_Queue, "queue">;

def Tile_Role : Tile_Enum<"Role", "what the compiler made a partition for", [
  I32EnumAttrCase<"Producer", 0, "producer">,
  I32EnumAttrCase<"Mma", 1, "mma">,
  I32EnumAttrCase<"Consumer", 2, "consumer">]>;
def Tile_RoleAttr : Tile_EnumAttr<Tile_Role, "role">;

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

def Tile_DistributedAttr : AttrDef<Tile_Dialect, "Distributed"> {
  let mnemonic = "distributed";
  let summary = "Which element each register of each thread holds";
  let description = [{
    The thread number and the register number are each written in mixed radix,
    lowest digit first, as a list of `radix:stride`. Summing digit times stride
    gives a row-major position in `padded`, a shape at least as large as the
    tile. Positions outside the tile hold nothing. A thread digit with stride 0
    replicates the tile. The digits may stop within the last row of `padded`,
    once they have passed the tile's last element.

    Here 32 threads hold a 16x8 tile. Thread `t` has columns `2 * (t % 4)` and
    the next, of rows `t / 4` and `t / 4 + 8`:

    ```mlir
    #tile.distributed<padded = [16, 8], threads = [4:2, 8:8], registers = [2:1, 2:64]>
    ```

    On a `tile.parallel` it says which iterations each thread runs.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$padded,
                        ArrayRefParameter<"int64_t">:$threads,
                        ArrayRefParameter<"int64_t">:$registers);
  let assemblyFormat = [{
    `<` `padded` `=` custom<Integers>($padded) `,`
        `threads` `=` custom<Digits>($threads) `,`
        `registers` `=` custom<Digits>($registers) `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getNumThreads() const;
    /// How many positions of `padded`, from the first, the digits number.
    int64_t getNumPositions() const;
  }];
}

def Tile_SwizzledAttr : AttrDef<Tile_Dialect, "Swizzled"> {
  let mnemonic = "swizzled";
  let summary = "Where each element of a shared buffer is stored";
  let description = [{
    The last two dimensions are cut into *panels* that are `bytes` wide and as
    high as the tile, rounded up to 8 rows. The panels follow each other, and
    each is row-major. A byte offset `a` then becomes
    `a ^ (a >> 7 & bytes / 16 - 1) << 4`, which spreads a column over the banks.
    `bytes` is 16, 32, 64 or 128. A buffer with no layout is row-major. In panels
    of 128 bytes, `chunk = 32` makes that `a ^ (a >> 7 & 3) << 5`.

    ```mlir
    #tile.swizzled<bytes = 128>
    ```
  }];
  let parameters = (ins "int64_t":$bytes,
                        DefaultValuedParameter<"int64_t", "16">:$chunk);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_MappedAttr : AttrDef<Tile_Dialect, "Mapped"> {
  let mnemonic = "mapped";
  let summary = "Any formula for where a shared buffer stores each element";
  let description = [{
    The map takes an element's indices, and its last result is the element's
    offset, which is less than `size`. Both count elements. Symbol `s` stands
    for the exclusive or of results `2 * s` and `2 * s + 1`, which use only
    earlier symbols. No two elements may have the same offset.

    Here each of 32 rows has its 32 elements in another order:

    ```mlir
    #tile.mapped<affine_map<(i, j)[s] -> (i, j, 32 * i + s)>, size = 1024>
    ```
  }];
  let parameters = (ins "::mlir::AffineMapAttr":$map, "int64_t":$size);
  let assemblyFormat = "`<` $map `,` `size` `=` $size `>`";
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

def Tile_PointerType : TypeDef<Tile_Dialect, "Pointer"> {
  let mnemonic = "ptr";
  let summary = "An address in global memory";
}

def Tile_ChannelType : TypeDef<Tile_Dialect, "Channel"> {
  let mnemonic = "channel";
  let summary = "A ring of slots that a producer fills and a consumer frees";
}

def Tile_MBarriersType : TypeDef<Tile_Dialect, "MBarriers"> {
  let mnemonic = "mbarriers";
  let summary = "An array of barriers in shared memory";
}

class Tile_BufferIn<list<string> scopes, string summary>
    : Type<CPred<"::tilec::tile::isBufferIn($_self, {::tilec::tile::Scope::" #
                 !interleave(scopes, ", ::tilec::tile::Scope::") # "})">,
           summary, "::mlir::MemRefType">;

def Tile_Buffer
    : Tile_BufferIn<["Global", "Shared", "Fragment", "Local"], "buffer">;
def Tile_Global : Tile_BufferIn<["Global"], "global buffer">;
def Tile_Shared : Tile_BufferIn<["Shared"], "shared buffer">;
def Tile_Fragment : Tile_BufferIn<["Fragment"], "fragment">;
def Tile_Tile
    : Tile_BufferIn<["Shared", "Fragment"], "shared buffer or fragment">;
def Tile_AnyBuffer
    : Tile_BufferIn<["Global", "Shared", "Fragment", "Local", "Tmem"], "buffer">;
def Tile_Staged
    : Tile_BufferIn<["Shared", "Tmem"], "buffer in shared or tensor memory">;

def Tile_Index : AnyTypeOf<[I32, I64]>;
def Tile_Scalar : AnyTypeOf<[AnySignlessInteger, AnyFloat]>;

#endif // TILEC_TILE_ATTRS
