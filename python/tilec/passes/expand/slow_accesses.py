"""Names, in remarks, the accesses to tensors that are narrow or uncoalesced.

Expansion notes the runs that it emits for each access. One access may have several versions, such as for full
tiles and for the edge, and it is judged by its widest.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.layout.index import NEVER, Guard, Index
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.expand.covering import Run
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import GlobalMemory, Memory

#: The least that the caches move.
_SECTOR_BYTES = 32
_LANES = 32
#: A warp's access is uncoalesced if it uses no more than this share of the sectors that it touches.
_POOR_SHARE = 1 / 4
#: An access of fewer elements in the whole block costs little, however it is made.
_FEWEST_ELEMENTS = 128
#: Where a thread has fewer runs than this, wider ones would only leave other threads idle.
_FEWEST_RUNS = 4


class _Access(NamedTuple):
    memory: GlobalMemory
    verb: str
    where: ir.Location
    runs: list[Run]
    thread: Index
    threads: int

    @property
    def widest(self) -> Run:
        return max(self.runs, key=lambda run: len(run.members))

    @property
    def bits(self) -> int:
        """Those of its widest instruction."""
        return len(self.widest.members) * int(self.memory.type.width)

    def offsets(self, run: Run) -> np.ndarray:
        """Where the run starts in each thread, in elements, if all else that it depends on is zero."""
        own, numbers = self.thread.variables, np.arange(self.threads)
        offsets = run.offset.evaluate(lambda variable: numbers if variable in own else 0)
        return np.broadcast_to(offsets, numbers.shape)


def note(memory: Memory, verb: str, covered: Mapping[Guard, Sequence[Run]]) -> None:
    """Records what the op at the current location emits. `verb` is "loaded" or "stored"."""
    kernel, runs = memory.kernel, [run for when, each in covered.items() if when != NEVER for run in each]
    if runs and isinstance(memory, GlobalMemory):
        where = ir.Location.current
        access = _Access(memory, verb, where, runs, kernel.thread, kernel.threads)
        kernel.tensor_accesses.setdefault((where, memory.location.base, verb), []).append(access)


def remark_on_slow_accesses(kernel: Kernel) -> None:
    """Call it once the kernel is expanded."""
    for versions in kernel.tensor_accesses.values():
        access = max(versions, key=lambda each: (each.bits, len(each.runs)))
        if trouble := _trouble_with(access):
            name = label_of(access.memory.location.base)
            build.remark(kernel.op, f"`{name}` is {access.verb} {trouble}", access.where)


def _trouble_with(access: _Access) -> str | None:
    width, run = access.memory.type.width, access.widest
    if (starts := access.offsets(run)).dtype == object:
        return None
    if len(np.unique(starts)) * sum(len(each.members) for each in access.runs) < _FEWEST_ELEMENTS:
        return None
    lanes = np.unique(starts[:_LANES])
    sectors = len(np.unique((lanes - lanes[0]) * width // (8 * _SECTOR_BYTES)))
    used_bytes = len(lanes) * access.bits / 8
    is_scattered = sectors > _LANES // 4 and used_bytes <= _POOR_SHARE * sectors * _SECTOR_BYTES
    is_narrow = access.bits < 32 or (access.bits == 32 and len(run.members) == 1)
    is_many = len(access.runs) >= _FEWEST_RUNS
    if ((is_narrow and is_many) or is_scattered) and (reason := _why_narrow(access, lanes)):
        return f"only {access.bits} bits at a time, {'and uncoalesced, ' * is_scattered}because {reason}"
    if is_scattered:
        return (
            f"uncoalesced, because threads are {int(np.diff(lanes).min()) * width // 8} bytes apart: "
            f"a warp uses {used_bytes:g} of the {sectors * _SECTOR_BYTES} bytes that it touches"
        )
    return None


def _why_narrow(access: _Access, lanes: np.ndarray) -> str | None:
    """None if a wider access has nothing to gain, or no neighbours to take."""
    memory, length = access.memory, len(access.widest.members)
    starts = {run.offset for run in access.runs}
    has_own_neighbours = any(start + length in starts for start in starts)
    if access.bits >= 8 * CHUNK_BYTES or not (has_own_neighbours or length in np.diff(lanes)):
        return None
    if memory.alignment_bytes * 8 <= access.bits:
        return f"its address is not known to be a multiple of {CHUNK_BYTES}"
    strides = map(memory.kernel.indices.exact, memory.location.base.owner.strides)
    if not _are_multiples((each for each in strides if each != 1), 2 * length):
        return f"its rows are not known to start at multiples of {CHUNK_BYTES} bytes"
    origins = (start.substitute(dict.fromkeys(access.thread.variables, 0)).varying for start in starts)
    if not _are_multiples(origins, 2 * length):
        return (
            f"the first element is not known to be at a multiple of {CHUNK_BYTES} bytes; T.assume can say so"
        )
    if not has_own_neighbours:
        # With 32 bits for each thread, a warp still moves a whole cache line.
        return "neighbouring elements belong to different threads" if access.bits < 32 else None
    if any(start.is_multiple_of(2 * length) and start + length in starts for start in starts):
        return "neighbouring elements have different conditions"
    return f"a thread's elements do not start at a multiple of {CHUNK_BYTES} bytes"


def _are_multiples(indices: Iterable[Index], number: int) -> bool:
    return all(index.is_multiple_of(number) for index in indices)
