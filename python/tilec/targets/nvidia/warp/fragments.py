"""Where NVIDIA's matrix instructions keep their operands in registers.

`mma.sync` and wgmma agree on these. A warp holds tiles 16 rows high; the warps take turns down the rows, and
each has one stretch of the columns. Within a tile, four lanes share a row. A lane's word holds `per_word`
neighbouring elements along K, so an accumulator cast to 16 bits is already a valid A. A sparse
instruction takes as much of the stored A as a dense one does, and twice as much of B.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.gemms import is_sparse, product_shape
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import distributed_layout
from tilec.layout.distributed import Axis, Distributed

TILE_M, TILE_N = 16, 8
#: An instruction takes this many words of each row along K.
TILE_K_WORDS = 8
_PTX_TYPES = {
    "f32": "tf32", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i8": "s8", "ui8": "u8", "i4": "s4", "ui4": "u4",
}  # fmt: skip


def ptx_type(element: ir.Type) -> str:
    """PTX's name for the type of A or B."""
    return _PTX_TYPES.get(str(element), str(element))


def intrinsic_types(a: str, b: str, c: str, saturates: bool) -> str:
    """How the name of LLVM's intrinsic for an `mma` ends, given PTX's names for the inputs."""
    if a == "f16":
        return f"{c}.{c}"
    if a in ("e4m3", "e5m2"):
        return f"{c}.{a}.{b}.{c}"
    return "satfinite." * saturates + (a if a == b else f"{a}.{b}")


@dataclass(frozen=True)
class Tiling:
    """How a gemm's warps divide it. Extents that do not divide are padded."""

    gemm: ir.OpView
    warps_m: int
    warps_n: int
    per_word: int
    #: If only so many warps take turns, each such team has one stretch of the rows, as in TileLang.
    team: int | None = None

    @classmethod
    def chosen_for(cls, gemm: ir.OpView, per_word: int, team: int = 1) -> Tiling:
        """`team` is how many warps run one instruction. The accumulator's layout shows if they are teams."""
        warps_m, warps_n = gemm.attributes["warps"]
        in_teams = cls(gemm, warps_m, warps_n, per_word, team)
        if (
            warps_m > team
            and in_teams.tiles_m > 1
            and distributed_layout(gemm.c.owner) == in_teams.accumulator()
        ):
            return in_teams
        return cls(gemm, warps_m, warps_n, per_word)

    @property
    def tile_step(self) -> int:
        """The rows from one of a warp's tiles to its next."""
        return TILE_M * (self.team or self.warps_m)

    def warps_along(self, m: int) -> list[Axis]:
        """The digits of the warp's number that step along `m`, the dimension of the rows."""
        if self.team is None:
            return [Axis(self.warps_m, m, TILE_M)]
        return [Axis(self.team, m, TILE_M), Axis(self.warps_m // self.team, m, self.tile_step * self.tiles_m)]

    @property
    def k(self) -> int:
        """The depth of A as it is stored, which `tile_k` counts too."""
        return shape_of(self.gemm.a)["transpose_a" not in self.gemm.attributes]

    @property
    def tiles_m(self) -> int:
        """How many tiles one warp has along M."""
        return -(-product_shape(self.gemm)[0] // (TILE_M * self.warps_m))

    @property
    def tiles_n(self) -> int:
        return -(-product_shape(self.gemm)[1] // (TILE_N * self.warps_n))

    @property
    def tile_k(self) -> int:
        return TILE_K_WORDS * self.per_word

    @property
    def tiles_k(self) -> int:
        return -(-self.k // self.tile_k)

    @property
    def spread(self) -> int:
        """How many of B's elements along K there are for each that A stores."""
        return 2 if is_sparse(self.gemm) else 1

    def accumulator(self) -> Distributed:
        """Four registers for each tile, with the tiles in row-major order."""
        m, n = (1, 0) if "transpose_c" in self.gemm.attributes else (0, 1)
        lanes = [Axis(4, n, 2), Axis(8, m, 1)]
        warps = [*self.warps_along(m), Axis(self.warps_n, n, TILE_N * self.tiles_n)]
        tiles = [Axis(self.tiles_n, n, TILE_N), Axis(self.tiles_m, m, self.tile_step)]
        return Distributed.from_axes(2, lanes + warps, [Axis(2, n, 1), Axis(2, m, 8), *tiles])

    def a(self) -> Distributed:
        """Four words for each tile, with K running fastest."""
        m, k = (1, 0) if "transpose_a" in self.gemm.attributes else (0, 1)
        threads = [
            Axis(4, k, self.per_word),
            Axis(8, m, 1),
            *self.warps_along(m),
            Axis(self.warps_n),
        ]
        tile = [Axis(self.per_word, k, 1), Axis(2, m, 8), Axis(2, k, self.tile_k // 2)]
        tiles = [Axis(self.tiles_k, k, self.tile_k), Axis(self.tiles_m, m, self.tile_step)]
        return Distributed.from_axes(2, threads, tile + tiles)

    def b(self) -> Distributed:
        """Two words for each tile, or four if A is sparse, with K running fastest."""
        k, n = (1, 0) if "transpose_b" in self.gemm.attributes else (0, 1)
        warps = [Axis(self.warps_m), Axis(self.warps_n, n, TILE_N * self.tiles_n)]
        tile = [Axis(self.per_word, k, 1), Axis(2 * self.spread, k, self.tile_k // 2)]
        tiles = [Axis(self.tiles_k, k, self.spread * self.tile_k), Axis(self.tiles_n, n, TILE_N)]
        return Distributed.from_axes(2, [Axis(4, k, self.per_word), Axis(8, n, 1), *warps], tile + tiles)
