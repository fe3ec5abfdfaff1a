"""`cp.async`, `ldmatrix`, `mma.sync` and MFMA, as calls of one thread or warp. See docs/threads.md."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype as DType
from tilec.frontend.expressions import checks, conversions, lifting
from tilec.frontend.expressions.values import BOOL, INT32, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Pointer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, enum_attribute
from tilec.language.simt.pointers import pointer, rescale, run_at

__all__ = [
    "ptx_commit_group",
    "ptx_cp_async",
    "ptx_ldmatrix",
    "ptx_mma",
    "ptx_mma_sp",
    "ptx_wait_group",
    "tvm_mfma",
]

_WARP, _WAVE = 32, 64
_BYTE = DType("uint8")
#: The short names of the matrices' types.
_MMA_TYPES = {
    "fp16": "float16", "bf16": "bfloat16", "tf32": "float32", "fp32": "float32", "fp64": "float64",
    "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2",
}  # fmt: skip


def matrix_dtype(name: Any) -> DType:
    """The dtype that an instruction's short name, such as `"fp16"`, stands for."""
    return as_dtype(_MMA_TYPES.get(name, name))


def _require_warp(what: str) -> None:
    current().require_kernel(what)
    if current().enclosing(Kind.PARALLEL):
        raise error(f"{what} involves a whole warp, so it cannot be inside a T.Parallel loop; use T.serial")


def _bytes_at(start: Pointer, size_bytes: int, space: str, what: str) -> ir.Value:
    type = start.buffer.dtype.element
    type = type if type.bits <= 8 * size_bytes else DType("uint32")
    return run_at(start, rescale(size_bytes, _BYTE, type), type, space, what)


def ptx_cp_async(*arguments: Any, predicate: Any = None, **named: Any) -> None:
    """Starts to copy 4, 8 or 16 bytes from global to shared memory, or zeros if `predicate` is false.

    `(dst_access_ptr, src_access_ptr, num_elems, predicate=None)`, or the older
    `(dtype, shared_ptr, shared_offset, global_ptr, global_offset, bytes, predicate=None)`.
    """
    tracer, given = current(), list(arguments)
    tracer.require_kernel("T.ptx_cp_async")
    given += [named.pop(key) for key in ("dst_access_ptr", "src_access_ptr", "num_elems") if key in named]
    if named or len(given) not in (3, 4, 6, 7):
        raise error(
            "T.ptx_cp_async takes a destination, a source, a number of elements and maybe a predicate"
        )
    predicate = given.pop() if len(given) in (4, 7) else predicate
    is_old = len(given) == 6
    dst, dst_offset, src, src_offset, size = given[1:] if is_old else (given[0], 0, given[1], 0, given[2])
    to, of = "the destination of T.ptx_cp_async", "the source of T.ptx_cp_async"
    target, source = pointer(dst, to, dst_offset), pointer(src, of, src_offset)
    unit, type = _BYTE if is_old else target.buffer.dtype, source.buffer.dtype.element
    bits = checks.static_integer(size, "the size of T.ptx_cp_async") * unit.bits * unit.lanes
    if bits not in (32, 64, 128) or bits < type.bits:
        raise error(
            f"T.ptx_cp_async moves whole elements that make 4, 8 or 16 bytes, but got {bits / 8:g} bytes"
        )
    if not is_old and target.buffer.dtype.element.mlir != type.mlir and target.buffer.dtype.bits != type.bits:
        raise error(
            f"T.ptx_cp_async does not convert, but `{source.buffer.name}` is {type} and "
            f"`{target.buffer.name}` is {target.buffer.dtype}; use T.copy, or T.view one of them"
        )
    count = bits // type.bits
    operands = [run_at(source, count, type, GLOBAL, of), run_at(target, count, type, SHARED, to)]
    operands += [] if predicate is None else [tracer.value(conversions.cast(predicate, BOOL))]
    tracer.effect("tile.async_copy", operands)


def ptx_commit_group() -> None:
    """Makes this thread's copies since the last commit one group."""
    current().require_block("T.ptx_commit_group")
    current().effect("tile.commit")


def ptx_wait_group(num: Any) -> None:
    """Waits until at most `num` of this thread's groups of copies are unfinished."""
    current().require_block("T.ptx_wait_group")
    # A count that is known only at run time is met by waiting for them all.
    pending = lifting.plain(checks.integer(num, "the number of groups"))
    pending = pending if isinstance(pending, int) else 0
    if pending < 0:
        raise error(f"the number of groups cannot be negative, but is {pending}")
    current().effect("tile.await", [], [], {"queue": enum_attribute("queue", "load"), "pending": pending})


def ptx_ldmatrix(*arguments: Any, **named: Any) -> None:
    """Loads `num` matrices of 8x8 16-bit values, whose rows the warp's first `8 * num` lanes point at.

    `(trans, num, src_access_ptr, dst_access_ptr)`, or the older
    `(dtype, trans, num, ".b16", local_ptr, local_offset, smem_ptr, smem_offset)`.
    """
    _require_warp("T.ptx_ldmatrix")
    keys = ("trans", "num", "src_access_ptr", "dst_access_ptr")
    given = [*arguments, *(named.pop(key) for key in keys if key in named)]
    if named or len(given) not in (4, 8):
        raise error(f"T.ptx_ldmatrix takes ({', '.join(keys)}), or the 8 arguments of its older form")
    if len(given) == 4:
        given = [None, *given[:2], ".b16", given[3], 0, given[2], 0]
    _, trans, num, kind, local, local_offset, shared, shared_offset = given
    count = checks.static_integer(num, "the number of matrices")
    if count not in (1, 2, 4) or kind != ".b16":
        raise error(f'T.ptx_ldmatrix loads 1, 2 or 4 matrices of ".b16", but got {count} of {kind!r}')
    to, of = "the destination of T.ptx_ldmatrix", "the source of T.ptx_ldmatrix"
    operands = [
        _bytes_at(pointer(shared, of, shared_offset), 16, SHARED, of),
        _bytes_at(pointer(local, to, local_offset), 4 * count, LOCAL, to),
    ]
    current().effect("tile.load_matrices", operands, [], {"transpose": checks.static_flag(trans, "`trans`")})


def _multiply(
    name: str, lanes: int, shape: list[int], matrices: list[tuple[Pointer, DType]], flags: dict[str, Any],
    metadata: Sequence[ir.Value] = (),
) -> None:  # fmt: skip
    m, n, k = shape
    sizes = m * k // (2 if metadata else 1), k * n, m * n
    if not all(0 < extent <= 256 for extent in shape) or any(size % lanes for size in sizes):
        raise unsupported(f"no target multiplies {m}x{k} by {k}x{n} in one instruction of {lanes} lanes")
    operands = [
        run_at(start, elements // lanes, type, LOCAL, f"matrix {letter}")
        for letter, (start, type), elements in zip("ABC", matrices, sizes, strict=True)
    ]
    current().effect(name, [*operands, *metadata], [], {"shape": ir.DenseI64ArrayAttr.get(shape), **flags})


def ptx_mma(
    dtype: Any, shape: str, A_layout: str, B_layout: str, A_dtype: Any, B_dtype: Any, C_dtype: Any,
    multiplicand_a: Any, a_index: Any, multiplicand_b: Any, b_index: Any, accumulator: Any, c_index: Any,
    saturate: Any = False, operator: str | None = None,
) -> None:  # fmt: skip
    """`C += A @ B` in the registers of a warp, whose lanes hold the elements in PTX's order."""
    if (A_layout, B_layout) != ("row", "col") or operator is not None:
        raise unsupported('T.ptx_mma needs the layouts "row" and "col", and has no forms for single bits')
    places = ((multiplicand_a, a_index), (multiplicand_b, b_index), (accumulator, c_index))
    emit_mma(shape, (A_dtype, B_dtype, C_dtype), places, saturate)


def ptx_mma_sp(
    dtype: Any, shape: str, A_layout: str, B_layout: str, A_dtype: Any, B_dtype: Any, C_dtype: Any,
    multiplicand_a: Any, a_index: Any, multiplicand_b: Any, b_index: Any, accumulator: Any, c_index: Any,
    metadata: Any, meta_index: Any, sparse_selector: int, saturate: Any = False,
) -> None:  # fmt: skip
    """`T.ptx_mma` with a 2:4 sparse A, whose metadata is the 32 bits from `meta_index` on."""
    if (A_layout, B_layout) != ("row", "col"):
        raise unsupported('T.ptx_mma_sp needs the layouts "row" and "col"')
    places = ((multiplicand_a, a_index), (multiplicand_b, b_index), (accumulator, c_index))
    sparsity = metadata, meta_index, sparse_selector
    emit_mma(shape, (A_dtype, B_dtype, C_dtype), places, saturate, sparsity=sparsity)


def _metadata(start: Any, offset: Any, selector: Any) -> tuple[ir.Value, int]:
    what, tracer = "the metadata of T.ptx_mma_sp", current()
    if not 0 <= (selector := checks.static_integer(selector, "`sparse_selector`")) <= 3:
        raise error(f"`sparse_selector` is from 0 to 3, but got {selector}")
    word = run_at(pointer(start, what, offset), 1, INT32, LOCAL, what)
    first = tracer.value(conversions.cast(0, INT32))
    return tracer.effect("tile.load", [word, first], [tracer.scalar_type(INT32)]).result, selector


def emit_mma(
    shape: str,
    dtypes: Sequence[Any],
    places: Sequence[tuple[Any, Any]],
    saturate: Any = False,
    rounds: bool = False,
    sparsity: tuple[Any, Any, Any] | None = None,
) -> None:
    """`places` has a pointer and an offset for A, B and C. Without `rounds`, TF32 is by truncation.

    `sparsity` has a pointer and an offset for the metadata, and the selector.
    """
    _require_warp("T.ptx_mma")
    if (extents := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", str(shape))) is None:
        raise error(f'the shape of T.ptx_mma is written like "m16n8k16", but is {shape!r}')
    matrices = [
        (pointer(start, f"matrix {letter}", offset), matrix_dtype(type))
        for letter, (start, offset), type in zip("ABC", places, dtypes, strict=True)
    ]
    saturates = checks.static_flag(saturate, "`saturate`") and matrices[-1][1].is_integer
    flags: dict[str, Any] = {"saturate": saturates, "round": rounds and matrices[0][1].mlir == "f32"}
    metadata = []
    if sparsity is not None:
        word, flags["selector"] = _metadata(*sparsity)
        metadata.append(word)
    _multiply("tile.mma", _WARP, [*map(int, extents.groups())], matrices, flags, metadata)


def tvm_mfma(
    shape: str, A_layout: str, B_layout: str, A_dtype: Any, B_dtype: Any, C_dtype: Any,
    multiplicand_a: Any, a_index: Any, multiplicand_b: Any, b_index: Any, accumulator: Any, c_index: Any,
    *, dtype: Any = None,
) -> None:  # fmt: skip
    """`C += A @ B` in the registers of a wave. The types are a lane's vectors, which the indices count."""
    _require_warp("T.tvm_mfma")
    if (parts := re.fullmatch(r"[fi]\d+_(\d+)x(\d+)x(\d+)_?([a-z]\w+)", str(shape))) is None:
        raise error(f'the instruction of T.tvm_mfma is written like "f32_16x16x16f16", but is {shape!r}')
    m, n, k = map(int, parts.groups()[:3])
    places = ((multiplicand_a, a_index), (multiplicand_b, b_index), (accumulator, c_index))
    types = [*map(as_dtype, (A_dtype, B_dtype, C_dtype))]
    matrices = []
    for letter, (data, index), type, elements in zip(
        "ABC", places, types, (m * k, k * n, m * n), strict=True
    ):
        if type.lanes * _WAVE != elements:
            raise error(
                f"{shape} spreads the {elements} elements of {letter} over {_WAVE} lanes, "
                f"but its type is {type}"
            )
        start = pointer(data, f"matrix {letter}")
        offset = rescale(checks.integer(index, "an index"), type, start.buffer.dtype)
        matrices.append((pointer(start, f"matrix {letter}", offset), type.element))
    _multiply("tile.mfma", _WAVE, [m, n, k], matrices, {"truncate": parts[4] == "xf32"})
