"""The memory traffic of a parallel loop's accesses under a layout, found by enumerating one warp."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.evaluation import evaluate, leaves_of
from tilec.analysis.indices import Indices
from tilec.analysis.views import Location, alignment_bytes, locate_element
from tilec.ir.buffers import SHARED, scope_of, storage_bits
from tilec.ir.layouts import shared_layout
from tilec.ir.walk import is_defined_in, producer
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES

SECTOR_BYTES = 32
_BANK_BYTES = 4
#: How many of a thread's iterations are enumerated. The others are taken to be like them.
_SAMPLED = 32
#: What a run-time value is taken to be. Its quotient by each power of two up to 16 is odd, so that it is no
#: more aligned than is known.
_UNKNOWN = 4096 + 31


class Traffic(NamedTuple):
    """What one warp does in all its iterations."""

    instructions: float
    #: Passes over the banks of shared memory, or lines of global memory, counted in each instruction.
    wavefronts: float
    #: Of global memory, that come from the L2 cache or go to it.
    sectors: float
    #: Of one lane's narrowest access.
    bits: int


def likely_alignment_bytes(tensor: ir.Value) -> int:
    """Up to a vector's. An address that the program loads or computes is tested when it is used."""
    is_computed = isinstance(tensor.owner.base.type, ir.IntegerType)
    return CHUNK_BYTES if is_computed else min(alignment_bytes(tensor), CHUNK_BYTES)


class Stream:
    """Accesses of one loop to neighbouring elements of a tensor or a shared buffer, which may join."""

    def __init__(self, loop: ir.OpView, op: ir.OpView, indices: Indices) -> None:
        location = locate_element(op, indices)
        self._loop, self._indices, self._own = loop, indices, indices.loop_variables(loop)
        self.is_shared = scope_of(location.base) == SHARED
        self.bits = storage_bits(op.buffer.type.element_type)
        self.offset = _offset(location, self.bits, indices)
        #: Each access's distance from `offset`.
        self.distances = [0]
        start_bytes = CHUNK_BYTES if self.is_shared else likely_alignment_bytes(location.base)
        start = self.offset.varying.substitute(dict.fromkeys(self._own, 0)).varying
        #: The longest vector that the alignment of the rest of the address allows.
        self.longest = max(np.gcd(8 * start_bytes // self.bits, start.multiple % 2**32), 1)
        self._widest = 0 if op.name == "tile.atomic" else 8 * start_bytes // self.bits
        self._is_store = op.name != "tile.load"

    def traffic(self, layout: Distributed, warp_size: int) -> Traffic:
        count = min(layout.register_count, _SAMPLED)
        # One lane of each other warp shows whether its rows are aligned as the first warp's are.
        lanes = min(warp_size, layout.thread_count)
        numbers = [*range(lanes), *range(lanes, layout.thread_count, warp_size)]
        thread, register = np.meshgrid(numbers, range(count), indexing="ij")
        iterations = dict(zip(self._own, layout.coordinates(thread, register), strict=True))
        is_run = np.logical_and.reduce([value <= each.high for each, value in iterations.items()])
        iterations[self._indices.thread] = thread
        real, provable = (
            np.hstack([np.broadcast_to(offsets, thread.shape) + each for each in self.distances])
            for offsets in self._offsets(iterations)
        )
        is_run, real = np.tile(is_run[:lanes], len(self.distances)), real[:lanes]
        runs, stretches = (
            [run for run in self._runs(provable, is_aligned) if is_run[:, run[0]].any()]
            for is_aligned in (True, False)
        )
        if not runs:
            return Traffic(0, 0, 0, 8 * CHUNK_BYTES)
        samples = [self._pass(real[is_run[:, first], first], length) for first, length in (runs[0], runs[-1])]
        is_unaligned = any(real[0, first] * self.bits // 8 % SECTOR_BYTES for first, _ in stretches)
        if self._is_store and not self.is_shared and is_unaligned:
            # Unaligned stores of less than a line leave more sectors for another warp to complete.
            samples = [(lines, max(sectors, LINE_BYTES // SECTOR_BYTES)) for lines, sectors in samples]
        wavefronts, sectors = np.mean(samples, axis=0) * layout.register_count / count
        instructions = self._instructions(len(runs), stretches)
        # The L1 cache serves a thread's later loads from a sector, but every store goes on to L2.
        passes = instructions if self._is_store else len(stretches)
        bits = self.bits * min(length for _, length in runs)
        return Traffic(
            instructions * layout.register_count / count, instructions * wavefronts, passes * sectors, bits
        )

    def _instructions(self, runs: int, stretches: list[tuple[int, int]]) -> float:
        """How many move the aligned `runs`, if they are only parts of `stretches`, and so are realigned."""
        parts, length = runs / len(stretches), stretches[0][1]
        if self.is_shared or parts <= 1 or self._widest < length or self.bits < 8:
            return runs
        if self._is_store:
            return min(runs, len(stretches) * (math.log2(parts) + 1 / parts))
        is_chunked = self.bits <= 16 and length >= 8 and length * self.bits < 32 * parts
        return len(stretches) * (length * self.bits / 64 + 2) if is_chunked else runs

    def _offsets(self, known: dict[Variable, Any]) -> tuple[Any, Any]:
        """The offsets as they might be, and with whatever the index analysis cannot see through scrambled."""

        def scrambled(variable: Variable, depth: int = 0) -> Any:
            op = producer(variable.source) if isinstance(variable.source, ir.Value) else None
            if variable in known or op is None or not is_defined_in(variable.source, self._loop) or depth > 3:
                return known.get(variable, min(max(_UNKNOWN, variable.low), variable.high))
            inputs = (each for each in op.operands if isinstance(each.type, ir.IntegerType))
            value_of = functools.partial(scrambled, depth=depth + 1)
            mixed = sum(
                (self._indices.of(x).evaluate(value_of) * (2 * n + 1) for n, x in enumerate(inputs)), 1
            )
            return mixed % 65521 * 40503 % 65521 * 32 + 31

        leaves = {each: scrambled(each) for each in leaves_of([self.offset], self._indices)}
        with np.errstate(over="ignore"):
            return evaluate([self.offset], leaves, self._indices)[0], self.offset.evaluate(scrambled)

    def _runs(self, offsets: np.ndarray, is_aligned: bool) -> list[tuple[int, int]]:
        """The column at which each vector starts, and its length, as expansion will find them.

        Unless they have to be aligned, these are the stretches that would be vectors in an aligned tensor.
        """
        shapes = np.arange(1, len(offsets) + 1) ** 2 @ (offsets - offsets[0])
        alignments = (np.bitwise_or.reduce(offsets) * is_aligned).tolist()
        columns = {key: n for n, key in enumerate(zip(shapes.tolist(), offsets[0].tolist(), strict=True))}
        runs = []
        for shape, start in sorted(columns):
            if (first := columns.get((shape, start))) is not None:
                length = self.longest if is_aligned or self.is_shared else 8 * CHUNK_BYTES // self.bits
                while alignments[first] % length or any(
                    (shape, start + n) not in columns for n in range(length)
                ):
                    length //= 2
                runs.append((first, length))
                for n in range(length):
                    del columns[shape, start + n]
        return runs

    def _pass(self, offsets: np.ndarray, length: int) -> tuple[int, int]:
        """The wavefronts and the sectors of one instruction."""
        starts = (offsets * self.bits // 8).tolist()
        if not self.is_shared:
            return len({each // LINE_BYTES for each in starts}), len(
                {each // SECTOR_BYTES for each in starts}
            )
        size_bytes = max(length * self.bits // 8, _BANK_BYTES)
        lanes = LINE_BYTES // size_bytes
        return sum(_deepest_bank(starts[n : n + lanes], size_bytes) for n in range(0, len(starts), lanes)), 0


def _deepest_bank(starts: Sequence[int], size_bytes: int) -> int:
    units = {each // size_bytes for each in starts}
    return int(np.bincount([each % (LINE_BYTES // size_bytes) for each in units]).max())


def _offset(location: Location, bits: int, indices: Indices) -> Index:
    """From the start of the buffer, in elements of `bits` bits."""
    base = location.base
    if scope_of(base) == SHARED:
        offset = Index.of(shared_layout(base).offset(location.coordinates))
    else:
        strides = map(indices.exact, base.owner.strides)
        offset = sum((at * step for at, step in zip(location.coordinates, strides, strict=True)), Index())
    return (offset * storage_bits(base.type.element_type) + location.bit) // bits
