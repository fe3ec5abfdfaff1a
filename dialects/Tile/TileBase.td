//===- TileBase.td - The tile dialect ----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TILE_BASE
#define TILEC_TILE_BASE

include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tilec::tile";
  let summary = "Block-level operations on tiles";
  let description = [{
    A *program* is a `func.func` that runs on the host. It describes its
    tensors with `tile.tensor` and launches one or more `tile.kernel`s. Scalars
    are `arith` and `math` values, and ordinary control flow is `scf`.

    **Buffers** are memrefs whose memory space is a `#tile.scope`. An unsigned
    element type such as `ui8` says how operations read the bits; the scalars
    that are loaded and stored are signless, as `arith` needs.

    **Threads.** Every thread of a block runs the kernel's body. The *tile
    operations* (`parallel`, `copy`, `fill`, `gemm`, `reduce` and `scan`) happen
    once for the block, so all its threads must reach them together, or all
    those of a `tile.partition`. A kernel means what its serial reading says: each
    operation is complete, and visible to the whole block, before the next one
    starts.

    **Bounds.** An access to global memory is checked in each dimension. Out of
    range, a read gives the tensor's padding and a write is dropped. Other
    scopes are not checked.

    **Indices** are `i32` unless they are followed by `: i64`.

    Ops of other dialects, and a program's arguments, carry these attributes. The
    verifier rejects any other that starts with `tile.`.

    | attribute | on | meaning |
    |---|---|---|
    | `tile.name` | argument, `memref.view` or `memref.alloca` | its name in the source |
    | `tile.kind` | argument | `tensor`, `pointer` or `scalar`, which the caller passes in this order, or `symbol`, a size read from the tensors |
    | `tile.unsigned` | argument | the integer is unsigned |
    | `tile.host_mapped` | argument | the tensor may be in the host's pinned memory |
    | `tile.multiple` | argument | the address or integer is a multiple of this |
    | `tile.overlap_set` | pointer argument | arguments with the same number may overlap in memory; any other two share no byte that is written |
    | `tile.outputs` | program | the arguments that a call allocates and returns |
    | `tile.pass_configs` | program | a dictionary of the author's compiler options |
    | `tile.unroll`, `tile.vectorize` | `scf.for` | the author asked for this |
    | `tile.async` | `tile.store` | the author awaits it, so if it only moves an element to shared memory, it may become a `tile.async_copy` |
    | `tile.stated_layout` | allocation, parallel loop or copy | the layout that the author asked for, or the reason why it has no attribute |
    | `tile.version` | module | the version of this format, now 1 |
    | `tile.target` | module | the GPU that the passes compile for |
    | `tile.options` | module | a dictionary of the options that are not at their defaults |
    | `tile.sources` | module | the author's C++, for `tile.call_extern` |
    | `tile.compile_flags` | module | the options of the C++ compiler, with absolute paths |
    | `tile.headers` | module | the text of each of the author's headers, by its absolute path |
    | `tile.declarations` | module | the PTX of the variables and functions that a `tile.inlined_call` names |
    | `tile.last_pass` | module | the pass after which `tile-opt --emit` goes on |
    | `tile.remarks` | kernel or launch | strings for `explain()`, on what the passes chose |
    | `tile.depth` | statement that loads a shared buffer | how many stages a manual schedule gives it |
    | `tile.eviction` | load or store of a flat memref | the `eviction` of the op that it came from |
    | `tile.unset` | `tile.alloc` of registers | the program may read it before writing it, so it starts as zeros |
    | `tile.unset` | `memref.store` | writes one of those zeros, which the simulator leaves out so as to report the read |
    | `tile.shape`, `tile.stage_bytes`, `tile.swizzle` | `memref.view` | a shared buffer's shape, the size of a stage, and the bytes of a panel and a chunk, for the sanitizer's messages |
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

#endif // TILEC_TILE_BASE
