"""Chooses a kernel's launch, and its statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tools.fuzz.generator import (
    control,
    conversions,
    copies,
    edges,
    gemms,
    idioms,
    narrow,
    overlap,
    parallel,
    reductions,
    threads,
    updates,
    vectors,
)
from tools.fuzz.generator.numbers import Index
from tools.fuzz.generator.writer import Writer
from tools.fuzz.program import Program

from tilec import PassConfigKey as Key
from tilec import targets

_SIMPLE: dict[Callable[[Writer], object], float] = {
    copies.new_load: 3,
    copies.reload: 3,
    copies.move: 4,
    copies.transpose: 0.7,
    copies.reshape: 1,
    copies.copy_some_rows: 0.7,
    copies.fill: 1,
    conversions.convert: 1,
    copies.store_something: 1.5,
    parallel.elementwise: 8,
    parallel.accumulate: 2,
    parallel.by_threads: 1.5,
    parallel.by_rows: 1.5,
    parallel.one_element: 1,
    parallel.through_locals: 0.7,
    vectors.wide_rows: 1.5,
    vectors.odd_rows: 1,
    vectors.running_totals: 1.5,
    reductions.reduce: 4,
    reductions.scan: 0.7,
    reductions.reducer: 0.5,
    reductions.atomic: 2,
    gemms.gemm: 3,
    edges.halo: 1,
    edges.negative_indices: 1,
    edges.negative_slices: 0.4,
    updates.scatter: 3,
    overlap.views: 1.2,
    overlap.shift: 1.5,
    narrow.narrow_integers: 1.2,
    control.variable: 1.5,
    control.leave: 0.7,
    control.synchronize: 0.3,
}
_IDIOMS: dict[Callable[[Writer, Callable[[], None]], None], float] = {
    idioms.matmul: 5,
    idioms.promotion: 1.5,
    idioms.attention: 2,
    idioms.stream: 1.5,
    idioms.double_buffer: 1,
    idioms.scaled_sum: 1,
    idioms.batch: 1.5,
    overlap.recurrence: 1,
}
_SWITCHES = {key.value: True for key in Key if key.name.startswith("TILEC_DISABLE")} | {
    Key.TL_DISABLE_WARP_SPECIALIZED.value: True,
    Key.TL_DISABLE_TMA_LOWER.value: True,
    Key.TL_ENABLE_ASYNC_COPY.value: False,
}
_MOST_DEPTH = 3


def generate(seed: int, target: str) -> Program:
    w = Writer(seed, targets.find(target))
    _choose_sizes(w)
    grid = (
        [w.pick(1, 1, 2, 2, 2, 4, 5 if w.is_aligned else 3)]
        if w.chance(0.6)
        else w.pick([2, 2], [1, 3], [2, 1], [2, 1, 2], [1, 2, 1])
    )
    if is_persistent := w.has_tma and w.is_aligned and w.threads in (128, 256) and w.chance(0.15):
        # Each of the simulator's blocks gets several tiles, which two warpgroups may take in turn.
        grid, w.extents = w.pick([7], [4, 2], [5, 2]), [128, 128, w.pick(32, 64)]
    w.blocks = [Index(name, extent) for name, extent in zip(("bx", "by", "bz"), grid, strict=False)]
    w.uniforms += w.blocks
    w.declarations.append(("tx", "tx = T.get_thread_binding()"))
    # Programs with much of a few kinds find what an even mixture would not.
    w.kinds = {kind: weight * w.pick(0.02, 0.02, 1, 1, 5) for kind, weight in _SIMPLE.items()}
    names = ", ".join(each.text for each in w.blocks)
    sizes = [w.size(extent, dynamic=1 if is_persistent else 0.2) for extent in grid]
    if w.has_tma and w.chance(0.15):
        sizes.append(f"cluster_dims={tuple(w.pick(1, 2, 2) if extent % 2 == 0 else 1 for extent in grid)}")
    launch = f"with T.Kernel({', '.join(sizes)}, threads="
    ending = f") as ({names}):" if len(grid) > 1 else f") as {names}:"
    host = None
    if w.chance(0.1):
        # The host's loop runs once, so the bounds on sums hold.
        host = f"for launch in range({w.size(1, dynamic=1)}):"
        w.uniforms.append(Index("launch", 1))
        w.may_return = False
    with w.under(f"{launch}{w.threads}{ending}"):
        if len(grid) > 1 and w.chance(0.2):
            w.emit(f'T.use_swizzle({w.pick(2, 3)}, order="{w.pick("row", "column")}")')
        with control.observed(w):
            (_write_product if is_persistent else _write_body)(w)
        if returns_early := w.may_return and w.chance(0.15):
            threads.return_early(w)
    (kernel,) = w.statements
    # With other threads, a group might not exist, or a thread's number might be too large for an index.
    if w.threads != 128 and not (w.has_groups or returns_early):
        kernel = replace(kernel, simpler=(f"{launch}128{ending}",))
    switches = {key: value for key, value in _SWITCHES.items() if w.chance(0.06)}
    return Program(w.parameters, tuple(w.declarations), kernel, switches, host)


def _choose_sizes(w: Writer) -> None:
    if w.is_aligned:
        w.threads, rows = w.weighted(
            {(128, 64): 10, (256, 128): 4, (128, 128): 1.5, (256, 64): 1.5, (384, 192): 0.5, (64, 32): 1}
        )
        w.extents = [rows, w.pick(16, 32, 32, 64, 64, 48), w.pick(16, 32, 32, 64)]
        if w.chance(0.1):
            # Only the transposed gemm suits wgmma.
            w.extents = [w.pick(8, 16, 24, 48), 64 * w.pick(1, 2), 64]
    else:
        w.threads = w.pick(32, 48, 64, 64, 96, 100, 128, 128, 160, 192, 256, 384)
        extents = 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 20, 24, 31, 32, 32, 33, 40, 48, 50, 64
        w.extents = [w.pick(*extents) for _ in range(3)]


def _write_product(w: Writer) -> None:
    """A main loop that only multiplies, with any statements around it."""
    _write_statements(w, w.chance(0.3), depth=_MOST_DEPTH - 1)
    idioms.matmul(w, lambda: None)
    _write_statements(w, w.pick(0, 1, 2), depth=_MOST_DEPTH - 1)


def _write_body(w: Writer) -> None:
    if w.threads == 128 and w.chance(0.02):
        # This accumulator is too large for the threads, and for most other statements.
        w.extents = [128, 256, 16]
        return idioms.matmul(w, lambda: None)
    if w.threads == 256 and w.is_aligned and w.chance(0.15):
        # A product that fits only in pieces, or a gemm that is best left to one warpgroup.
        w.extents, large = w.pick(([128, 256, 32], idioms.promotion), ([64, 64, 256], idioms.attention))
        return large(w, lambda: None)
    if w.chance(0.25 if w.is_aligned else 0.75):
        copies.new_load(w)
        return _write_statements(w, w.random.randint(3, 7), depth=0)

    def disturb() -> None:
        _write_statements(w, w.chance(noise), depth=_MOST_DEPTH - 1)

    noise, idiom = (
        w.pick(0, 0.3, 0.6),
        w.weighted(_IDIOMS | {idioms.attention: 4} if w.is_aligned else _IDIOMS),
    )
    disturb()
    if w.chance(0.15):
        with control.loop(w, w.pick("serial", "pipelined", "while")):
            idiom(w, disturb)
    else:
        idiom(w, disturb)
    disturb()
    disturb()


def _write_statements(w: Writer, count: int, depth: int) -> None:
    def write_block() -> None:
        _write_statements(w, w.pick(1, 2, 2, 3), depth + 1)

    for _ in range(count):
        if depth >= _MOST_DEPTH or w.chance(0.7 + 0.05 * depth):
            w.weighted(w.kinds)(w)
        elif w.has_groups and w.threads > 64 and not w.group and w.chance(0.5):
            if w.chance(0.5):
                threads.share_a_fragment(w)
            for _ in range(w.pick(1, 2)):
                control.group(w, write_block)
        elif len(w.loops) >= 2 or w.chance(0.35):
            control.branch(w, write_block)
        else:
            with control.loop(w, w.weighted({"pipelined": 6, "serial": 3, "while": 1})):
                if w.chance(0.6):
                    copies.new_load(w, "shared")
                write_block()
