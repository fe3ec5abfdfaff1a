"""TileLang's emitters, which write a gemm from the instructions of single warps. See docs/threads.md.

`emitter` has what `tensor_cores` (NVIDIA) and `matrix_cores` (AMD) share. The package may import `language`,
`frontend` and what lies below them.
"""

from tilec.intrinsics.indices import (
    get_ldmatrix_offset,
    get_mma_micro_size,
    get_swizzle_layout,
    make_mfma_swizzle_layout,
    make_mma_swizzle_layout,
    mfma_store_index_map,
)
from tilec.intrinsics.legacy import TensorCorePTXMacroGenerator
from tilec.intrinsics.matrix_cores import MatrixCoreIntrinEmitter
from tilec.intrinsics.sparse_cores import SparseTensorCoreIntrinEmitter
from tilec.intrinsics.tensor_cores import TensorCoreIntrinEmitter
from tilec.language.simt.accumulators import mma_store_index_map

__all__ = [
    "MatrixCoreIntrinEmitter",
    "SparseTensorCoreIntrinEmitter",
    "TensorCoreIntrinEmitter",
    "TensorCorePTXMacroGenerator",
    "get_ldmatrix_offset",
    "get_mma_micro_size",
    "get_swizzle_layout",
    "make_mfma_swizzle_layout",
    "make_mma_swizzle_layout",
    "mfma_store_index_map",
    "mma_store_index_map",
]
