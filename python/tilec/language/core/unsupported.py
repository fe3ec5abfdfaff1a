"""TileLang's names that tilec does not have.

Looking one up succeeds, and using it says what to do instead.
"""

from __future__ import annotations

import fnmatch
from typing import Any, NoReturn

from tilec.dtypes import dtype
from tilec.frontend.source import unsupported

# Each remedy, with the patterns of the names that it is for.
_REMEDIES = {
    "use T.tcgen05_gemm": "ptx_tcgen05_* *_tcgen05_*desc*",
    "use T.gemm and T.copy, or the instructions in docs/threads.md": (
        "wgmma_* mma_* ptx_* tvm_mfma_* tvm_*_sync ds_read_*"
    ),
    "import it from tilec.intrinsics": (
        "TensorCoreIntrinEmitter SparseTensorCoreIntrinEmitter get_ldmatrix_offset get_mma_micro_size "
        "get_swizzle_layout make_mma_swizzle_layout"
    ),
    "split the program into two T.Kernel blocks, which run in order": "sync_global",
    "it builds TVM's own IR; use the statements of the tile language": (
        "axis init Let launch_thread env_thread allocate call_*packed* *_let_value tvm_*"
    ),
    "use one of the documented dtypes": "float6_* float8_e3m4 float8_e4m3b11fnuz",
}


class Unsupported:
    """Stands for a feature by name."""

    def __init__(self, name: str, remedy: str) -> None:
        self._message = f"{name} is not supported: {remedy}"

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise unsupported(self._message)

    __getitem__ = __call__

    def __getattr__(self, name: str) -> Unsupported:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __repr__(self) -> str:
        return f"<{self._message}>"


def lookup(name: str) -> Any:
    """The attribute of `T` that has no definition: a vector dtype, or a missing feature."""
    if not name.endswith("__"):
        try:
            return dtype(name)
        except TypeError:
            pass
        for remedy, patterns in _REMEDIES.items():
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split()):
                return Unsupported(f"T.{name}", remedy)
    raise AttributeError(f"module 'tilec.language' has no attribute {name!r}")
