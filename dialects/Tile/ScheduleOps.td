//===- ScheduleOps.td - Asynchronous work and its lowering ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_SlotOp : Tile_Op<"slot", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Chooses one copy of a buffer that has stages";
  let description = [{
    ```mlir
    %current = tile.slot %shared[%i] : memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Tile_Staged:$source, I32:$stage);
  let results = (outs Tile_Staged:$result);
  let assemblyFormat = "$source `[` $stage `]` attr-dict `:` type($source)";
}

def Tile_ChannelOp : Tile_Op<"channel"> {
  let summary = "Allocates a channel";
  let description = [{
    Its `stages` slots start free, and are acquired, received and released in
    ring order. `offset` is the position of its barriers in shared memory.

    ```mlir
    %ring = tile.channel stages 4
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$stages,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset);
  let results = (outs Res<Tile_ChannelType, "", [MemAlloc]>:$result);
  let assemblyFormat = "`stages` $stages attr-dict";
}

defvar Tile_UsedChannel = Arg<Tile_ChannelType, "", [MemRead, MemWrite]>;

def Tile_AcquireOp : Tile_Op<"acquire"> {
  let summary = "Waits for a channel's next slot to be free";
  let description = [{
    The slot is full once `tile.bulk_load`s have brought `bytes` bytes. Without
    `bytes`, a `tile.send` says when it is. `skip_empty_wait` says that the slot
    has never been used, so there is nothing to wait for.

    ```mlir
    %free = tile.acquire %channel bytes 8192
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$bytes,
                       UnitAttr:$skip_empty_wait);
  let results = (outs I32:$stage);
  let assemblyFormat = "$channel (`bytes` $bytes^)? attr-dict";
  let hasVerifier = 1;
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Makes a slot full with what this partition has put in it";
  let description = [{
    In the MMA warp, that is once its gemms so far have finished. In a consumer,
    it is once all its warps have got here, and it releases their stores.

    ```mlir
    tile.send %channel[%i]
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel, I32:$stage);
  let assemblyFormat = "$channel `[` $stage `]` attr-dict";
}

def Tile_ReceiveOp : Tile_Op<"receive"> {
  let summary = "Waits for a channel's next slot to be full";
  let description = [{
    ```mlir
    %full = tile.receive %channel
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel);
  let results = (outs I32:$stage);
  let assemblyFormat = "$channel attr-dict";
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Frees the oldest slot that was received";
  let description = [{
    The slot is free once all the threads that receive it have released it. The
    `buffers` are those that may then be overwritten. With `after_gemms`, it also
    stays in use until the gemms into tensor memory so far have finished.

    One lane releases for its whole warp, after a warp barrier.
    `skip_warp_barrier` says that the lanes have already come together.

    ```mlir
    tile.release %channel(%shared : memref<64x64xf16, #tile.scope<shared>>)
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel,
                       Arg<Variadic<Tile_Staged>, "", [MemWrite]>:$buffers,
                       UnitAttr:$after_gemms, UnitAttr:$skip_warp_barrier);
  let assemblyFormat = [{
    $channel (`` `(` $buffers^ `:` type($buffers) `)`)? attr-dict
  }];
}

class Tile_BulkCopyOp<string mnemonic> : Tile_Op<mnemonic, [
    AllShapesMatch<["source", "target"]>,
    AllElementTypesMatch<["source", "target"]>]>;

def Tile_BulkLoadOp : Tile_BulkCopyOp<"bulk_load"> {
  let summary = "Starts a copy into a channel's slot";
  let description = [{
    The producer starts it, and TMA counts the bytes towards slot
    `stage` of the channel as they arrive. `eviction` is as on `tile.copy`. With
    `tf32`, the f32 elements are rounded to the nearest TF32 on the way.

    With `multicast`, the copy goes to the same slot in every block that differs
    from this one only along those dimensions of the cluster. A release of the
    channel then counts in all the blocks whose loads reach this one.

    ```mlir
    tile.bulk_load %window to %shared on %channel[%i]
        : memref<64x64xf16, #tile.scope<global>> to memref<64x64xf16, #tile.scope<shared>>
    ```
  }];
  let arguments = (ins Arg<Tile_Global, "", [MemRead]>:$source,
                       Arg<Tile_Shared, "", [MemWrite]>:$target,
                       Tile_UsedChannel:$channel, I32:$stage,
                       OptionalAttr<Tile_EvictionAttr>:$eviction,
                       OptionalAttr<DenseI64ArrayAttr>:$multicast,
                       UnitAttr:$tf32);
  let assemblyFormat = [{
    $source `to` $target `on` $channel `[` $stage `]` attr-dict
    `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_BulkStoreOp : Tile_BulkCopyOp<"bulk_store"> {
  let summary = "Starts a copy out of shared memory";
  let description = [{
    It is one group of the `store` queue. The source is in use until the
    `tile.await` that covers it; the target is written by the end of the kernel.
    The author awaits one that is `manual`. Threads start it as they would a
    `tile.bulk_fetch`.

    ```mlir
    tile.bulk_store %shared to %window
        : memref<64x64xf16, #tile.scope<shared>> to memref<64x64xf16, #tile.scope<global>>
    ```
  }];
  let arguments = (ins Arg<Tile_Shared, "", [MemRead]>:$source,
                       Arg<Tile_Global, "", [MemWrite]>:$target,
                       UnitAttr:$manual, UnitAttr:$per_thread,
                       OptionalAttr<Tile_EvictionAttr>:$eviction);
  let assemblyFormat = [{
    $source `to` $target attr-dict `:` type($source) `to` type($target)
  }];
}

def Tile_ScheduleBarrierOp : Tile_Op<"schedule_barrier", [Tile_Ordered]> {
  let summary = "Keeps the assembler from moving instructions past this point";
  let description = [{
    No result depends on it.

    ```mlir
    tile.schedule_barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_CommitOp : Tile_Op<"commit", [Tile_Ordered]> {
  let summary = "Makes the asynchronous loops since the last commit one group";
  let description = [{
    The group, which may be empty, joins the `load` queue.

    ```mlir
    tile.commit
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_InRegisters
    : Tile_BufferIn<["Fragment", "Local"], "fragment or local buffer">;
def Tile_Awaited : Tile_BufferIn<["Shared", "Fragment", "Local"],
                                 "shared buffer, fragment or local buffer">;

def Tile_AwaitOp : Tile_Op<"await", [Tile_Ordered]> {
  let summary = "Waits until at most `pending` groups of a queue are unfinished";
  let description = [{
    Groups finish in order. A thread waits for its own share of the work only,
    so other threads need a barrier before they rely on it. `buffers` are those
    whose contents the finished groups wrote. A store has finished once it has
    read its source, or with `written` once it has written its target.
    The `tmem` queue has the gemms into tensor memory. They are the share of the
    first warp, and a wait always covers them all.

    ```mlir
    tile.await <gemm> pending 0(%fragment : memref<64x64xf32, #tile.scope<fragment>>)
    ```
  }];
  let arguments = (ins Tile_QueueAttr:$queue,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$pending,
                       Arg<Variadic<Tile_Awaited>, "", [MemWrite]>:$buffers,
                       UnitAttr:$written);
  let assemblyFormat = [{
    $queue `pending` $pending (`` `(` $buffers^ `:` type($buffers) `)`)? attr-dict
  }];
}

def Tile_FenceOp : Tile_Op<"fence", [Tile_Ordered]> {
  let summary = "Shows this thread's writes to the asynchronous units";
  let description = [{
    TMA and asynchronous gemms do not see ordinary writes to shared
    memory until the writer has passed a fence, and then a barrier. With
    `accumulators`, the fence is for the writes to those registers instead.

    ```mlir
    tile.fence
    ```
  }];
  let arguments = (ins Arg<Variadic<Tile_InRegisters>, "", [MemRead]>:$accumulators);
  let assemblyFormat =
      "`` custom<OperandsIfAny>($accumulators, type($accumulators)) attr-dict";
}

//===----------------------------------------------------------------------===//
// After expansion
//===----------------------------------------------------------------------===//

def Tile_LaunchOp : Tile_Op<"launch", [
    AttrSizedOperandSegments, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Launches a kernel function";
  let description = [{
    What remains of a `tile.kernel` in the program once its body is a function
    of per-thread code. The attributes are as on `tile.kernel`. A `dependent`
    kernel may start early; see `tile.pdl_sync`.

    ```mlir
    tile.launch @kernel grid [%m] (%ptr, %m : !tile.ptr, i32) {shared_bytes = 0, threads = 128}
    ```
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$kernel, Variadic<I32>:$grid, Variadic<AnyType>:$arguments,
    ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<1024>]>:$threads,
    ConfinedAttr<I64Attr, [IntNonNegative]>:$shared_bytes,
    UnitAttr:$persistent, UnitAttr:$cooperative, UnitAttr:$dependent,
    OptionalAttr<Tile_ClusterShape>:$cluster);
  let assemblyFormat = [{
    $kernel `grid` ` ` `[` $grid `]` (` ` `(` $arguments^ `:` type($arguments) `)`)?
    attr-dict
  }];
  let hasVerifier = 1;
}

def Tile_Flat : MemRefRankOf<[AnyType], [1]>;
def Tile_Address : Type<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">,
                        "LLVM pointer", "::mlir::LLVM::LLVMPointerType">;

def Tile_MemrefAtOp : Tile_Op<"memref_at", [Pure]> {
  let summary = "The flat memref of `size` elements at an address";
  let description = [{
    The memref's memory space is the pointer's address space.

    ```mlir
    %elements = tile.memref_at "A" %address, %bytes : !llvm.ptr<1> to memref<?xf16, 1>
    ```
  }];
  let arguments = (ins StrAttr:$label, Tile_Address:$address, I64:$size);
  let results = (outs Tile_Flat:$result);
  let assemblyFormat = [{
    $label $address `,` $size attr-dict `:` qualified(type($address)) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_AddressOfOp : Tile_Op<"address_of", [Pure]> {
  let summary = "The address of an element of a flat memref";
  let description = [{
    The pointer's address space is the memref's memory space.

    ```mlir
    %pointer = tile.address_of %flat[%index] : memref<128xf32> to !llvm.ptr
    ```
  }];
  let arguments = (ins Tile_Flat:$buffer, Index:$index);
  let results = (outs Tile_Address:$result);
  let assemblyFormat = [{
    $buffer `[` $index `]` attr-dict `:` type($buffer) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
}
