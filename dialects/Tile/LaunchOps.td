//===- LaunchOps.td - Clusters, launches and assembly -------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

// After such an op, memory may hold what another block or kernel wrote.
def Tile_SeesOtherWriters : MemoryEffects<[
    MemRead, MemWrite, MemRead<Tile_Control>, MemWrite<Tile_Control>]>;

//===----------------------------------------------------------------------===//
// Between kernels
//===----------------------------------------------------------------------===//

def Tile_PdlSyncOp : Tile_Op<"pdl_sync", [Tile_SeesOtherWriters]> {
  let summary = "Waits for the kernels before this one";
  let description = [{
    A kernel that holds this op may start before the one that precedes it on the
    stream has ended. The thread waits for that, and then sees all that it wrote.
    No pass moves an access to global memory ahead of this op.

    ```mlir
    tile.pdl_sync
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PdlTriggerOp : Tile_Op<"pdl_trigger", [Tile_Ordered]> {
  let summary = "Lets the next kernel start";
  let description = [{
    Once a thread of each block has run this op, or the block has ended, a next
    kernel that holds a `tile.pdl_sync` may start. It orders no memory.

    ```mlir
    tile.pdl_trigger
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_CacheWindowOp : Tile_Op<"cache_window", [Tile_Ordered]> {
  let summary = "Asks the next kernel to keep a range of memory in the L2 cache";
  let description = [{
    It runs on the host, in the block of that kernel. Of the accesses that the
    kernel makes to the `bytes` bytes from `base`, the fraction `hit_ratio`
    persist in the cache, and the others stream through. No result depends on it.

    ```mlir
    tile.cache_window %ptr : !tile.ptr, %bytes hit_ratio 0.75
    ```
  }];
  let arguments = (ins AnyTypeOf<[Tile_PointerType, I64]>:$base, I64:$bytes,
                       F64Attr:$hit_ratio);
  let assemblyFormat = [{
    $base `:` type($base) `,` $bytes `hit_ratio` $hit_ratio attr-dict
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Between blocks
//===----------------------------------------------------------------------===//

def Tile_ClusterRankOp : Tile_Op<"cluster_rank", [Pure]> {
  let summary = "The block's number in its cluster";
  let description = [{
    The first dimension counts fastest. In a kernel with no `cluster`, each block
    is a cluster by itself.

    ```mlir
    %rank = tile.cluster_rank
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterArriveOp : Tile_Op<"cluster_arrive", [Tile_SeesOtherWriters]> {
  let summary = "Arrives at the cluster's barrier, without waiting";
  let description = [{
    Every thread of the cluster that has not ended arrives once, and then runs a
    `tile.cluster_wait` before it arrives again. Unless the op is `relaxed`, what
    the thread wrote before it is seen by all of them after their waits.

    ```mlir
    tile.cluster_arrive {relaxed}
    ```
  }];
  let arguments = (ins UnitAttr:$relaxed);
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterWaitOp : Tile_Op<"cluster_wait", [Tile_SeesOtherWriters]> {
  let summary = "Waits until the cluster's threads have all arrived";
  let description = [{
    ```mlir
    tile.cluster_wait
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_ArriveInBlockOp : Tile_Op<"arrive_in_block", [Tile_Ordered]> {
  let summary = "Arrives at a barrier of another block of the cluster";
  let description = [{
    As `tile.arrive`, on the copy of the barrier in the block of that `rank`. It
    says that the thread has finished with shared memory. It does not show that
    block what the thread wrote to global memory.

    ```mlir
    tile.arrive_in_block %mbarriers[%i] rank %j
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index, I32:$rank);
  let assemblyFormat = "$barriers `[` $index `]` `rank` $rank attr-dict";
}

def Tile_CopyToBlockOp : Tile_Op<"copy_to_block", [
    Tile_Ordered, AttrSizedOperandSegments, AllShapesMatch<["source", "target"]>,
    AllElementTypesMatch<["source", "target"]>]> {
  let summary = "Copies a tile to the shared memory of another block of the cluster";
  let description = [{
    `target` names the place in the block of that `rank`. The threads that reach
    the op share the copy, and the receiver sees it after the cluster's next
    barrier. With `barriers`, it also counts as one arrival at that barrier of
    the receiver, and is complete when the phase has ended. Until then the
    source must not change.

    A pass adds `bulk` if TMA can move the tile as runs of bytes.

    ```mlir
    tile.copy_to_block %shared to %shared rank %j on %mbarriers[%i]
        : memref<64x64xf16, #tile.scope<shared>> to memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_Shared, "", [MemRead]>:$source,
                       Arg<Tile_Shared, "", [MemWrite]>:$target, I32:$rank,
                       Optional<Tile_MBarriersType>:$barriers,
                       Optional<I32>:$index, UnitAttr:$bulk);
  let assemblyFormat = [{
    $source `to` $target `rank` $rank (`on` $barriers^ `[` $index `]`)?
    attr-dict `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_MulticastOp : Tile_Op<"multicast", [
    Tile_Ordered, AllShapesMatch<["source", "target"]>,
    AllElementTypesMatch<["source", "target"]>]> {
  let summary = "Loads one tile into several blocks of the cluster";
  let description = [{
    `mask` has a bit for each rank. The blocks that it names all run the op, and
    each gets the `source` of the lowest of them. Any other block copies for
    itself. The op is complete when it returns. `eviction` is as on `tile.copy`.

    ```mlir
    tile.multicast %window to %shared mask 3
        : memref<64x64xf16, #tile.scope<global>> to memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_Global, "", [MemRead]>:$source,
                       Arg<Tile_Shared, "", [MemWrite]>:$target,
                       ConfinedAttr<I64Attr, [IntPositive]>:$mask,
                       OptionalAttr<Tile_EvictionAttr>:$eviction);
  let assemblyFormat = [{
    $source `to` $target `mask` $mask attr-dict `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_MemoryFenceOp : Tile_Op<"memory_fence", [Tile_SeesOtherWriters]> {
  let summary = "Orders this thread's accesses for other threads";
  let description = [{
    A fence as in C++, among the threads of the `block`, the `device` or the
    `system`. `order` is not `relaxed`.

    ```mlir
    tile.memory_fence <seq_cst> "device"
    ```
  }];
  let arguments = (ins Tile_OrderAttr:$order, StrAttr:$among);
  let assemblyFormat = "$order $among attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Assembly
//===----------------------------------------------------------------------===//

def Tile_InlineAsmOp : Tile_Op<"inline_asm", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs the author's own instructions in each thread";
  let description = [{
    `isa` is `ptx` or `amdgcn`. `text` and `constraints` are as in LLVM: the
    results are `$0`, `$1`..., and the inputs follow them. A buffer among the
    inputs stands for the address of its first element, and may be read and
    written. A `pure` op takes only scalars, and its results depend on nothing
    else. Any other may order threads and touch any memory, so no load is moved
    ahead of it.

    ```mlir
    %bits = tile.inline_asm "ptx" "brev.b32 $0, $1;", "=r,r"(%i) {pure} : (i32) -> i32
    ```
  }];
  let arguments = (ins StrAttr:$isa, StrAttr:$text, StrAttr:$constraints,
                       Variadic<AnyTypeOf<[Tile_Scalar, Tile_Global, Tile_Shared]>>:$inputs,
                       UnitAttr:$pure);
  let results = (outs Variadic<Tile_Scalar>:$outputs);
  let assemblyFormat = [{
    $isa $text `,` $constraints `(` $inputs `)` attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Tile_HasIsaOp : Tile_Op<"has_isa", [Pure]> {
  let summary = "Whether a GPU with this instruction set is running the kernel";
  let description = [{
    It is false in the simulator. A branch on it chooses between a
    `tile.inline_asm` and ops that mean the same, and costs nothing.

    ```mlir
    %is_native = tile.has_isa "ptx"
    ```
  }];
  let arguments = (ins StrAttr:$isa);
  let results = (outs I1:$result);
  let assemblyFormat = "$isa attr-dict";
  let hasVerifier = 1;
}
