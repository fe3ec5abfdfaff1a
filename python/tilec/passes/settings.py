"""What a pass may know besides the IR: the author's options, and the answers of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.views import Box
from tilec.layout.distributed import Distributed
from tilec.layout.shared import SharedLayout, Swizzle
from tilec.passes.options import Options

if TYPE_CHECKING:
    from tilec.passes.expand.instructions import Instructions
    from tilec.passes.expand.kernel import Kernel

#: The registers that a thread needs besides its fragments, at the least.
OTHER_REGISTERS = 20
#: No thread has more, so a tile that takes this many is spilled.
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


class Target(ABC):
    """A GPU, as far as the passes need to know it. Its checks raise `Declined` with the reason."""

    name: str
    warp_size: int
    #: The most that one block may use.
    shared_bytes: int
    has_bulk_copies: bool
    #: Whether one bulk copy can go to several blocks of a cluster.
    has_multicast: bool = False
    #: Whether a thread can start a copy from global to shared memory and go on.
    has_async_copies: bool = True
    #: How many blocks, at the least, a typical card runs at once.
    processors: int = 1
    #: The columns of tensor memory, if it has any.
    tmem_columns: int = 0

    def register_limit(self, threads: int) -> int:
        """How many registers each of that many threads can have, beside a producer."""
        return 0

    def registers_for_roles(
        self, kernel: ir.OpView, groups: Sequence[ir.OpView], loader: ir.OpView
    ) -> tuple[int, int] | None:
        """The registers for a thread of `loader` and of the other `groups`, if moving them gains anything."""
        return None

    def reserved_shared_bytes(self, kernel: ir.OpView) -> int:
        """What the target's own instructions need at the end of shared memory, at a multiple of 8."""
        return 0

    def least_shared_bytes(self, kernel: ir.OpView) -> int:
        """How much a block has to ask for, so that no more run together than its other resources allow."""
        return 0

    def check_tmem_gemm(self, gemm: ir.OpView, indices: Indices) -> None:
        """Whether a gemm could run with its fragments in tensor memory."""
        raise Declined(f"{self.name} has no tensor memory")

    def layouts_for_tmem_copy(self, copy: ir.OpView, columns: int, indices: Indices) -> list[Distributed]:
        """The layouts that its fragment may have, best first, if the copy were that many columns wide."""
        raise Declined(f"{self.name} has no tensor memory")

    def atomic_lanes(self, element: ir.Type) -> int:
        """How many neighbouring elements of global memory one instruction can add to."""
        return 1

    @abstractmethod
    def require(self, op: ir.OpView) -> None:
        """Raises `UnsupportedError` if `op` names an instruction that this GPU lacks."""

    @abstractmethod
    def plan_gemm(self, gemm: ir.OpView, policy: str, indices: Indices) -> GemmPlan:
        """Chooses a matrix instruction, or declines if there is none for these types or threads."""

    @abstractmethod
    def check_bulk_copy(
        self, box: Box, layout: SharedLayout, indices: Indices, is_store: bool, part: Box | None = None
    ) -> None:
        """Whether the copy engine can move `box` of a tensor to or from a shared buffer, or `part` of one."""

    @abstractmethod
    def check_roles(self, kernel: ir.OpView) -> None:
        """Whether the block has room for a producer."""

    @abstractmethod
    def instructions(self, kernel: Kernel) -> Instructions:
        """What emits this GPU's instructions while `kernel` is expanded."""


@dataclass(frozen=True)
class Settings:
    target: Target
    options: Options
