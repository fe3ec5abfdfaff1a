"""Random numbers from Philox 4x32-10 (Salmon et al., 2011), with the streams that cuRAND gives it.

A thread's `n`th number is word `n % 4` of the counter `(n // 4, sequence)`, encrypted with the seed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tilec.frontend.expressions import arithmetic, checks
from tilec.frontend.expressions.conversions import cast
from tilec.frontend.expressions.values import FLOAT32, FLOAT64, UINT32, UINT64, Scalar
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import LOCAL
from tilec.language.core import functions

__all__ = ["rng_init", "rng_rand", "rng_rand_float"]

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SEED, _SEQUENCE, _POSITION = range(3)


@dataclass(frozen=True)
class _Generator:
    state: Buffer
    #: The four words around the position.
    words: Buffer

    def refill(self) -> None:
        counter = [*_halves(self.state[_POSITION] >> 2), *_halves(self.state[_SEQUENCE])]
        key = _halves(self.state[_SEED])
        for _ in range(_ROUNDS):
            (low0, high0), (low1, high1) = (
                _halves(cast(word, UINT64) * cast(multiplier, UINT64))
                for word, multiplier in zip(counter[::2], _MULTIPLIERS, strict=True)
            )
            counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
            key = [word + cast(step, UINT32) for word, step in zip(key, _KEY_STEPS, strict=True)]
        for index, word in enumerate(counter):
            self.words[index] = word


def _halves(value: Any) -> list[Any]:
    return [cast(value, UINT32), cast(value >> 32, UINT32)]


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = "curandStatePhilox4_32_10_t") -> None:
    """Seeds this thread. By default each thread along the first axis of the grid has its own sequence."""
    tracer = current()
    kernel = tracer.require_kernel("T.rng_init")
    if "Philox" not in generator:
        raise unsupported(f"the generator {generator} is not supported; tilec has Philox")
    if seq is None:
        seq = cast(kernel.indices[0], UINT64) * kernel.block_shape[0] + kernel.thread_index(0)
    if kernel.random is None:
        kernel.random = _Generator(
            new_buffer(3, UINT64, LOCAL, "random state", is_kernel_wide=True),
            new_buffer(4, UINT32, LOCAL, "random words", is_kernel_wide=True),
        )
    for index, value in zip((_SEED, _SEQUENCE, _POSITION), (seed, seq, off), strict=True):
        kernel.random.state[index] = checks.integer(value, "an argument of T.rng_init")
    kernel.random.refill()


def rng_rand() -> Scalar:
    """This thread's next uint32."""
    generator = current().require_kernel("T.rng_rand").random
    if generator is None:
        raise error("T.rng_init must come before the first random number")
    position = generator.state[_POSITION]
    # Selecting, unlike indexing, lets the words stay in registers.
    word = generator.words[3]
    for index in range(3):
        word = arithmetic.select(position & 3 == index, generator.words[index], word)
    generator.state[_POSITION] = position + 1
    with control.when(position & 3 == 3):
        generator.refill()
    return word


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Any:
    """A float that is uniform in (0, 1], or standard normal."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise error(f'`bit` must be 32 or 64 and `dist` "uniform" or "normal", but got {bit} and {dist!r}')
    if dist == "normal":
        radius = functions.sqrt(-2 * functions.log(rng_rand_float(bit)))
        return radius * functions.sin(rng_rand_float(bit) * (2 * math.pi))
    if bit == 32:
        return cast(rng_rand(), FLOAT32) * 2.0**-32 + 2.0**-33
    return cast(rng_rand(), FLOAT64) * 2.0**-32 + 2.0**-32
