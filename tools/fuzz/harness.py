"""Runs a program on guarded tensors. A saved script ends with this file, and so needs only tilec."""

import os
from typing import Any, NamedTuple

import numpy as np

import tilec
import tilec.language as T

GUARD = 256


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

    def memory(self) -> np.ndarray:
        """The elements, the gaps between them, and a guard at each end."""
        span = 1 + sum(max(size - 1, 0) * step for size, step in zip(self.shape, self.strides, strict=True))
        low = 0 if self.dtype.startswith("u") else -self.bound
        random = np.random.default_rng(self.seed)
        if self.is_extreme:
            return _extremes(T.dtype(self.dtype).as_numpy(), span + 2 * GUARD, random)
        values = random.integers(low, self.bound + 1, span + 2 * GUARD).astype(np.float32)
        if self.nans:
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


def run(kernel: Any, arguments: dict[str, Any], on_gpu: bool = False) -> dict[str, np.ndarray]:
    """Returns each tensor's memory, as the kernel leaves it."""
    os.environ["TILEC_SANITIZE"] = "1"
    memory: dict[str, Any] = {name: x.memory() for name, x in arguments.items() if isinstance(x, Tensor)}
    if on_gpu:
        import torch

        for name, array in memory.items():
            element = T.dtype(arguments[name].dtype).as_torch()
            memory[name] = torch.from_numpy(array.view(np.uint8)).cuda().view(element)
    kernel(*(x.view(memory[name]) if name in memory else x for name, x in arguments.items()))
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return {
            name: x.cpu().double().numpy() if on_gpu else x.astype(np.float64) for name, x in memory.items()
        }


def difference(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> str | None:
    for name in expected:
        is_right = np.isclose(actual[name], expected[name], rtol=0, atol=0, equal_nan=True)
        if (wrong := np.flatnonzero(~is_right)).size:
            first = wrong[0]
            return (
                f"{name} has {wrong.size} wrong elements; the one at offset {first - GUARD} "
                f"is {actual[name][first]:g}, not {expected[name][first]:g}"
            )
    return None


def replay(program: Any, arguments: dict[str, Any], on_gpu: bool, **options: Any) -> None:
    expected = run(tilec.compile(program, execution_backend="reference"), arguments)
    kernel = tilec.compile(program, execution_backend="auto" if on_gpu else "sim", **options)
    problem = difference(run(kernel, arguments, on_gpu), expected)
    print(kernel.explain())
    assert problem is None, problem
