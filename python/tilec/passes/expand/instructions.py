"""What a target supplies to the expansion."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from tilec._mlir import ir
from tilec.ir.integers import Integer
from tilec.ir.tf32 import round_for_truncation
from tilec.layout.index import Guard, Index
from tilec.passes.expand import small_floats

if TYPE_CHECKING:
    from tilec.passes.expand.kernel import Frame, Kernel, Rules
    from tilec.passes.expand.memory import GlobalMemory

#: Gives the position in a flat memref of the element of a shared buffer at some coordinates.
Addressing = Callable[[Sequence[Index]], Index]


class MaskedAccess(ABC):
    """An access that needs no branch: where its guard fails, it loads zeros or stores nothing."""

    @abstractmethod
    def load(self, type: ir.Type) -> ir.Value: ...

    @abstractmethod
    def store(self, value: ir.Value) -> None: ...


class Instructions(ABC):
    """One instance serves one kernel. Each method emits at the current insertion point."""

    #: The number of the address space of global and of shared memory.
    global_space: int
    shared_space: int
    #: The name of the instruction set, as on `tile.inline_asm`.
    isa: str
    #: For the ops that have no general rule, such as gemms and barriers.
    rules: Rules

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.builder = kernel.builder

    @abstractmethod
    def thread_id(self) -> ir.Value: ...

    def first_in_warp(self) -> Index:
        """The number in the block of the warp's first thread."""
        size, last = self.kernel.settings.target.warp_size, self.kernel.indices.thread.high
        return self.builder.variable(self.kernel.thread_id, 0, last) // size * size

    @contextlib.contextmanager
    def entering(self, partition: ir.OpView) -> Iterator[None]:
        """Surrounds the code of a partition, once its warps have parted from the others."""
        yield

    def end_batch(self, loop: ir.OpView, frame: Frame, is_last: bool) -> None:
        """Follows each batch of a parallel loop's iterations, if the loop is unrolled."""
        return

    @abstractmethod
    def block_id(self, dim: int) -> ir.Value: ...

    def grid_size(self) -> ir.Value:
        """How many blocks a persistent kernel was given. Only a target whose passes make one needs it."""
        raise NotImplementedError

    def next_tile(self, workers: Integer, tiles: Integer) -> ir.Value:
        """Likewise for a dynamic scheduler: the worker's next tile, or a number past the last."""
        raise NotImplementedError

    @abstractmethod
    def barrier(self) -> None:
        """Waits for all the threads that run the tile operations here: the kernel's or the partition's."""

    @abstractmethod
    def warp_barrier(self) -> None: ...

    @abstractmethod
    def shuffle_xor(self, value: ir.Value, lane_bit: int) -> ir.Value:
        """The value of the lane whose number differs in that bit. The whole warp takes part."""

    @abstractmethod
    def read_lane(self, value: ir.Value, lane: ir.Value) -> ir.Value:
        """The value of that lane, of whose number only the low bits count. The whole warp takes part."""

    def reduce_warp(self, combiner: str, value: ir.Value, type: ir.Type) -> ir.Value | None:
        """Combines the values of a whole warp in each of its lanes, if the target has an instruction to."""
        return None

    def start(self) -> None:  # noqa: B027 (most targets need nothing)
        """Emits what all threads do before the kernel's body."""

    def stop(self) -> None:  # noqa: B027
        """Emits what all threads do after it."""

    @abstractmethod
    def finish(self, function: ir.OpView) -> int:
        """Marks `function` as a kernel, and returns the number of threads to launch it with."""

    def load_matrices(
        self, memory: ir.Value, addressing: Addressing, elements: Sequence[tuple[Index, ...]]
    ) -> Callable[[], list[ir.Value]] | None:
        """What loads these shared elements with instructions for a whole warp, if any fit."""
        return None

    def store_matrices(
        self, memory: ir.Value, addressing: Addressing, elements: Sequence[tuple[Index, ...]]
    ) -> Callable[[Sequence[ir.Value]], None] | None:
        return None

    def masked_access(
        self, memory: GlobalMemory, array: ir.Value, position: Index, count: int, guard: Guard
    ) -> MaskedAccess | None:
        """The target's own way to access an aligned run of `array` under `guard`, if it has one."""
        return None

    def copy_async(
        self, source: ir.Value, start: Index, target: ir.Value, position: Index, count: int, guard: Guard
    ) -> bool:
        """If it can, starts to move an aligned run to shared memory; or zeros, where `guard` fails."""
        return False

    def prefetch(self, array: ir.Value, position: Index, guard: Guard) -> None:  # noqa: B027
        """Where `guard` holds, asks for an element of global memory to be cached, if the target can."""

    def tf32_operands(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        """What to give a matrix instruction that truncates these f32 values to TF32."""
        return [*map(self.round_to_tf32, values)] if self.kernel.settings.options.tf32_rounding else [*values]

    def round_to_tf32(self, value: ir.Value) -> ir.Value:
        return round_for_truncation(value)

    def narrow(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        """`tile.narrow`. The results are integers that hold the bits."""
        return [small_floats.narrow(self.builder, value, type) for value in values]

    def widen(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        return [small_floats.widen(self.builder, value, type) for value in values]
