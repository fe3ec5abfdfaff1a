//===- GroupOps.td - Groups of threads, and their signals ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_SetRegistersOp : Tile_Op<"set_registers", [Tile_Ordered]> {
  let summary = "Gives up registers, or waits to take more";
  let description = [{
    Afterwards each thread has `count` registers, a multiple of 8. All threads
    of a warpgroup run it together.

    ```mlir
    tile.set_registers 240 {increase}
    ```
  }];
  let arguments = (ins
    ConfinedAttr<I64Attr, [IntMinValue<24>, IntMaxValue<256>]>:$count,
    UnitAttr:$increase);
  let assemblyFormat = "$count attr-dict";
}

def Tile_BarrierArriveOp : Tile_Op<"barrier_arrive", [Tile_Ordered]> {
  let summary = "Counts towards a numbered `tile.barrier` without waiting";
  let description = [{
    ```mlir
    tile.barrier_arrive {id = 2, count = 256}
    ```
  }];
  let arguments = (ins
    ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<15>]>:$id,
    ConfinedAttr<I64Attr, [IntPositive]>:$count);
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Barriers in shared memory
//===----------------------------------------------------------------------===//

def Tile_MBarriersOp : Tile_Op<"mbarriers"> {
  let summary = "Allocates barriers that count arrivals and bytes";
  let description = [{
    There is one for each of `counts`, made ready when the kernel starts. A
    barrier's phase ends when it has had that many arrivals, and all the bytes
    that it was told to expect. Phases are numbered from 0. `offset` is the
    position in shared memory.

    `cluster` matters in a kernel that has `pair` gemms. Both blocks of a pair
    then run each `tile.bulk_fetch` on these barriers, and the even block's
    barrier waits for the bytes of both.

    ```mlir
    %full = tile.mbarriers "full" counts [128, 128]
    ```
  }];
  let arguments = (ins StrAttr:$label, DenseI64ArrayAttr:$counts, UnitAttr:$cluster,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset);
  let results = (outs Res<Tile_MBarriersType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$label `counts` $counts attr-dict";
  let hasVerifier = 1;
}

def Tile_ArriveOp : Tile_Op<"arrive", [Tile_Ordered]> {
  let summary = "Counts one arrival for each thread that runs it";
  let description = [{
    Whoever waits for the phase then sees what the thread wrote before. With
    `bytes`, each thread first does as `tile.expect` does.

    ```mlir
    tile.arrive %mbarriers[%i]
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index,
                       Optional<I32>:$bytes);
  let assemblyFormat = "$barriers `[` $index `]` (`bytes` $bytes^)? attr-dict";
}

def Tile_ArriveAfterLoadsOp : Tile_Op<"arrive_after_loads", [Tile_Ordered]> {
  let summary = "Arrives once the thread's asynchronous loads so far have finished";
  let description = [{
    The thread goes on at once. With `uncounted` it is no arrival, and the current
    phase only waits for the loads.

    ```mlir
    tile.arrive_after_loads %mbarriers[%i]
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index,
                       UnitAttr:$uncounted);
  let assemblyFormat = "$barriers `[` $index `]` attr-dict";
}

def Tile_ArriveAfterGemmsOp : Tile_Op<"arrive_after_gemms", [Tile_Ordered]> {
  let summary = "Arrives once the gemms into tensor memory so far have finished";
  let description = [{
    It is one arrival, by the thread that starts those gemms: the lowest that
    reaches it. With `pair`, it counts in both blocks of the pair.

    ```mlir
    tile.arrive_after_gemms %mbarriers[%i]
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index, UnitAttr:$pair);
  let assemblyFormat = "$barriers `[` $index `]` attr-dict";
}

def Tile_ExpectOp : Tile_Op<"expect", [Tile_Ordered]> {
  let summary = "Makes the current phase wait for more bytes, for each thread";
  let description = [{
    ```mlir
    tile.expect %mbarriers[%i] bytes %m
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index, I32:$bytes);
  let assemblyFormat = "$barriers `[` $index `]` `bytes` $bytes attr-dict";
}

def Tile_WaitOp : Tile_Op<"wait", [Tile_Ordered]> {
  let summary = "Waits until the current phase has another parity";
  let description = [{
    So it waits for the end of a phase with that `parity`, which is 0 or 1. On a
    new barrier, 1 passes at once.

    ```mlir
    tile.wait %mbarriers[%i] parity %j
    ```
  }];
  let arguments = (ins Tile_MBarriersType:$barriers, I32:$index, I32:$parity);
  let assemblyFormat = "$barriers `[` $index `]` `parity` $parity attr-dict";
}

def Tile_SwizzleBytes : ConfinedAttr<I64Attr, [AttrConstraint<
    CPred<[{::llvm::is_contained<int64_t>({0, 32, 64, 128},
                                 ::llvm::cast<::mlir::IntegerAttr>($_self).getInt())}]>,
    "that is 0, 32, 64 or 128">]>;

def Tile_BulkFetchOp : Tile_Op<"bulk_fetch", [Tile_Ordered]> {
  let summary = "Starts a copy that a barrier's current phase then waits for";
  let description = [{
    The lowest of the threads that reach it starts the copy, or with
    `per_thread` each starts its own. It is no arrival. The target is undefined
    until the phase has ended. `eviction` is as on `tile.copy`, and `tf32` as on
    `tile.bulk_load`.

    `multicast` has a bit for each rank of the cluster. The blocks that it names
    all run the op, and the lowest copies for them all, to the same buffer and
    barrier in each. Any other block copies for itself.

    The op adds its bytes to the phase, unless they are already `expected`.

    The two sides have one shape and element type, unless there is a `swizzle`.
    The op is then a single instruction, whose box is the source. Its bytes go to
    the address of the target's first element and on, in that swizzle, whatever
    the buffer's shape and layout are.

    ```mlir
    tile.bulk_fetch %window to %shared on %mbarriers[%i]
        : memref<64x64xf16, #tile.scope<global>> to memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_Global, "", [MemRead]>:$source,
                       Arg<Tile_Shared, "", [MemWrite]>:$target,
                       Tile_MBarriersType:$barriers, I32:$index,
                       Optional<I32>:$multicast, UnitAttr:$per_thread,
                       OptionalAttr<Tile_EvictionAttr>:$eviction,
                       UnitAttr:$tf32, UnitAttr:$expected,
                       OptionalAttr<Tile_SwizzleBytes>:$swizzle);
  let assemblyFormat = [{
    $source `to` $target `on` $barriers `[` $index `]`
    (`multicast` $multicast^)? attr-dict `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// TMA by hand
//===----------------------------------------------------------------------===//

def Tile_TensorMapOp : Tile_Op<"tensor_map"> {
  let summary = "The address of a TMA descriptor, for the author's own code";
  let description = [{
    The host encodes the descriptor, so `tensor` is a `tile.tensor` from outside
    the kernel. `box` has an extent for each dimension, and `swizzle` counts
    bytes. `tf32` is as on `tile.bulk_load`. Whoever has the address may read and
    write the tensor.

    ```mlir
    %map = tile.tensor_map %tensor box [64, 64] swizzle 128
        : memref<?x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Arg<Tile_Global, "", [MemRead, MemWrite]>:$tensor,
                       DenseI64ArrayAttr:$box, Tile_SwizzleBytes:$swizzle,
                       UnitAttr:$tf32);
  let results = (outs I64:$result);
  let assemblyFormat = [{
    $tensor `box` $box `swizzle` $swizzle attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def Tile_PickRowsOp : Tile_Op<"pick_rows", [
    Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Names four rows of a matrix, for TMA to gather or scatter";
  let description = [{
    Row `r` of the result is row `rows[r]` of the source, from `column` on. Only
    `tile.bulk_fetch` and `tile.bulk_store` take it. Such a store is in no group
    until a `tile.commit_group`.

    ```mlir
    %picked = tile.pick_rows %tensor[%i, %j, %m, %c1] from %c64
        : memref<?x64xf16, #tile.scope<global>> to memref<4x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Tile_Global:$source, Variadic<I32>:$rows, I32:$column);
  let results = (outs Tile_Global:$result);
  let assemblyFormat = [{
    $source `[` $rows `]` `from` $column attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_CommitGroupOp : Tile_Op<"commit_group", [Tile_Ordered]> {
  let summary = "Closes a group of the `gemm` or the `store` queue";
  let description = [{
    The group holds what the thread has started and is in no group yet. It may be
    empty, and a `tile.await` then counts it all the same.

    ```mlir
    tile.commit_group <gemm>
    ```
  }];
  let arguments = (ins Tile_QueueAttr:$queue);
  let assemblyFormat = "$queue attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Cluster launch control
//===----------------------------------------------------------------------===//

def Tile_TryCancelOp : Tile_Op<"try_cancel", [Tile_Ordered]> {
  let summary = "Asks to take over a cluster that has not started";
  let description = [{
    Each thread that runs it makes a request. The answer is the 16 bytes of
    `target`, which count towards the barrier's current phase as they arrive;
    the phase must expect them. With `multicast`, every block of the cluster
    gets them, in its own buffer and barrier.

    ```mlir
    %answer = tile.alloc "answer" : memref<4xi32, #tile.scope<shared>>
    tile.try_cancel %answer on %mbarriers[%i] : memref<4xi32, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_Shared, "", [MemWrite]>:$target,
                       Tile_MBarriersType:$barriers, I32:$index,
                       UnitAttr:$multicast);
  let assemblyFormat = [{
    $target `on` $barriers `[` $index `]` attr-dict `:` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_QueryCancelOp : Tile_Op<"query_cancel", [Pure]> {
  let summary = "Decodes the answer to a `tile.try_cancel`";
  let description = [{
    `low` and `high` are the answer's halves. The result is 1 if a cluster was
    cancelled, and 0 if not. With `dim`, it is that index of the cluster's first
    block, and is undefined if none was cancelled.

    ```mlir
    %first = tile.query_cancel %bytes, %bytes {dim = 0}
    ```
  }];
  let arguments = (ins I64:$low, I64:$high,
    OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<2>]>>:$dim);
  let results = (outs I32:$result);
  let assemblyFormat = "$low `,` $high attr-dict";
}
