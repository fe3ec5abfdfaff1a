"""The interface that each vendor's package implements: answers for the passes, and passes of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.layout_costs import Prices
from tilec.layout.distributed import Distributed
from tilec.layout.shared import Swizzle
from tilec.passes.base import Pass

if TYPE_CHECKING:
    from tilec.passes.expand.instructions import Instructions
    from tilec.passes.expand.kernel import Kernel

#: No thread has more registers, so a tile that takes this many is spilled.
MOST_REGISTERS = 256


@dataclass(frozen=True)
class GemmPlan:
    """How a target would run a `tile.gemm`."""

    instruction: str
    is_async: bool
    #: The number of warps along M and along N.
    warps: tuple[int, int]
    #: For A, B and C: the layout that a fragment must have, or the widest panels that a shared buffer may.
    #: Tensor memory has only one layout.
    needs: tuple[Distributed | Swizzle | int | None, Distributed | Swizzle | int, Distributed | None]
    #: The layout of the fragment in which a sparse gemm needs its metadata, if it needs one.
    metadata: Distributed | None = None


@dataclass(frozen=True)
class TargetPasses:
    """The passes that a target adds to each phase. `pipeline.py` shows where each field goes."""

    # Normalize
    #: The last place at which to add copies that the author's waits cover.
    before_waits: tuple[Pass, ...] = ()
    after_groups: tuple[Pass, ...] = ()
    #: The last place at which a kernel's number of threads may change.
    choose_threads: tuple[Pass, ...] = ()
    after_roles: tuple[Pass, ...] = ()
    # Schedule
    before_gemms: tuple[Pass, ...] = ()
    place_accumulators: tuple[Pass, ...] = ()
    #: These take the copies that the target has instructions for. The others become loops.
    select_copies: tuple[Pass, ...] = ()
    after_copies: tuple[Pass, ...] = ()
    # Layout
    before_layouts: tuple[Pass, ...] = ()
    # Overlap
    overlap: tuple[Pass, ...] = ()
    # Memory
    allocate: tuple[Pass, ...] = ()
    # Sync
    after_barriers: tuple[Pass, ...] = ()


class Target(ABC):
    """A GPU, as far as the passes that serve every vendor need to know it."""

    warp_size: int
    #: The most that one block may use.
    shared_bytes: int
    #: The multiprocessors of the usual card in a data centre.
    processors: int
    passes: TargetPasses
    #: Whether its kernels with a pipeline of gemms are usually persistent.
    can_persist = False
    #: The most registers that a thread's accumulators may take, if it is also to add other blocks' to them.
    most_shared_sums = 192
    #: Whether a warp can store, and whether it can load, 8x8 matrices in shared memory with one instruction.
    moves_matrices = (False, False)
    prices: Prices

    def __init__(self, name: str, require: Callable[[ir.OpView], None]) -> None:
        self.name = name
        #: Raises `UnsupportedError` if an op names an instruction that this GPU lacks. One table serves all
        #: vendors, so that the error can list the targets that have it.
        self.require = require

    def reserved_shared_bytes(self, kernel: ir.OpView) -> int:
        """What the target's own instructions need at the end of shared memory, at a multiple of 8."""
        return 0

    def least_shared_bytes(self, kernel: ir.OpView) -> int:
        """How much a block has to ask for, so that no more run together than its other resources allow."""
        return 0

    def idle_registers(self, kernel: ir.OpView) -> int:
        """How many of a thread's registers neither the kernel needs, nor another block could use."""
        return 0

    def check_sparse_gemm(self, gemm: ir.OpView) -> None:
        """Raises `Declined` unless `plan_gemm` has an instruction for this gemm, which has metadata."""
        raise Declined(f"tilec uses no sparse instruction on {self.name}")

    @abstractmethod
    def atomic_lanes(self, element: ir.Type) -> int:
        """How many neighbouring elements of global memory one instruction can add to."""

    @abstractmethod
    def plan_gemm(self, gemm: ir.OpView, policy: str, indices: Indices) -> GemmPlan:
        """Chooses a matrix instruction, or raises `Declined` if there is none for these types or threads."""

    @abstractmethod
    def instructions(self, kernel: Kernel) -> Instructions:
        """What emits this GPU's instructions while `kernel` is expanded."""
