//===- PartitionOps.td - Warp specialization ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_WarpSpecializeOp : Tile_Op<"warp_specialize", [
    RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs different code on different warps at once";
  let description = [{
    The region holds any number of `tile.partition`s, which have no thread in
    common. Each thread runs its own, if it has one, and then goes on.

    The compiler's partitions all have a `role`. They are the last statement of
    their kernel, and meet only in channels and turns.

    The author's are called groups, and a pass makes them from branches on the
    thread's number. Groups keep the kernel's serial meaning, unless it has
    `tile.mbarriers` or numbered barriers. Then only those order two groups with
    no thread in common.

    A consumer may hold groups too, for work that one of its warpgroups does.

    ```mlir
    tile.warp_specialize {
      tile.partition first 128 threads 1 role <producer> {
        %free = tile.acquire %channel bytes 8192
      }
      tile.partition first 0 threads 128 barrier 1 role <consumer> {
        %full = tile.receive %channel
      }
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
  let hasRegionVerifier = 1;
}

def Tile_PartitionOp : Tile_Op<"partition", [
    RecursiveMemoryEffects, NoRegionArguments, HasParent<"WarpSpecializeOp">,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs a region on some of the block's warps";
  let description = [{
    The `threads` threads from number `first` run the region. Within it they
    stand for the block: they share its tile operations, its layouts count from
    `first`, and a `tile.barrier` waits for them alone, on hardware barrier
    `barrier`.

    | `role` | Does |
    |---|---|
    | `producer` | Loads tiles into channels |
    | `mma` | Starts gemms into tensor memory |
    | `consumer` | The rest of the program |

    A partition with a role may lie past the kernel's `threads`, and the block
    then grows to whole warpgroups. If it has one thread, that is any one lane
    of the warp.

    With `replicas`, that many adjacent ranges of `threads` threads each run the
    region on their own, with consecutive barriers. In all of them
    `tile.thread_id` gives the numbers of the first.

    ```mlir
    tile.warp_specialize {
      tile.partition first 128 threads 128 barrier 1 {
        tile.fill %float, %fragment : memref<64x64xf32, #tile.scope<fragment>>
      }
    }
    ```
  }];
  let arguments = (ins
    ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1023>]>:$first,
    ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$threads,
    OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<2>, IntMaxValue<7>]>>:$replicas,
    OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<15>]>>:$barrier,
    OptionalAttr<Tile_RoleAttr>:$role);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `first` $first `threads` $threads (`replicas` $replicas^)?
    (`barrier` $barrier^)? (`role` $role^)? $region attr-dict
  }];
  let extraClassDeclaration = [{
    /// One past the last thread of the last replica.
    uint64_t getEnd() { return getFirst() + getThreads() * getReplicas().value_or(1); }
  }];
  let hasVerifier = 1;
}

def Tile_ReplicaIdOp : Tile_Op<"replica_id", [Pure]> {
  let summary = "Which replica of its partition this thread is in";
  let description = [{
    ```mlir
    %replica = tile.replica_id
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

class Tile_TurnOp<string mnemonic> : Tile_Op<mnemonic, [Tile_Ordered]> {
  let arguments = (ins
    Arg<Variadic<Tile_ChannelType>, "", [MemRead, MemWrite]>:$channels,
    ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<14>]>:$barrier);
  let assemblyFormat = "`barrier` $barrier (` ` `(` $channels^ `)`)? attr-dict";
}

def Tile_TakeTurnOp : Tile_TurnOp<"take_turn"> {
  let summary = "Waits until the replica before this one passes the turn";
  let description = [{
    The first replica has the first turn, and follows the last. Each waits on
    a hardware barrier of its own, counted from `barrier`. The replicas share
    the slots of `channels`: each goes on from where the one before it stopped,
    and only it releases the slots that it receives.

    ```mlir
    tile.take_turn barrier 3 (%channel)
    ```
  }];
}

def Tile_PassTurnOp : Tile_TurnOp<"pass_turn"> {
  let summary = "Lets the next replica go on from its `tile.take_turn`";
  let description = [{
    This one receives no more of `channels` until its next turn, but may still
    release what it has received.

    ```mlir
    tile.pass_turn barrier 3 (%channel)
    ```
  }];
}
