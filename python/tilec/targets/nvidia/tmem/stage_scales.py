"""Brings a gemm's block scales to tensor memory, by way of chunks in shared memory.

Threads rearrange the scales into chunks. If a buffer of scales only ever holds whole chunks of a tensor that
is stored in chunks, it is loaded as it lies instead, which a producer can do.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.indices import Indices
from tilec.analysis.views import accessors, alignment_bytes, base_of, chain, label_of, locate
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, TMEM, buffer_type, scope_of, shape_of
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import body, enclosing, terminator
from tilec.layout.index import Index, Variable
from tilec.layout.scales import (
    CHUNK_COLUMNS,
    CHUNK_LINES,
    CHUNK_ROWS,
    CHUNK_SCALES,
    CHUNK_WORDS,
    byte_in_chunk,
)
from tilec.layout.tmem import LANES
from tilec.math import cdiv

_UNITS = (CHUNK_ROWS, CHUNK_SCALES)


def _chunks_of(scales: ir.Value) -> tuple[int, int]:
    rows, count = shape_of(scales)
    return cdiv(rows, CHUNK_ROWS), cdiv(count, CHUNK_SCALES)


def columns_for(scales: ir.Value) -> int:
    bands, words = _chunks_of(scales)
    return bands * words * CHUNK_COLUMNS


def stage_scales(gemm: ir.OpView) -> None:
    """Afterwards the gemm's scales are cells of tensor memory."""
    kernel, word = enclosing(gemm, "tile.kernel"), ir.IntegerType.get_signless(32)
    depth = shape_of(gemm.a)["transpose_a" not in gemm.attributes] // shape_of(gemm.scale_a)[1]
    gemm.attributes["scale_type"] = ir.TypeAttr.get(gemm.scale_a.type.element_type)
    gemm.attributes["scale_depths"] = ir.DenseI64ArrayAttr.get([depth, depth])
    is_one_buffer = base_of(gemm.scale_a) == base_of(gemm.scale_b)
    for number in (len(gemm.operands) - 2, len(gemm.operands) - 1):
        scales, indices = gemm.operands[number], Indices(kernel)
        loads = [op for op in accessors(base_of(scales)) if op != gemm]
        is_direct = loads and not is_one_buffer and all(_loads_chunks(op, scales, indices) for op in loads)
        with build.before(gemm):
            cells = build.alloc(label_of(scales), (LANES, columns_for(scales)), word, TMEM)
            chunks = _load_as_chunks(scales, loads, kernel) if is_direct else _rearrange(scales)
            tile.CopyScalesOp(chunks, cells, _chunks_of(scales)[0])
        gemm.operands[number] = cells


def _new_chunks(scales: ir.Value) -> ir.Value:
    return build.alloc(
        label_of(scales), (*_chunks_of(scales), CHUNK_WORDS), ir.IntegerType.get_signless(32), SHARED
    )


def _rearrange(scales: ir.Value) -> ir.Value:
    """What no scale fills is set to zero."""
    chunks, (rows, count), element = _new_chunks(scales), shape_of(scales), scales.type.element_type
    shape = (*_chunks_of(scales), CHUNK_LINES, CHUNK_COLUMNS, CHUNK_SCALES)
    if rows % CHUNK_ROWS or count % CHUNK_SCALES:
        tile.FillOp(i32(0), chunks)
    view = tile.ViewOp(buffer_type(shape, element, SHARED), chunks).result
    with build.parallel((rows, count)) as (_, (row, scale)):
        digits = zip((row, scale, row, row, scale), (*_UNITS, 1, CHUNK_LINES, 1), shape, strict=True)
        place = [arith.remui(arith.divui(value, i32(unit)), i32(radix)) for value, unit, radix in digits]
        tile.StoreOp(tile.LoadOp(scales, [row, scale]).result, view, place)
    return chunks


def _loads_chunks(op: ir.OpView, scales: ir.Value, indices: Indices) -> bool:
    """Whether `op` fills the buffer `scales` with whole chunks of a tensor that is stored in chunks."""
    if op.name != "tile.copy" or not op.target == scales == base_of(scales) or scope_of(op.source) != GLOBAL:
        return False
    if [each.name for each in chain(op.source)] != ["tile.slice", "tile.remap"]:
        return False
    start, dims = locate(op.source, [Index(), Index()], indices), list(op.source.owner.dims)
    tensor = start.base.owner
    sizes = [indices.exact(size) for size in tensor.sizes]
    extents = (*start.coordinates[-2:], *sizes[-2:], *map(Index, shape_of(scales)))
    return (
        dims == [len(sizes) - 2, len(sizes) - 1]
        and all(extent.is_multiple_of(unit) for extent, unit in zip(extents, _UNITS * 3, strict=True))
        and op.source.type.element_type == scales.type.element_type
        and alignment_bytes(start.base) % CHUNK_SCALES == 0
        and "padding" not in tensor.attributes
        and enclosing(tensor, "tile.kernel") is None
        and _is_chunk_order(chain(op.source)[-1], sizes, indices)
    )


def _is_chunk_order(remap: ir.OpView, sizes: list[Index], indices: Indices) -> bool:
    """Compares the formulas, for any chunk and any place in it."""
    counts = [*sizes[:-2], sizes[-2] // CHUNK_ROWS, sizes[-1] // CHUNK_SCALES]
    *outer, band, word = (Index.of(Variable(dim, 0, count.high - 1)) for dim, count in enumerate(counts))
    row, scale = (Index.of(Variable(f"within {unit}", 0, unit - 1)) for unit in _UNITS)
    element = [*outer, band * CHUNK_ROWS + row, word * CHUNK_SCALES + scale]
    at = dict(zip(body(remap).arguments, element, strict=True))
    offset = indices.of(terminator(body(remap)).operands[0])
    stored = Index.of(offset.evaluate(lambda variable: at.get(variable.source, Index.of(variable))))
    chunk = Index()
    for position, count in zip([*outer, band, word], counts, strict=True):
        chunk = chunk * count + position
    return bool(stored == chunk * (CHUNK_ROWS * CHUNK_SCALES) + byte_in_chunk(row, scale))


def _load_as_chunks(scales: ir.Value, loads: list[ir.OpView], kernel: ir.OpView) -> ir.Value:
    def in_chunks(values: list[ir.Value]) -> list[ir.Value]:
        last = zip(values[-2:], _UNITS, strict=True)
        return [*values[:-2], *(arith.floordivsi(value, constant(unit, value.type)) for value, unit in last)]

    with build.after(scales.owner):
        chunks, wide = _new_chunks(scales), ir.IntegerType.get_signless(64)
    for load in loads:
        tensor = base_of(load.source).owner
        with build.before(kernel, load.location):
            sizes, strides = [*in_chunks(list(tensor.sizes)), i32(CHUNK_WORDS)], [constant(1, wide)]
            for size in sizes[:0:-1]:
                strides.insert(
                    0, arith.muli(strides[0], size if size.type == wide else arith.extsi(wide, size))
                )
            type = buffer_type([*[None] * (len(sizes) - 1), CHUNK_WORDS], chunks.type.element_type, GLOBAL)
            words = tile.TensorOp(type, tensor.label, tensor.base, sizes, strides).result
        with build.before(load):
            origin = [*in_chunks(list(load.source.owner.origin)), i32(0)]
            load.operands[0] = build.sliced(words, origin, range(len(origin))[-3:], shape_of(chunks))
            load.operands[1] = chunks
    return chunks
