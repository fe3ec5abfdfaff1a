"""How TileLang divides a gemm among warps. C++ that is given a fragment's registers counts on that."""

from __future__ import annotations

from fractions import Fraction

from tilec._mlir import ir
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.walk import enclosing, walk

_TILE_M, _TILE_N = 16, 8


def shows_registers(kernel: ir.OpView) -> bool:
    """Whether C++ may see where a gemm keeps its elements, in the accumulator or in what derives from it."""
    return bool(walk(kernel, "tile.inlined_call") and walk(kernel, "tile.registers"))


def expected_warps(gemm: ir.OpView, warps: int, together: int) -> tuple[int, int] | None:
    """The warps along M and N that the author expects, if any. An instruction takes `together` along M."""
    if gemm.metadata is not None or not shows_registers(enclosing(gemm, "tile.kernel")):
        return None
    policy = enum_case(gemm.policy) if "policy" in gemm.attributes else "square"
    m, n = shape_of(gemm.c)
    return partition(m, n, warps, together, policy)


def partition(m: int, n: int, warps: int, together: int, policy: str) -> tuple[int, int] | None:
    """None if no partition gives each warp whole tiles."""
    choices = [
        (rows, warps // rows)
        for rows in range(together, warps + 1, together)
        if warps % rows == 0 and m % (rows * _TILE_M) == 0 and n % (warps // rows * _TILE_N) == 0
    ]

    def cost(choice: tuple[int, int]) -> Fraction | int:
        rows, columns = choice
        shape = Fraction(m // (rows * _TILE_M), n // (columns * _TILE_N))
        return {"rows": columns, "columns": rows}.get(policy, abs(shape - Fraction(m, n)))

    return min(choices, key=cost, default=None)
