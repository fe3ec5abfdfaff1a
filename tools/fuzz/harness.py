"""Runs a program on guarded tensors. A saved script ends with this file, and so needs only tilec."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import tilec
import tilec.language as T

GUARD = 256
#: By the name of each tensor.
Memory = dict[str, np.ndarray]
#: Numbers by the name of a tensor, and by their offset from its start.
Elements = dict[str, dict[int, float]]


class Tensor(NamedTuple):
    """Random integers up to `bound`, which start `offset` elements past an aligned address."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    bound: int
    seed: int
    offset: int = 0
    #: About how many elements are NaN. If not 0, so are the gaps and the guards.
    nans: int = 0
    #: Whether the values are instead any that the dtype holds, and most of them at its edges.
    is_extreme: bool = False
    #: The elements, if they are not random.
    values: tuple[float, ...] = ()
    #: The tensor whose memory it lies in, `offset` elements past its start. Others may lie there too.
    within: "Tensor | None" = None

    def memory(self) -> np.ndarray:
        """The elements, the gaps between them, and a guard at each end."""
        span = 1 + sum(max(size - 1, 0) * step for size, step in zip(self.shape, self.strides, strict=True))
        low = 0 if self.dtype.startswith("u") else -self.bound
        random = np.random.default_rng(self.seed)
        if self.is_extreme:
            return _extremes(T.dtype(self.dtype).as_numpy(), span + 2 * GUARD, random)
        values = random.integers(low, self.bound + 1, span + 2 * GUARD).astype(np.float32)
        if self.values:
            self.view(values)[...] = self.values
        elif self.nans:
            elements, values = self.view(values), np.full_like(values, np.nan)
            self.view(values)[...] = np.where(
                random.random(self.shape) * elements.size < self.nans, np.nan, elements
            )
        return values.astype(T.dtype(self.dtype).as_numpy())

    def view(self, memory: Any) -> Any:
        if not isinstance(memory, np.ndarray):
            return memory.as_strided(self.shape, self.strides, GUARD + self.offset)
        item = memory.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, (GUARD + self.offset) * item, strides)


def _extremes(dtype: np.dtype, count: int, random: np.random.Generator) -> np.ndarray:
    powers = [2**bits + step for bits in (0, 1, 3, 4, 5, 6, 7, 8, 15, 16, 31, 32, 63) for step in (-1, 0, 1)]
    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            edges = np.array(powers, np.uint64)
        else:
            edges = np.array(
                [*powers, 0.5, 1.5, 2.5, 1e-7, 1e-40, 1e-310, 1e30, np.inf, np.inf, np.nan, np.nan]
            )
        edges = np.concatenate([edges, -edges]).astype(dtype)
    any_bits = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
    return np.where(random.random(count) < 0.7, random.choice(edges, count), any_bits)


def run(kernel: Any, arguments: dict[str, Any], on_gpu: bool = False) -> Memory:
    """Returns each tensor's memory, as the kernel leaves it."""
    os.environ["TILEC_SANITIZE"] = "1"
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    # Each memory has the name of the first tensor in it.
    first: dict[object, str] = {}
    homes = {name: first.setdefault(x.within or name, name) for name, x in tensors.items()}
    memory: dict[str, Any] = {
        name: (tensors[name].within or tensors[name]).memory() for name in first.values()
    }
    if on_gpu:
        import torch

        for name, array in memory.items():
            element = T.dtype(arguments[name].dtype).as_torch()
            memory[name] = torch.from_numpy(array.view(np.uint8)).cuda().view(element)
    kernel(*(x.view(memory[homes[name]]) if name in homes else x for name, x in arguments.items()))
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return {
            name: x.cpu().double().numpy() if on_gpu else x.astype(np.float64) for name, x in memory.items()
        }


def mismatches(actual: Memory, expected: Memory) -> Iterator[tuple[str, np.ndarray]]:
    for name in expected:
        is_right = np.isclose(actual[name], expected[name], rtol=0, atol=0, equal_nan=True)
        if (wrong := np.flatnonzero(~is_right)).size:
            yield name, wrong


def difference(actual: Memory, expected: Memory) -> str | None:
    for name, wrong in mismatches(actual, expected):
        first = wrong[0]
        return (
            f"{name} has {wrong.size} wrong elements; the one at offset {first - GUARD} "
            f"is {actual[name][first]:g}, not {expected[name][first]:g}"
        )
    return None


def replay(program: Any, arguments: dict[str, Any], meant: Elements, on_gpu: bool, **options: Any) -> None:
    """`meant` has what NumPy computed for some elements that the reference interpreter got wrong."""
    reference = run(tilec.compile(program, execution_backend="reference"), arguments)
    expected = {name: memory.copy() for name, memory in reference.items()}
    for name, elements in meant.items():
        expected[name][[GUARD + offset for offset in elements]] = list(elements.values())
    problem = difference(reference, expected)
    assert problem is None, f"in the reference interpreter, {problem}"
    kernel = tilec.compile(program, execution_backend="auto" if on_gpu else "sim", **options)
    problem = difference(run(kernel, arguments, on_gpu), expected)
    print(kernel.explain())
    assert problem is None, problem
