//===- LoadOps.td - Slots that a producer's threads fill ----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

def Tile_SendLoadsOp : Tile_Op<"send_loads"> {
  let summary = "Makes a slot full once the producer's loads so far have landed";
  let description = [{
    Each thread of the producer runs it once for each slot that it acquires. It
    covers their stores and their `async` parallel loops, and does not wait for
    them. The slot also needs the bytes that its `tile.acquire` and any
    `tile.expect_loads` have announced.

    ```mlir
    tile.send_loads %channel[%i]
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel, I32:$stage);
  let assemblyFormat = "$channel `[` $stage `]` attr-dict";
}

def Tile_ExpectLoadsOp : Tile_Op<"expect_loads"> {
  let summary = "Announces more bytes that TMA will bring to a slot";
  let description = [{
    It is for the `tile.bulk_load`s that only some paths make, between a slot's
    `tile.acquire` and its `tile.send_loads`.

    ```mlir
    tile.expect_loads %channel[%i] bytes 2048
    ```
  }];
  let arguments = (ins Tile_UsedChannel:$channel, I32:$stage,
                       ConfinedAttr<I64Attr, [IntPositive]>:$bytes);
  let assemblyFormat = "$channel `[` $stage `]` `bytes` $bytes attr-dict";
}
