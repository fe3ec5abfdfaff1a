"""TileLang's sparse gemm, with the two sets of tiles that its file uses."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import torch
from tilelang_cases import Case

from tilec.utils.sparse import compress, randn_semi_sparse


def _build(size: int, tile: tuple[int, int, int], threads: int, example: ModuleType) -> Any:
    T = example.T
    return example.matmul_sp_fp16(
        size, size, size, T.float, T.int16, *tile, 2, threads, T.GemmWarpPolicy.Square, True
    )


def _inputs(size: int) -> list[torch.Tensor]:
    return [*compress(randn_semi_sparse(size, size)), torch.randn(size, size, device="cuda").half()]


def _case(size: int, tile: tuple[int, int, int], threads: int) -> Case:
    return Case("gemm_sp/example_gemm_sp.py", partial(_build, size, tile, threads), partial(_inputs, size))


SPARSE_CASES = {
    "gemm sparse": _case(1024, (128, 128, 64), 128),
    "gemm sparse long": _case(4096, (128, 128, 64), 128),
    "gemm sparse 16384": _case(16384, (128, 256, 128), 256),
}
