"""Prepares the operands of `T.gemm_sp` from PyTorch tensors, on their own device. See docs/sparsity.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilec.dtypes import dtype as DType
from tilec.layout.sparsity import (
    ELEMENT_BITS,
    GROUP_BITS,
    METADATA_BITS,
    POSITION_BITS,
    depth_per_word,
    group_size,
)
from tilec.utils.cutlass_metadata import cutlass_offset, metadata_dtype

if TYPE_CHECKING:
    import torch

__all__ = [
    "GROUP_CONFIG", "arange_semi_sparse", "compress", "decompress", "get_e_factor", "get_e_replicate_factor",
    "randint_semi_sparse", "randn_semi_sparse", "torch_compress",
]  # fmt: skip

_DTYPES = "float32 float16 bfloat16 int8 uint8 float8_e4m3 float8_e4m3fn float8_e5m2"
#: For each dtype, how many elements of a group are kept, and how many it has.
GROUP_CONFIG = {
    each: (group_size(each.bits) // 2, group_size(each.bits)) for each in map(DType, _DTYPES.split())
}


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many elements of the dense A one element of the metadata covers."""
    element, word = DType(a_dtype), DType(meta_dtype)
    if element.bits not in ELEMENT_BITS:
        raise ValueError(f"a sparse matrix has elements of 8, 16 or 32 bits, not {element}")
    if not word.is_integer or word.bits not in METADATA_BITS:
        raise ValueError(f"metadata is integers of 8, 16 or 32 bits, not {word}")
    return depth_per_word(element.bits, word.bits)


def get_e_replicate_factor(a_dtype: Any) -> int:
    """How many lanes could hold each register of metadata that one `mma.sp` takes."""
    return 1 if DType(a_dtype).bits <= 8 else 2


def compress(
    A: torch.Tensor,
    meta_dtype: Any = None,
    block_m: int | None = None,
    block_k: int | None = None,
    *,
    transposed: bool | None = None,
    arch: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Splits a matrix whose rows are 2:4 sparse into the half that is kept, and its metadata.

    Args:
        meta_dtype: by default int32 for int8, and int16 for the rest.
        block_m: is ignored, as is `block_k` without `transposed`.
        transposed: asks for TileLang's older form, whose metadata is in CUTLASS's order for `arch` and
            `block_k`. If it is true, then `A` and the kept half have K as their first dimension.

    Raises:
        ValueError: if a group has more elements that are not zero than it can keep.
    """
    if isinstance(meta_dtype, bool):
        meta_dtype, transposed = None, meta_dtype
    if transposed is None:
        return torch_compress(A, meta_dtype)
    import torch

    kept, words = torch_compress(A.T if transposed else A, metadata_dtype(DType(A.dtype), arch))
    rows, columns = (torch.arange(extent, device=A.device) for extent in words.shape)
    offset = cutlass_offset(tuple(words.shape), DType(words.dtype), DType(A.dtype), arch, block_k)
    offsets = offset(rows[:, None], columns)
    if offsets.max() >= words.numel():
        raise ValueError(f"a matrix of shape {tuple(A.shape)} is not whole tiles of CUTLASS's metadata")
    reordered = torch.empty_like(words)
    reordered.view(-1)[offsets] = words
    return kept.T.contiguous() if transposed else kept, reordered


def torch_compress(dense: torch.Tensor, meta_dtype: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
    """`compress`, with the metadata in row-major order."""
    import torch

    word = DType(meta_dtype or ("int32" if dense.dtype == torch.int8 else "int16"))
    depth, size = get_e_factor(dense.dtype, word), group_size(8 * dense.element_size())
    if dense.dim() != 2 or dense.shape[1] % depth:
        raise ValueError(
            f"with {word} metadata, compress needs a matrix whose rows are a multiple of {depth} long, "
            f"but got shape {tuple(dense.shape)}"
        )
    (rows, columns), dense = dense.shape, dense.contiguous()
    is_set = (dense.half() if dense.element_size() == 1 else dense).reshape(rows, columns // size, size) != 0
    if (is_full := is_set.sum(-1, dtype=torch.int8) > size // 2).any():
        row, group = is_full.nonzero()[0].tolist()
        raise ValueError(
            f"row {row} is not {size // 2}:{size} sparse: more than {size // 2} of its columns "
            f"{group * size} to {group * size + size - 1} are not zero"
        )

    flags = is_set.to(torch.uint8).unbind(-1)
    if size == 2:
        first, second = 2 * flags[1], 2 * flags[1] + 1
    else:
        # A group with fewer than two elements keeps zeros from its start.
        first = (1 - flags[0]) * (flags[1] * (flags[2] | flags[3]) + 2 * flags[2] * flags[3])
        second = torch.maximum(2 * flags[2], 3 * flags[3]).clamp(min=1)
    positions = first[..., None] // 2 if size == 2 else torch.stack([first, second], -1)
    kept = _as_integers(dense).reshape(is_set.shape).gather(-1, positions.long())
    codes = (first | second << POSITION_BITS).view(rows, columns // size // 2, 2)
    packed = codes[..., 0] | codes[..., 1] << GROUP_BITS
    words = packed.view(-1).view(word.as_torch()).view(rows, columns // depth)
    return kept.view(rows, columns // 2).view(dense.dtype), words


def decompress(kept: torch.Tensor, metadata: torch.Tensor) -> torch.Tensor:
    """The inverse of `torch_compress`."""
    import torch

    depth, size = get_e_factor(kept.dtype, metadata.dtype), group_size(8 * kept.element_size())
    if metadata.dim() != 2 or kept.shape != (len(metadata), metadata.shape[1] * depth // 2):
        raise ValueError(f"metadata of shape {tuple(metadata.shape)} is not for {tuple(kept.shape)} elements")
    groups = (len(kept), 2 * kept.shape[1] // size)
    shifts = torch.arange(0, 8, POSITION_BITS, dtype=torch.uint8, device=kept.device)
    packed = metadata.contiguous().view(-1).view(torch.uint8)
    positions = (packed[:, None] >> shifts & 2**POSITION_BITS - 1).view(*groups, 2).long()
    values = _as_integers(kept).reshape(*groups, size // 2)
    dense = values.new_zeros(*groups, size)
    dense.scatter_(-1, positions[..., :1] // 2 if size == 2 else positions, values)
    return dense.flatten(1).view(kept.dtype)


def _as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch cannot gather every type."""
    return tensor.view(DType(f"int{8 * tensor.element_size()}").as_torch())


def _pruned(dense: torch.Tensor, dtype: Any, transposed: bool) -> torch.Tensor:
    """Clears a random half of each group."""
    import torch

    size = group_size(DType(dtype).bits)
    if dense.shape[1] % size:
        raise ValueError(f"K must be a multiple of {size}, but is {dense.shape[1]}")
    groups = dense.view(-1, size)
    groups.scatter_(-1, torch.rand(groups.shape, device=dense.device).topk(size // 2).indices, 0)
    return (dense.T.contiguous() if transposed else dense).to(DType(dtype).as_torch())


def randn_semi_sparse(
    M: int, K: int, dtype: Any = "float16", device: Any = "cuda", transposed: bool = False
) -> torch.Tensor:
    """A matrix of normal values that is sparse along K. Its shape is (K, M) if it is `transposed`."""
    import torch

    return _pruned(torch.randn(M, K, device=device), dtype, transposed)


def randint_semi_sparse(
    M: int, K: int, low: int, high: int, dtype: Any = "int32", device: Any = "cuda", transposed: bool = False
) -> torch.Tensor:
    """As `randn_semi_sparse`, of integers from `low` and below `high`."""
    import torch

    return _pruned(torch.randint(low, high, (M, K), device=device), dtype, transposed)


def arange_semi_sparse(
    M: int, K: int, dtype: Any = "float16", device: Any = "cuda", transposed: bool = False
) -> torch.Tensor:
    """As `randn_semi_sparse`, where each element that is kept is its own row-major position."""
    import torch

    return _pruned(torch.arange(M * K, device=device).view(M, K), dtype, transposed)
