//===- ProgramOps.td - Kernels, loops and tile operations ---*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

class Tile_LoopOp<string mnemonic> : Tile_Op<mnemonic, [
    RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">]> {
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Tile_KernelOp : Tile_LoopOp<"kernel"> {
  let summary = "Launches a grid of blocks";
  let description = [{
    The body runs once for each point of a grid of one to three dimensions, in
    any order, on `threads` threads. Kernels run in the order of the program.

    `row_panel` asks that blocks start in bands that many blocks wide in the
    second dimension, which keeps what they read in cache. `column_panel` does
    so in the first. Passes add `shared_bytes`, and `persistent`, with which only
    as many blocks start as fit on the device; see `tile.scheduler`. The blocks of a
    `cooperative` kernel all run at once, so they may wait for each other. So do
    those of a `cluster`, a box of the grid; its extents divide the grid's.

    `min_blocks` asks that threads have few enough registers for that many
    blocks to share a multiprocessor. `resident_blocks` is the number that a pass
    has planned on, in dividing the registers among partitions.

    A block takes `tmem_columns` of tensor memory, and keeps their address and
    the barriers for its gemms at `tmem_offset` in shared memory.

    ```mlir
    tile.kernel [%bx, %by] in [%m, %c64] {
      %id = tile.thread_id
    } {threads = 128}
    ```
  }];
  let arguments = (ins
    Variadic<I32>:$grid,
    ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<1024>]>:$threads,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$row_panel,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$column_panel,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$min_blocks,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$resident_blocks,
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$shared_bytes,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$tmem_columns,
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$tmem_offset,
    UnitAttr:$persistent, UnitAttr:$cooperative,
    OptionalAttr<Tile_ClusterShape>:$cluster);
  let hasRegionVerifier = 1;
}

def Tile_ParallelOp : Tile_LoopOp<"parallel"> {
  let summary = "Spreads independent iterations over the block";
  let description = [{
    No iteration may write what another reads or writes, except by atomics. The
    body holds no tile operation. `layout` says which thread runs which
    iteration. With `async`, its stores to shared memory may finish as late as
    the `tile.await` or `tile.send_loads` that covers them. `no_bulk` keeps them
    off TMA.

    With `in_order`, iterations may update the same element of a fragment. The
    layout puts those in one thread, which runs them in row-major order.

    ```mlir
    tile.parallel [%row, %column] in [%c64, %c64] {
      tile.store %half, %shared[%row, %column] : memref<64x64xf16, #tile.scope<shared>>
    }
    ```
  }];
  let arguments = (ins Variadic<I32>:$extents,
                       OptionalAttr<Tile_DistributedAttr>:$layout,
                       UnitAttr:$async, UnitAttr:$in_order, UnitAttr:$no_bulk);
}

def Tile_PipelineOp : Tile_LoopOp<"pipeline"> {
  let summary = "A serial loop whose loads may run ahead";
  let description = [{
    Computes what `scf.for` with step 1 does. The compiler may keep the loads of
    up to `stages` iterations in shared memory at once.

    A manual schedule has an entry in `statement_stages` and `statement_order`
    for each statement of the body. Step `t` runs the statements in that order,
    each for iteration `t` less its stage. -1 in both marks a load that runs ahead
    by `stages`. A pass applies the schedule and removes it. If that changed the
    order, it marks the loop `manual`, and no later pass reorders it.

    ```mlir
    tile.pipeline %k = %c1 to %m {
      tile.fill %half, %shared : memref<64x64xf16, #tile.scope<shared>>
    } {stages = 3}
    ```
  }];
  let arguments = (ins I32:$start, I32:$stop,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$stages,
                       OptionalAttr<DenseI64ArrayAttr>:$statement_stages,
                       OptionalAttr<DenseI64ArrayAttr>:$statement_order,
                       UnitAttr:$manual);
}

def Tile_YieldOp : Tile_Op<"yield", [
    Pure, Terminator,
    ParentOneOf<["KernelOp", "ParallelOp", "PartitionOp", "PipelineOp", "RemapOp",
                 "SchedulerOp", "WarpSpecializeOp"]>]> {
  let summary = "Ends a region";
  let description = [{
    Only `tile.remap` takes a value from it. Elsewhere it is implicit.
  }];
  let arguments = (ins Optional<Tile_Index>:$value);
  let builders = [OpBuilder<(ins), [{ /* no operand */ }]>];
  let assemblyFormat = "($value^ `:` type($value))? attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Tile operations
//===----------------------------------------------------------------------===//

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "Copies a tile, converting its elements";
  let description = [{
    `target[i...] = convert(source[i...])`, for two buffers of the same static
    shape. All of the source is read before any of the target is written. If a
    side is local, each thread makes the whole copy by itself. `layout` is as on
    `tile.parallel`, and `no_bulk` keeps the copy off TMA. `eviction` is a hint
    for the side that is in global memory.

    A copy to or from tensor memory is a fence, its instructions, a wait for
    them, and another fence. A pass sets `skip_first_fence`, `skip_wait` and
    `skip_last_fence` where a neighbouring copy's do the same work.

    ```mlir
    tile.copy %shared to %fragment
        : memref<64x64xf16, #tile.scope<shared>> to memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Arg<Tile_AnyBuffer, "", [MemRead]>:$source,
                       Arg<Tile_AnyBuffer, "", [MemWrite]>:$target,
                       OptionalAttr<Tile_DistributedAttr>:$layout,
                       UnitAttr:$no_bulk, UnitAttr:$skip_first_fence,
                       UnitAttr:$skip_wait, UnitAttr:$skip_last_fence,
                       OptionalAttr<Tile_EvictionAttr>:$eviction);
  let assemblyFormat = [{
    $source `to` $target attr-dict `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_FillOp : Tile_Op<"fill", [Tile_ElementOf<"value", "target">]> {
  let summary = "Sets every element of a tile";
  let description = [{
    Each thread fills its own copy of a local buffer.

    ```mlir
    tile.fill %float, %fragment : memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Tile_Scalar:$value,
                       Arg<Tile_AnyBuffer, "", [MemWrite]>:$target,
                       OptionalAttr<Tile_DistributedAttr>:$layout);
  let assemblyFormat = "$value `,` $target attr-dict `:` type($target)";
  let hasVerifier = 1;
}

def Tile_Operand : Tile_BufferIn<["Shared", "Fragment", "Tmem"],
                                 "shared buffer, fragment or tensor memory">;

def Tile_GemmOp : Tile_Op<"gemm", [AttrSizedOperandSegments]> {
  let summary = "Multiplies two tiles into an accumulator";
  let description = [{
    `c[m, n] += sum over k of a[m, k] * b[k, n]`. With `transpose_a`, `a` is
    stored as `[k, m]`; with `transpose_b`, `b` as `[n, k]`. If `clear` is true
    the sum replaces `c`. The order of the sum is unspecified, and f32 inputs
    may be rounded to the nearest TF32. `policy` affects layouts only. A `manual`
    gemm must be asynchronous, and its author awaits it. It is one group of its
    queue.

    A pass gives a `c` in shared memory a fragment to accumulate in.

    With `c` in tensor memory, `a` may be there too. The author awaits a `manual`
    one through a `tile.arrive_after_gemms`. A `pair` is a manual gemm that the
    block of even rank starts for itself and the next. Each has its own `a` and
    `c`, and `b` holds one half of N: the first in the even block.

    With `metadata`, `a` is 2:4 sparse and holds only half of K. Each row of
    `metadata`, or each column with `transpose_metadata`, is read as 4-bit groups,
    low bits first. Group `g` is two ascending 2-bit positions among depths `4g`
    to `4g + 3`, at which elements `2g` and `2g + 1` of that row of `a` stand.
    32-bit elements are 1:2 sparse: group `g` is 0x4 or 0xE, for element `g` at
    depth `2g` or `2g + 1`. A group whose elements are zero may have any bits.

    With scales, of shapes `[m, s]` and `[n, s]` whatever is transposed, K is cut
    into `s` equal blocks. Each term is then also multiplied by
    `scale_a[m, block of k] * scale_b[n, block of k]`.

    Scales in tensor memory are 32-bit cells instead, as `tile.copy_scales` leaves
    them, and have the type `scale_type`. Depth `k` then takes scale number
    `(k_start + k) / scale_depths[operand]`, modulo as many as the cells hold.

    Passes add `instruction`, the target's name for the one chosen; `warps`, how
    many share the work along M and along N; and `async`, with which the op is
    complete only at the `tile.await` that covers it. `chained` says that only
    such gemms have touched `c` since a `tile.fence` or a gemm without it.
    `rounded_a` and `rounded_b` say that the operand already holds TF32 values.
    With `truncate`, f32 operands lose their low bits instead of being rounded.

    With `transpose_c`, which comes of swapping the operands, `c` is stored as
    `[n, m]`.

    `starts_sum`, on a gemm into tensor memory that is directly in a loop, says
    that what `c` held before the loop is dead. Under ping-pong scheduling, a
    warpgroup waits for the one before it at the gemm with `ping_pong_wait`, and
    lets the next go on after the gemm with `ping_pong_signal`.

    ```mlir
    tile.gemm %shared, %shared into %fragment {transpose_b}
        : memref<64x64xf16, #tile.scope<shared>>, memref<64x64xf16, #tile.scope<shared>>,
          memref<64x64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Arg<Tile_Operand, "", [MemRead]>:$a,
                       Arg<Tile_Tile, "", [MemRead]>:$b,
                       Arg<Tile_Operand, "", [MemRead, MemWrite]>:$c,
                       Optional<I1>:$clear,
                       Arg<Optional<Tile_Operand>, "", [MemRead]>:$scale_a,
                       Arg<Optional<Tile_Operand>, "", [MemRead]>:$scale_b,
                       Optional<I32>:$k_start,
                       Arg<Optional<Tile_Tile>, "", [MemRead]>:$metadata,
                       OptionalAttr<TypeAttr>:$scale_type,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [
                           DenseArrayCount<2>,
                           DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>>:$scale_depths,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b,
                       UnitAttr:$transpose_c, UnitAttr:$transpose_metadata,
                       OptionalAttr<Tile_PolicyAttr>:$policy,
                       OptionalAttr<StrAttr>:$instruction,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr,
                                                 [DenseArrayCount<2>]>>:$warps,
                       UnitAttr:$manual, UnitAttr:$pair, UnitAttr:$async,
                       UnitAttr:$chained, UnitAttr:$rounded_a,
                       UnitAttr:$rounded_b, UnitAttr:$truncate,
                       UnitAttr:$starts_sum, UnitAttr:$ping_pong_wait,
                       UnitAttr:$ping_pong_signal);
  let assemblyFormat = [{
    $a `,` $b `into` $c (`clear` $clear^)?
    (`scales` `(` $scale_a^ `,` $scale_b `:` type($scale_a) `,` type($scale_b) `)`)?
    (`from` $k_start^)? (`metadata` `(` $metadata^ `:` type($metadata) `)`)?
    attr-dict `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
}

def Tile_CopyScalesOp : Tile_Op<"copy_scales"> {
  let summary = "Starts to copy block scales to tensor memory, for later gemms";
  let description = [{
    The source's bytes are chunks of 512, each with 4 scales for each of 128
    rows: scale `s` of row `r` is byte `r % 32 * 16 + r / 32 * 4 + s`. The chunks
    are for `bands` bands of rows in turn, and go along K within a band. Each
    fills 4 columns of the target, where the bands come first.

    The thread that starts gemms into tensor memory starts it, in order with
    them. `manual` and `pair` are as on `tile.gemm`.

    ```mlir
    %chunks = tile.alloc "scales" : memref<256xi32, #tile.scope<shared>>
    %cells = tile.alloc "scales" : memref<128x8xi32, #tile.scope<tmem>>
    tile.copy_scales %chunks to %cells bands 2
        : memref<256xi32, #tile.scope<shared>> to memref<128x8xi32, #tile.scope<tmem>>
    ```
  }];
  let arguments = (ins
    Arg<Tile_Shared, "", [MemRead]>:$source,
    Arg<Tile_BufferIn<["Tmem"], "tensor memory">, "", [MemWrite]>:$target,
    ConfinedAttr<I64Attr, [IntPositive]>:$bands, UnitAttr:$manual, UnitAttr:$pair);
  let assemblyFormat = [{
    $source `to` $target `bands` $bands attr-dict `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Combines a tile's elements along one dimension";
  let description = [{
    `target` has the source's shape without `dim`. Each element is converted to
    the target's type, made `absolute` if that is set, and counted once, in an
    unspecified order. With `accumulate`, so is the target's old value. A pass
    adds `scratch` when threads must exchange values through shared memory.

    A sum can be made in two steps. With `partial`, each thread leaves its own
    part in its copy of the target. With `finish`, the threads only add up those
    parts, and the source serves to say which threads they are.

    One that is `joined` to the next reduction only fills its scratch, and
    writes its target after the barrier of that one. Until then, nothing touches
    either buffer.

    ```mlir
    tile.reduce <max> %fragment to %rows dim 1
        : memref<64x64xf32, #tile.scope<fragment>> to memref<64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Tile_CombinerAttr:$combiner, Tile_Tile:$source,
                       Tile_Tile:$target, I64Attr:$dim,
                       Optional<Tile_Shared>:$scratch,
                       UnitAttr:$absolute, UnitAttr:$accumulate,
                       UnitAttr:$partial, UnitAttr:$finish, UnitAttr:$joined);
  let assemblyFormat = [{
    $combiner $source `to` $target `dim` $dim
    (`scratch` `(` $scratch^ `:` type($scratch) `)`)? attr-dict
    `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_Op<"scan"> {
  let summary = "Computes inclusive prefixes along one dimension";
  let description = [{
    `target[..., i, ...]` combines the source's elements up to `i`, or from `i`
    on with `reverse`, in the target's type. The two may be one buffer. A pass
    adds `scratch` when warps must exchange their totals through shared memory.

    ```mlir
    tile.scan <add> %rows to %rows dim 0
        : memref<64xf32, #tile.scope<fragment>> to memref<64xf32, #tile.scope<fragment>>
    ```
  }];
  let arguments = (ins Tile_CombinerAttr:$combiner,
                       Arg<Tile_Tile, "", [MemRead]>:$source,
                       Arg<Tile_Tile, "", [MemWrite]>:$target,
                       I64Attr:$dim,
                       Arg<Optional<Tile_Shared>, "", [MemWrite, MemRead]>:$scratch,
                       UnitAttr:$reverse);
  let assemblyFormat = [{
    $combiner $source `to` $target `dim` $dim
    (`scratch` `(` $scratch^ `:` type($scratch) `)`)? attr-dict
    `:` type($source) `to` type($target)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

def Tile_ThreadIdOp : Tile_Op<"thread_id", [Pure]> {
  let summary = "The thread's number in its block";
  let description = [{
    ```mlir
    %thread = tile.thread_id
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_BarrierOp : Tile_Op<"barrier", [Tile_Ordered]> {
  let summary = "Waits for the block's other threads";
  let description = [{
    What any of them wrote before it, all of them see after it. With `id` and
    `count` it is that hardware barrier, for that many threads. With `warp` it
    waits for the lanes of one warp only.

    ```mlir
    tile.barrier
    ```
  }];
  let arguments = (ins
    OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<15>]>>:$id,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$count,
    UnitAttr:$warp);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_ShuffleOp : Tile_Op<"shuffle", [Tile_Ordered,
                                         AllTypesMatch<["value", "result"]>]> {
  let summary = "Reads a value from another lane of the warp";
  let description = [{
    The warp is cut into groups of `width` lanes. A lane reads lane `lane` of its
    group (`index`), or the lane whose number is its own `xor`, minus (`up`) or
    plus (`down`) `lane`. Past the group's edge it reads itself. The lanes in
    `mask` take part.

    ```mlir
    %other = tile.shuffle <xor> %float, %c1 mask %m width 32 : f32
    ```
  }];
  let arguments = (ins Tile_ShuffleAttr:$mode, Tile_Scalar:$value, I32:$lane,
                       I32:$mask, I64Attr:$width);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = [{
    $mode $value `,` $lane `mask` $mask `width` $width attr-dict `:` type($value)
  }];
  let hasVerifier = 1;
}

def Tile_BallotOp : Tile_Op<"ballot", [Tile_Ordered]> {
  let summary = "Gathers a bit from each lane of the warp";
  let description = [{
    Bit `l` of the result is set if lane `l` is in `mask` and its `bit` is true.

    ```mlir
    %votes = tile.ballot %true mask %m
    ```
  }];
  let arguments = (ins I1:$bit, I32:$mask);
  let results = (outs I32:$result);
  let assemblyFormat = "$bit `mask` $mask attr-dict";
}

def Tile_ExitOp : Tile_Op<"exit", [Tile_Ordered]> {
  let summary = "Ends the thread";
  let description = [{
    Later barriers do not wait for it. AMD's GPUs can end only a whole wave, so
    there the op stays in per-thread code until `amd-lower-exits`.

    ```mlir
    tile.exit
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PrintOp : Tile_Op<"print", [Tile_Ordered]> {
  let summary = "Prints from each thread that reaches it";
  let description = [{
    `format` is as for C's `printf`, with `%d` and `%u` for i32, `%lld` and
    `%llu` for i64, `%f`, `%e` and `%g` for f64, and `%%`. Integers may also
    use `x`, and any conversion may have flags, a width and a precision.

    ```mlir
    tile.print "row %d\n"(%i : i32)
    ```
  }];
  let arguments = (ins StrAttr:$format,
                       Variadic<AnyTypeOf<[I32, I64, F64]>>:$values);
  let assemblyFormat = [{
    $format (`` `(` $values^ `:` type($values) `)`)? attr-dict
  }];
  let hasVerifier = 1;
}

def Tile_AssertOp : Tile_Op<"assert", [Tile_Ordered]> {
  let summary = "Stops the program if a condition is false";
  let description = [{
    Outside a kernel it is checked before anything is launched.

    ```mlir
    tile.assert %true, "the row is in range"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}
