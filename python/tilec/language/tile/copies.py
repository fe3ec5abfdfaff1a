"""Copies, fills and transposes of tiles, and the `im2col` load of a convolution."""

from __future__ import annotations

from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import conversions, ranges
from tilec.frontend.expressions.shapes import format_shape, same_shape
from tilec.frontend.expressions.values import Vector
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Region, as_region
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, LOCAL, TMEM, enum_attribute
from tilec.ir.layouts import STATED
from tilec.language.core.pairing import Side, each_element, move_elements, move_tile, pair
from tilec.language.tile.layouts import loop_attribute
from tilec.language.tile.reducers import Reducer

__all__ = ["async_copy", "c2d_im2col", "clear", "copy", "fill", "im2col", "transpose"]


def _require_threads(what: str, *sides: Side) -> None:
    is_per_thread = not sides[0].dims or any(side.region.buffer.space == LOCAL for side in sides)
    (current().require_kernel if is_per_thread else current().require_block)(what)
    for side in sides:
        if side.region.buffer.space == TMEM and (is_per_thread or len(side.dims) < 2):
            raise error(
                f"`{side.region.name}` is in tensor memory, which whole warps reach a tile at a time; "
                f"{what} cannot move single elements or rows of it, or use a local buffer"
            )


def eviction_hint(policy: Any) -> ir.Attribute | None:
    if policy not in (None, "evict_normal", "evict_first", "evict_last"):
        raise error(f'`eviction_policy` is "evict_normal", "evict_first" or "evict_last", but got {policy!r}')
    if policy in (None, "evict_normal"):
        return None
    return enum_attribute("eviction", policy.removeprefix("evict_"))


def copy(
    src: Any,
    dst: Any,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    *,
    prefer_instruction: str | None = None,
    prefer_async: bool | None = None,
    annotations: Any = None,
    loop_layout: Any = None,
) -> None:
    """Copies a tile, converting its elements.

    Only `disable_tma`, `loop_layout` and `eviction_policy` affect the code.
    """
    source, target = pair(src, dst, "T.copy", allows_tmem=True)
    hints = {"no_bulk": bool(disable_tma), "eviction": eviction_hint(eviction_policy)}
    _require_threads("T.copy", source, target)
    if source.region.is_point and target.region.is_point:
        lanes = [source.region.buffer.read(place) for place in source.region.lanes()]
        for place, lane in zip(target.region.lanes(), lanes, strict=True):
            target.region.buffer.write(place, lane)
        return
    op = move_tile(source, target, hints)
    spaces = source.region.buffer.space, target.region.buffer.space
    if op is not None and loop_layout is not None and LOCAL not in spaces:
        op.attributes[STATED] = loop_attribute(loop_layout, source.extents)


# The compiler overlaps copies where it can prove that safe, so this one may simply complete.
async_copy = copy


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    if isinstance(buffer, Reducer):
        buffer.start()
    region = as_region(buffer, "the target of T.fill", allows_tmem=True)
    whole = isinstance(buffer, Buffer) and region.extents
    side = Side(region, range(len(region.extents)) if whole else region.long_dims)
    _require_threads("T.fill", side)
    element = conversions.cast(value, region.dtype.element)
    if isinstance(element, Vector):
        raise error(f"T.fill needs one scalar, but got a {element.dtype}")
    tracer = current()
    lane = tracer.value(element)
    if side.dims and side.is_box:
        tracer.effect("tile.fill", [lane, region.operand(side.dims)])
    else:
        with each_element(side) as offsets:
            region.buffer.write(side.place(offsets), element)


def clear(buffer: Any, annotations: Any = None) -> None:
    fill(buffer, 0)


def _matrix(operand: Any, what: str) -> Side:
    region = as_region(operand, what)
    dims = range(len(region.extents)) if len(region.extents) == 2 else region.long_dims
    if region.is_point or len(dims) != 2 or region.dtype.lanes > 1:
        raise error(f"{what} must be a matrix of scalars, but is {region}")
    return Side(region, dims)


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """`dst[j, i] = src[i, j]`."""
    source, target = _matrix(src, "the source of T.transpose"), _matrix(dst, "the destination of T.transpose")
    target = Side(target.region, target.dims[::-1])
    if not same_shape(source.extents, target.extents):
        raise error(
            f"T.transpose of {source.region} needs a destination of shape "
            f"{format_shape(source.extents[::-1])}, but got {target.region}"
        )
    if source.region.buffer is target.region.buffer:
        raise error(f"T.transpose cannot work in place on `{source.region.name}`")
    _require_threads("T.transpose", source, target)
    move_elements(source, target)


def im2col(
    img: Buffer,
    col: Buffer | Region,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: str | None = None,
    annotations: Any = None,
) -> None:
    """Loads one tile of an NHWC image's patch matrix, whose rows are (n, oh, ow) and columns (kh, kw, c)."""
    if not isinstance(img, Buffer) or img.ndim != 4 or img.space != GLOBAL:
        raise error(f"T.im2col reads a tensor of shape (N, H, W, C), but got {img!r}")
    target = _matrix(col, "the destination of T.im2col")
    current().require_block("T.im2col")
    _, height, width, channels = img.shape
    rows, columns = target.extents
    out_height, out_width = (
        (size + 2 * pad - (kernel - 1) * dilation - 1) // stride + 1 for size in (height, width)
    )
    with each_element(target) as (i, j):
        pixel = nhw_step * rows + i
        if conversions.truth(channels % columns == 0) is True:
            # The whole tile is in one tap, which shows the compiler that its rows are contiguous.
            tap, channel = c_step // (channels // columns), c_step % (channels // columns) * columns + j
        else:
            tap, channel = divmod(c_step * columns + j, channels)
        y = pixel // out_width % out_height * stride + tap // kernel * dilation - pad
        x = pixel % out_width * stride + tap % kernel * dilation - pad
        # A column past the last tap gets a row outside the image, which reads as padding.
        y = y if (is_tap := _is_below(tap, kernel * kernel)) is True else control.choose(is_tap, y, -1)
        target.region.buffer.write(
            target.place([i, j]), img.read([pixel // (out_height * out_width), y, x, channel])
        )


def _is_below(value: Any, limit: Any) -> Any:
    return ranges.bounds(value)[1] < ranges.bounds(limit)[0] or value < limit


c2d_im2col = im2col
