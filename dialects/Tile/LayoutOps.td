//===- LayoutOps.td - Ops that change a fragment's layout --*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TILE_LAYOUT_OPS
#define TILEC_TILE_LAYOUT_OPS

def Tile_ConvertLayoutOp : Tile_Op<"convert_layout", [
    AllTypesMatch<["source", "target"]>]> {
  let summary = "Copies a fragment to one that has another layout";
  let description = [{
    Every copy of an element of `target` gets that element of `source`. Both are
    whole fragments, and all the threads of the block or group take part.

    Without `scratch`, the elements move between registers or by shuffles. With
    it they pass through that buffer, in pieces if it is smaller than they are,
    and the op has the barriers that this takes between its own accesses. With
    `warp`, no element leaves its warp, and those barriers are the warps' own.

    ```mlir
    tile.convert_layout %fragment to %fragment : memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Arg<Tile_Fragment, "", [MemRead]>:$source,
                       Arg<Tile_Fragment, "", [MemWrite]>:$target,
                       Arg<Optional<Tile_Shared>, "", [MemWrite, MemRead]>:$scratch,
                       UnitAttr:$warp);
  let assemblyFormat = [{
    $source `to` $target (`scratch` `(` $scratch^ `:` type($scratch) `)`)?
    attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

#endif // TILEC_TILE_LAYOUT_OPS
