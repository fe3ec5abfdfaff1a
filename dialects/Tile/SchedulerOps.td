//===- SchedulerOps.td - The tile scheduler -----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_SchedulerOp : Tile_Op<"scheduler", [
    AttrSizedOperandSegments, RecursiveMemoryEffects,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs a block's share of a kernel's tiles";
  let description = [{
    The tiles are the points of `grid`, which was the kernel's own. The body gets
    a tile's coordinates. A *worker* is a block, or a whole cluster, which takes
    a box of the grid at once. Each partition of a block has a scheduler of its
    own with the same operands, and they all give the same tiles. Unless the
    kernel is `persistent`, it has so many workers that none takes a second.

    | Policy | A worker takes |
    |---|---|
    | `static` | Every `n`th tile, for `n` workers. With `mirrored`, it also takes each one's mirror image in that dimension. |
    | `dynamic` | One tile by its own number, and then the next that no other has, from an atomic counter. `mailbox` passes each number to the other partitions and blocks of the worker. |
    | `stream_k` | As `static` while there is a tile for every worker, and then pieces of those that are left. |

    With `stream_k` the body also gets the first of the tile's `steps` that it is
    to run, and the end of them. A tile is cut into at most `pieces` pieces, and
    the cuts allow `handover` steps for passing sums on in `tile.add_pieces`. If
    `pieces` is above 1, there must be twice as many steps as these two together.

    ```mlir
    tile.scheduler <stream_k> in [%m, %c64] steps %i pieces %j handover %c1 {
    ^tile(%x: i32, %y: i32, %first: i32, %stop: i32):
      tile.fill %float, %fragment : memref<64x64xf32, #tile.scope<fragment>>
    }
    ```
  }];
  let arguments = (ins
    Tile_DispatchAttr:$policy, Variadic<I32>:$grid,
    Optional<I32>:$steps, Optional<I32>:$pieces, Optional<I32>:$handover,
    Optional<Tile_Shared>:$mailbox,
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$mirrored);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $policy `in` ` ` `[` $grid `]`
    (`steps` $steps^ `pieces` $pieces `handover` $handover)?
    (`mailbox` $mailbox^ `:` type($mailbox))?
    $region attr-dict
  }];
  let hasVerifier = 1;
}

def Tile_PieceOp : Tile_Op<"piece", [Pure]> {
  let summary = "The steps of a loop that this block is to run";
  let description = [{
    It stands for the range that a `stream_k` scheduler with these operands will
    give, until the kernel has its partitions and so can have its schedulers.
    `blocks` is the number that the GPU is expected to run at once.

    ```mlir
    %first, %stop = tile.piece steps %i pieces %j handover %c1 blocks 132
    ```
  }];
  let arguments = (ins I32:$steps, I32:$pieces, I32:$handover,
                       ConfinedAttr<I64Attr, [IntPositive]>:$blocks);
  let results = (outs I32:$first, I32:$stop);
  let assemblyFormat = [{
    `steps` $steps `pieces` $pieces `handover` $handover `blocks` $blocks attr-dict
  }];
}

def Tile_AddPiecesOp : Tile_Op<"add_pieces", [Tile_Ordered]> {
  let summary = "Adds up the sums of a tile's pieces, in one of their blocks";
  let description = [{
    The result says whether this block now has the whole tile's `sums`. They are
    added in the order of the pieces, whichever block does it. No block has to
    wait for another, and a whole tile is left as it is.

    The sums pass through scratch memory, where a counter says how many have
    arrived. One thread reads it, and tells the others through `mailbox`.

    ```mlir
    %words = tile.alloc "scheduler" : memref<2xi64, #tile.scope<shared>>
    %is_whole = tile.add_pieces %fragment mailbox %words
        : memref<2xi64, #tile.scope<shared>>, memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Arg<Variadic<Tile_Fragment>, "", [MemRead, MemWrite]>:$sums,
                       Tile_Shared:$mailbox);
  let results = (outs I1:$result);
  let assemblyFormat = [{
    $sums `mailbox` $mailbox attr-dict `:` type($mailbox) `,` type($sums)
  }];
}
