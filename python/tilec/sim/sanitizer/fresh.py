"""The global memory that a call allocates: its outputs and its scratch. It starts uninitialised."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tilec.errors import SimulationError, SourceLine
from tilec.plan import Allocation
from tilec.sim.arithmetic.values import GARBAGE_BYTE

# The states of a byte within a launch.
_UNSET, _READ, _WRITTEN = range(3)


@dataclass(frozen=True)
class Fresh(Allocation):
    """Making one fills it with garbage, so that no result can be right by what the memory last held."""

    #: Whether the call returns it, and so has to write all of it.
    is_output: bool = False

    def __post_init__(self) -> None:
        ctypes.memset(self.address, GARBAGE_BYTE, self.size_bytes)

    @functools.cached_property
    def is_written(self) -> np.ndarray:
        """For each byte, whether a launch under the sanitizer has written it."""
        return np.zeros(self.size_bytes, np.bool_)


def bytes_of(allocation: Allocation) -> np.ndarray:
    """The memory itself."""
    return np.asarray((ctypes.c_uint8 * allocation.size_bytes).from_address(allocation.address))


def with_fresh_outputs(allocations: Sequence[Allocation], outputs: int) -> list[Allocation]:
    """The last `outputs` of `allocations` are those that the call has made."""
    first = len(allocations) - outputs
    return [*allocations[:first], *(Fresh(**vars(each), is_output=True) for each in allocations[first:])]


def check_outputs(allocations: Iterable[Allocation], where: SourceLine | None) -> None:
    """Comes after the last launch of a call."""
    for output in allocations:
        if isinstance(output, Fresh) and output.is_output and output.size_bytes:
            last = sum(
                (size - 1) * step for size, step in zip(output.shape, output.strides_bytes, strict=True)
            )
            shape, strides = (*output.shape, output.size_bytes - last), (*output.strides_bytes, 1)
            is_written = np.lib.stride_tricks.as_strided(output.is_written, shape, strides).all(axis=-1)
            if count := is_written.size - np.count_nonzero(is_written):
                first = [*map(int, np.unravel_index(is_written.argmin(), output.shape))]
                raise SimulationError(
                    f"unwritten output: nothing writes {count} of the {is_written.size} elements of "
                    f"`{output.name}`, the first of which is `{output.name}`{first}",
                    where,
                )


class FreshBytes:
    """What one run of a launch has done to each byte of an allocation."""

    def __init__(self, allocation: Fresh) -> None:
        self.allocation = allocation
        self._states = allocation.is_written * np.uint8(_WRITTEN)
        self._bytes = bytes_of(allocation)

    def _offsets(self, addresses: np.ndarray, size: int) -> np.ndarray:
        return addresses[:, None] - self.allocation.address + np.arange(size)

    def write(self, addresses: np.ndarray, size: int) -> None:
        self._states[self._offsets(addresses, size)] = _WRITTEN

    def unset(self, addresses: np.ndarray, size: int) -> np.ndarray:
        """For each byte of each access, whether nothing has written or read it."""
        return self._states[self._offsets(addresses, size)] == _UNSET

    def take(self, addresses: np.ndarray, changed: int, byte: int) -> None:
        """These bytes are being read, and the first `changed` are to be `byte`."""
        offsets = addresses - self.allocation.address
        self._states[offsets], self._bytes[offsets[:changed]] = _READ, byte

    def wipe(self) -> None:
        """Gives each byte that is not written the value that it started with."""
        self._bytes[self._states != _WRITTEN] = GARBAGE_BYTE

    def commit(self) -> None:
        self.allocation.is_written[:] = self._states == _WRITTEN
