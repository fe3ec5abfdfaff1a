"""`T.gemm`, and the checks and emission of a `tile.gemm` op that every kind of gemm shares."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, lifting
from tilec.frontend.expressions.shapes import format_shape
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Region, as_region
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM, enum_attribute
from tilec.language.core.mbarrier_arrays import emit_barrier_op
from tilec.layout.tmem import CELL_BITS, LANES

__all__ = ["GemmWarpPolicy", "gemm", "gemm_v1", "gemm_v2"]


class GemmWarpPolicy(enum.IntEnum):
    """How the warps would best share the accumulator. It affects speed only."""

    Square = 0
    FullRow = 1
    FullCol = 2


_POLICIES = {
    GemmWarpPolicy.Square: "square",
    GemmWarpPolicy.FullRow: "rows",
    GemmWarpPolicy.FullCol: "columns",
}

_NAMES = {None: "T.gemm", FRAGMENT: "T.wgmma_gemm", TMEM: "T.tcgen05_gemm"}
_CALLS_FOR_ANNOTATIONS = {
    "use_2cta": "T.tcgen05_gemm with use_2cta=True",
    "sf_a_granularity_k": "T.gemm_blockscaled",
    "sf_b_granularity_k": "T.gemm_blockscaled",
}
_PLACES = {FRAGMENT: "a fragment", SHARED: "in shared memory", TMEM: "in tensor memory"}


class Product(NamedTuple):
    """The operands of a gemm, whose shapes agree."""

    a: Region
    b: Region
    c: Region
    m: int
    n: int
    k: int


class Extras(NamedTuple):
    """What a gemm has besides: the scales of A and B and perhaps where along K it starts, or its metadata."""

    operands: Sequence[ir.Value] = ()
    attributes: Mapping[str, ir.Attribute | bool] = {}


def matrix(
    operand: Any, role: str, spaces: tuple[str, ...], what: str = "T.gemm"
) -> tuple[Region, list[int], list[int]]:
    """A region, the two dimensions that it spans, and its extents in them."""
    region = as_region(operand, f"{role} of {what}", allows_tmem=True)
    if region.buffer.space not in spaces:
        allowed = " or ".join(_PLACES[space] for space in spaces)
        raise error(
            f"{role} of {what} must be {allowed}, but `{region.name}` is {region.buffer.space}; "
            f"make a tile with T.alloc_{spaces[0]}, and move the elements with T.copy"
        )
    rank, dims = len(region.extents), region.long_dims
    if len(dims) < 2 and all(dim >= rank - 2 for dim in dims):
        dims = [rank - 2, rank - 1]
    if region.is_point or rank < 2 or len(dims) != 2:
        raise error(f"{role} of {what} must be a matrix, but is {region}")
    extents = [region.extents[dim] for dim in dims]
    if not all(isinstance(extent, int) for extent in extents):
        raise error(f"{what} needs tile sizes that are known while tracing, but {role} is {region}")
    return region, dims, extents


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    mbar: Any = None,
    annotations: Any = None,
    *,
    wg_wait: int = 0,
) -> None:
    """`C += A @ B`, or `C = A @ B` where `clear_accum` is true. `mbar` then gets one arrival.

    `k_pack` and `wg_wait` tune what the compiler decides here, so they change nothing.
    """
    checks.static_integer(k_pack, "`k_pack`")
    checks.static_integer(wg_wait, "`wg_wait`")
    if isinstance(mbar, int):
        raise error(f"the ninth argument of T.gemm is `mbar`, but got {mbar}; did you mean wg_wait={mbar}?")
    check_annotations(annotations, "T.gemm")
    emit_gemm(A, B, C, transpose_A, transpose_B, policy, clear_accum)
    if mbar is not None:
        matrix(C, "C", (TMEM,), "T.gemm with `mbar`")
        emit_barrier_op("tile.arrive_after_gemms", "T.gemm with `mbar`", mbar)


def check_annotations(annotations: Any, what: str) -> None:
    """Refuses the annotations that would make TileLang's gemm another operation. The others are hints."""
    if annotations is not None and not isinstance(annotations, Mapping):
        raise error(f"`annotations` of {what} must be a dict, but is {annotations!r}")
    for key, call in _CALLS_FOR_ANNOTATIONS.items():
        if (annotations or {}).get(key):
            raise error(f"{what} does not take {key!r} as an annotation; call {call}")


def emit_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: Any,
    transpose_B: Any,
    policy: int,
    clear_accum: Any,
    manual: str | None = None,
    is_pair: bool = False,
    scales: Callable[[Product], Extras] | None = None,
    metadata: Callable[[Product], Extras] | None = None,
) -> None:
    """Emits a `tile.gemm`. If the author chose the instruction, `manual` is its accumulator's memory space.

    `scales` checks the dtypes of a block-scaled gemm, and gives its further operands. With `metadata`, A is
    sparse and holds half of K.
    """
    tracer, suffix = current(), "_sp" if metadata else ""
    name = f"T.gemm{suffix}"
    tracer.require_block(name)
    if policy not in _POLICIES:
        raise error(f"`policy` must be a T.GemmWarpPolicy, but is {policy!r}")
    flags = {
        "transpose_a": checks.static_flag(transpose_A, "`transpose_A`"),
        "transpose_b": checks.static_flag(transpose_B, "`transpose_B`"),
    }
    c, c_dims, c_shape = matrix(
        C, "C", (manual,) if manual else (FRAGMENT, SHARED, TMEM), _NAMES[manual] + suffix
    )
    is_in_tmem = c.buffer.space == TMEM
    what = "a gemm into tensor memory" if is_in_tmem else name
    a, a_dims, a_shape = matrix(A, "A", (SHARED, TMEM if is_in_tmem else FRAGMENT), what)
    b, b_dims, b_shape = matrix(B, "B", (SHARED,) if is_in_tmem else (SHARED, FRAGMENT), what)
    m, a_depth = a_shape[::-1] if flags["transpose_a"] else a_shape
    b_depth, n = b_shape[::-1] if flags["transpose_b"] else b_shape
    spread, has = (2, "stands for") if metadata else (1, "has")
    if (k := spread * a_depth) != b_depth:
        suspect = "transpose_B" if n == k else "transpose_A" if spread * m == b_depth else None
        hint = f"; is {suspect} {'right' if flags[suspect.lower()] else 'missing'}?" if suspect else ""
        raise error(f"{name} needs equal K, but `{a.name}` {has} {k} and `{b.name}` has {b_depth}{hint}")
    n, halves = (2 * n, "both halves of ") if is_pair else (n, "")
    if c_shape != [m, n]:
        raise error(
            f"{name} of `{a.name}` and {halves}`{b.name}` gives shape ({m}, {n}), "
            f"but `{c.name}` has {format_shape(c_shape)}; allocate it so, or check the transposes"
        )
    if scales is None:
        _check_dtypes(a, b, c, name)
    product = Product(a, b, c, m, n, k)
    factors, sparsity = (each(product) if each else Extras() for each in (scales, metadata))
    operands = [a.operand(a_dims), b.operand(b_dims), c.operand(c_dims)]
    clear = conversions.truth(clear_accum)
    if clear is not False:
        operands.append(tracer.value(lifting.scalar(clear)))
    sharing = enum_attribute("policy", _POLICIES[GemmWarpPolicy(policy)]) if policy else None
    given = [int(number < len(factors.operands)) for number in range(3)]
    counts = ir.DenseI32ArrayAttr.get([1, 1, 1, int(clear is not False), *given, len(sparsity.operands)])
    flags |= {"manual": manual is not None, "pair": is_pair}
    if is_in_tmem and c.dtype.bits < CELL_BITS:
        c.buffer.value.owner.attributes["unpacked"] = ir.UnitAttr.get()
    if is_pair and c.buffer.shape[-2] % LANES:
        c.buffer.value.owner.attributes["folded"] = ir.UnitAttr.get()
    attributes = {**flags, **factors.attributes, **sparsity.attributes}
    operands += [*factors.operands, *sparsity.operands]
    tracer.effect("tile.gemm", operands, [], {**attributes, "policy": sharing, "operandSegmentSizes": counts})


def _check_dtypes(a: Region, b: Region, c: Region, name: str) -> None:
    types = [region.dtype for region in (a, b, c)]
    listing = f"`{a.name}` is {a.dtype}, `{b.name}` is {b.dtype} and `{c.name}` is {c.dtype}"
    if any(type.lanes > 1 for type in types) or not (
        all(t.is_float for t in types) or all(t.is_integer for t in types)
    ):
        raise error(f"{name} needs all floats or all integers, but {listing}")
    if a.dtype.mlir != b.dtype.mlir and not a.dtype.bits == b.dtype.bits <= 8:
        raise error(f"{name} needs A and B of one dtype, but {listing}; T.copy converts a tile")
    if c.dtype.bits < (16 if c.dtype.is_float else 32):
        raise error(f"{name} accumulates in a float of at least 16 bits or in int32, but {listing}")
    if c.buffer in (a.buffer, b.buffer):
        raise error(f"{name} cannot accumulate into `{c.name}` while it reads it")


gemm_v1 = gemm_v2 = gemm
