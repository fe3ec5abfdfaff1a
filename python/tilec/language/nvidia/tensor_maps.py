"""TMA one instruction at a time: the author's own descriptors, and gathers and scatters of four rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.frontend.expressions import checks, conversions, lifting, messages
from tilec.frontend.expressions.values import INT32, UINT64, Scalar, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer, Region, as_region
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, SHARED
from tilec.language.core.mbarrier_arrays import as_barrier, barrier_operands
from tilec.language.core.views import make_tensor
from tilec.language.nvidia.mbarriers import require_pairs
from tilec.language.simt.pointers import flattened, pointer, rescale, run_at
from tilec.language.tile.copies import eviction_hint

__all__ = [
    "create_tma_descriptor", "prefetch_tma_descriptor", "ptx_cp_async_bulk", "tma_gather4",
    "tma_gather4_bytes", "tma_load", "tma_load_2sm", "tma_scatter4",
]  # fmt: skip

#: By their numbers in `CUtensorMapDataType`.
_DTYPES = {
    0: "uint8", 1: "uint16", 2: "uint32", 3: "int32", 4: "uint64", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 9: "bfloat16", 11: "float32",
}  # fmt: skip
_TF32 = 11
_SWIZZLE_BYTES = (0, 32, 64, 128)
_EVICTION_POLICIES = ("evict_normal", "evict_first", "evict_last")
_MAX_RANK, _MAX_BOX_EXTENT, _CHUNK_BYTES, _ROWS = 5, 256, 16, 4


@dataclass(frozen=True, eq=False)
class TensorMap:
    """What `T.create_tma_descriptor` returns. `box` is outermost first, as the tensor's shape is."""

    tensor: Buffer
    box: tuple[int, ...]
    swizzle_bytes: int
    is_tf32: bool

    def address(self) -> Scalar:
        """The generic address of the `CUtensorMap` in this kernel, as a uint64."""
        tracer = current()
        tracer.require_kernel("the use of a TMA descriptor")
        kernel = tracer.enclosing(Kind.KERNEL)
        assert kernel is not None
        attributes = {
            "box": ir.DenseI64ArrayAttr.get(self.box),
            "swizzle": self.swizzle_bytes,
            "tf32": self.is_tf32,
        }
        at, type = ir.InsertionPoint.at_block_begin(kernel.block), tracer.scalar_type(UINT64)
        value = tracer.pure("tile.tensor_map", [self.tensor.handle()], type, attributes=attributes, at=at)
        return tracer.result(value, UINT64)


def create_tma_descriptor(*arguments: Any) -> TensorMap:
    """A tensor map, which the host encodes at each call. The arguments are `cuTensorMapEncodeTiled`'s.

    `(data_type, rank, address, *sizes, *strides_in_bytes, *box, *element_strides, interleave, swizzle,
    l2_promotion, oob_fill)`, where each list has `rank` entries, innermost first.
    """
    rank = checks.static_integer(arguments[1], "a descriptor's rank") if len(arguments) > 1 else 0
    if not 1 <= rank <= _MAX_RANK or len(arguments) != 7 + 4 * rank:
        raise error(
            f"T.create_tma_descriptor takes 7 + 4 * rank arguments for a rank of 1 to {_MAX_RANK}, "
            f"but got {len(arguments)}" + (f" and a rank of {rank}" if rank else "")
        )
    sizes, strides_bytes, box, steps = (arguments[3 + n * rank :][:rank][::-1] for n in range(4))
    kind, interleave, swizzle, _, fill = (
        checks.static_integer(each, "a descriptor's option") for each in (arguments[0], *arguments[-4:])
    )
    if kind not in _DTYPES:
        raise unsupported(f"a descriptor's data type is one of {sorted(_DTYPES)}, but got {kind}")
    if interleave or fill or any(checks.static_integer(step, "an element stride") != 1 for step in steps):
        raise unsupported(
            "a descriptor cannot interleave, fill with NaN or step over elements; "
            "give the tensor larger strides, or use T.copy"
        )
    if not 0 <= swizzle < len(_SWIZZLE_BYTES):
        raise unsupported(f"a descriptor's swizzle is 0 to 3, for none to 128 bytes, but got {swizzle}")
    type = as_dtype(_DTYPES[kind])
    extents = tuple(checks.static_integer(extent, "a box's extent") for extent in box)
    _check_box(extents, type.bytes, _SWIZZLE_BYTES[swizzle])
    for stride in (lifting.plain(checks.integer(each, "a stride")) for each in strides_bytes[:-1]):
        if isinstance(stride, int) and stride % _CHUNK_BYTES:
            raise error(f"a descriptor's strides are multiples of {_CHUNK_BYTES} bytes, but one is {stride}")
    strides = [*(stride // type.bytes for stride in strides_bytes[:-1]), 1]
    try:
        tensor = current().on_host(lambda: make_tensor(arguments[2], sizes, type, strides))
    except CompileError as problem:
        reason = f"the host encodes a descriptor from the call's arguments, but {problem.message}"
        raise problem.__class__(reason, problem.where) from None
    if tensor.space != GLOBAL:
        raise error(f"a descriptor describes global memory, but got {tensor.space}")
    tensor.rename(getattr(getattr(arguments[2], "buffer", None), "name", "descriptor"))
    return TensorMap(tensor, extents, _SWIZZLE_BYTES[swizzle], kind == _TF32)


def _check_box(box: Sequence[int], element_bytes: int, swizzle_bytes: int) -> None:
    if not all(1 <= extent <= _MAX_BOX_EXTENT for extent in box):
        raise error(f"a box's extents are 1 to {_MAX_BOX_EXTENT}, but got {list(box[::-1])}")
    row_bytes = box[-1] * element_bytes
    if row_bytes % _CHUNK_BYTES or row_bytes > (swizzle_bytes or row_bytes):
        raise error(
            f"a box's rows are a multiple of {_CHUNK_BYTES} bytes, and no wider than a swizzle, "
            f"but they have {row_bytes} bytes and the swizzle {swizzle_bytes}"
        )


def _described(descriptor: Any, what: str) -> TensorMap:
    if not isinstance(descriptor, TensorMap):
        raise error(f"{what} needs a T.create_tma_descriptor, but got {messages.describe(descriptor)}")
    return descriptor


def prefetch_tma_descriptor(descriptor: Any) -> None:
    """A kernel with mbarriers prefetches all its descriptors as it starts, so this adds nothing."""
    _described(descriptor, "T.prefetch_tma_descriptor")


def _fetch(what: str, source: ir.Value, target: ir.Value, barrier: Any, **attributes: Any) -> None:
    """Each thread starts a load whose bytes the barrier already expects."""
    current().require_block(what)
    operands = [source, target, *barrier_operands(barrier, what)]
    current().effect("tile.bulk_fetch", operands, [], {"per_thread": True, "expected": True, **attributes})


def tma_load(*arguments: Any) -> None:
    """`(descriptor, mbarrier, shared_address, *coordinates, eviction_policy)`, innermost first.

    Each thread that runs it loads one box, whose bytes the barrier must expect. The policy is 0, 1 or 2, for
    normal, first or last. The buffer has its stated layout, or else a gemm's, or else is row-major.
    """
    what = "T.tma_load"
    current().require_block(what)
    descriptor = _described(arguments[0] if arguments else None, what)
    rank = len(descriptor.box)
    if len(arguments) not in (3 + rank, 4 + rank):
        raise error(
            f"{what} takes a descriptor, a barrier, an address, {rank} coordinates and an eviction policy, "
            f"but got {len(arguments)} arguments"
        )
    policy = checks.static_integer((*arguments, 0)[3 + rank], "the eviction policy")
    if not 0 <= policy < len(_EVICTION_POLICIES):
        raise error(f"the eviction policy of {what} is 0, 1 or 2, but got {policy}")
    origin = tuple(_word(each, "a coordinate") for each in arguments[3:][:rank][::-1])
    source = Region(descriptor.tensor, origin, descriptor.box).operand(range(rank))
    start = pointer(arguments[2], f"the destination of {what}")
    target = run_at(start, 1, start.buffer.dtype.element, SHARED, f"the destination of {what}")
    options = {"swizzle": descriptor.swizzle_bytes, "eviction": eviction_hint(_EVICTION_POLICIES[policy])}
    _fetch(what, source, target, arguments[1], tf32=descriptor.is_tf32, **options)


def tma_load_2sm(*arguments: Any) -> None:
    """`T.tma_load` in a pair of blocks, whose bytes all count at the even block's cluster barrier."""
    require_pairs("T.tma_load_2sm")
    barrier = as_barrier(arguments[1] if len(arguments) > 1 else None, "T.tma_load_2sm")
    if "cluster" not in barrier.array.value.owner.attributes:
        raise error("T.tma_load_2sm needs a barrier from T.alloc_cluster_barrier")
    tma_load(*arguments)


def ptx_cp_async_bulk(
    dtype: Any, shared_ptr: Any, shared_offset: Any, global_ptr: Any, global_offset: Any, bytes: Any,
    barrier_id: Any,
) -> None:  # fmt: skip
    """Each thread that runs it starts to load that many adjacent bytes, which the barrier must expect."""
    what = "T.ptx_cp_async_bulk"
    current().require_block(what)
    to, of = f"the destination of {what}", f"the source of {what}"
    target, source = pointer(shared_ptr, to, shared_offset), pointer(global_ptr, of, global_offset)
    size_bytes, type = checks.static_integer(bytes, f"the size of {what}"), source.buffer.dtype.element
    if size_bytes < 1 or size_bytes % _CHUNK_BYTES:
        raise error(f"{what} moves a multiple of {_CHUNK_BYTES} bytes, but got {size_bytes}")
    count = rescale(size_bytes, as_dtype("uint8"), type)
    _fetch(
        what,
        run_at(flattened(source), count, type, GLOBAL, of),
        run_at(target, count, type, SHARED, to),
        barrier_id,
    )


def _word(value: Any, what: str) -> Scalar:
    return conversions.cast(checks.integer(value, what), INT32)


def tma_gather4_bytes(K_box: Any, dtype: Any) -> Any:
    """How many bytes `T.tma_gather4` brings for rows of `K_box` elements."""
    return (_ROWS * K_box * as_dtype(dtype).bits + 7) // 8


def _four_rows(what: str, matrix: Any, tile: Any, col: Any, rows: Any) -> tuple[ir.Value, ir.Value]:
    """The operands in global and in shared memory."""
    tracer, region = current(), as_region(tile, f"the tile of {what}")
    tracer.require_block(what)
    if not isinstance(matrix, Buffer) or matrix.space != GLOBAL or matrix.ndim != 2:
        raise error(f"{what} needs a whole tensor of two dimensions, but got {messages.describe(matrix)}")
    dims = region.long_dims
    if region.buffer.space != SHARED or len(dims) != 2 or region.extents[dims[0]] != _ROWS:
        raise error(f"{what} needs a tile of {_ROWS} rows in shared memory, but got {region}")
    if region.dtype.mlir != matrix.dtype.mlir:
        raise error(f"{what} cannot convert between {matrix.dtype} and {region.dtype}")
    if not isinstance(rows, (list, tuple)) or len(rows) != _ROWS:
        raise error(f"{what} needs a list of {_ROWS} row numbers, but got {messages.describe(rows)}")
    shared = region.operand(dims)
    numbers = tracer.values([_word(each, "a row or column") for each in (*rows, col)])
    type = matrix.memref([_ROWS, region.extents[dims[1]]])
    return tracer.pure("tile.pick_rows", [matrix.handle(), *numbers], type), shared


def tma_gather4(
    src: Any, dst: Any, col: Any, rows: Sequence[Any], *, barrier: Any, swizzle: Any = None,
    eviction_policy: str | None = None, annotations: Any = None,
) -> None:  # fmt: skip
    """Each thread that runs it starts to load four `rows` of `src`, from column `col` on.

    The barrier must expect `T.tma_gather4_bytes`. The compiler chooses the swizzle.
    """
    source, target = _four_rows("T.tma_gather4", src, dst, col, rows)
    _fetch("T.tma_gather4", source, target, barrier, eviction=eviction_hint(eviction_policy))


def tma_scatter4(
    src: Any, dst: Any, col: Any, rows: Sequence[Any], *, swizzle: Any = None,
    eviction_policy: str | None = None, annotations: Any = None,
) -> None:  # fmt: skip
    """The store that undoes `T.tma_gather4`. It joins the thread's next `T.tma_store_arrive`."""
    target, source = _four_rows("T.tma_scatter4", dst, src, col, rows)
    attributes = {"manual": True, "per_thread": True, "eviction": eviction_hint(eviction_policy)}
    current().effect("tile.bulk_store", [source, target], [], attributes)
