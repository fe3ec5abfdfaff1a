"""Rewrites a gemm with scales, where the target has no instruction for it, into plain gemms.

An element times its scale has at most 8 significant bits, so bf16 holds it exactly if it is in range:

    for each chunk of K:  a' = a * scale_a;  b' = b * scale_b;  c += a' @ b'

Scales reach further than bf16 does, and a huge one in A can meet a tiny one in B. So the kernel first looks
for an extreme scale on a block that is not all zeros. If there is one, that gemm is done term by term in f64.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.tensor_memory import is_tmem_gemm
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import LOCAL, SHARED, enum_attribute, shape_of
from tilec.ir.scalars import constant, convert, i32, is_narrow_float
from tilec.ir.walk import walk
from tilec.passes.settings import Settings

#: Within this factor of 1, a scale keeps any element a normal bf16. Some matrix units flush the subnormals.
_SAFE_SCALE = 2.0**110
#: Chunks are multiples of what a 16-bit matrix instruction takes of K.
_UNIT = 16
#: The decoded chunks get at most this part of shared memory.
_SHARE = 1 / 4
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _Operand:
    """A or B, as rows that run along K."""

    elements: ir.Value
    scales: ir.Value
    is_k_first: bool

    @property
    def rows(self) -> int:
        return shape_of(self.scales)[0]

    @property
    def depth(self) -> int:
        return shape_of(self.elements)[not self.is_k_first]

    @property
    def block(self) -> int:
        return self.depth // shape_of(self.scales)[1]

    def as_stored(self, first: _Item, second: _Item) -> list[_Item]:
        """Turns (row, k) into the order of the buffer's dimensions, or back."""
        return [second, first] if self.is_k_first else [first, second]

    def element(self, row: ir.Value, k: ir.Value, type: ir.Type) -> ir.Value:
        return build.load(self.elements, self.as_stored(row, k), type)

    def scaled(self, row: ir.Value, k: ir.Value, type: ir.Type) -> ir.Value:
        scale = build.load(self.scales, [row, arith.floordivsi(k, i32(self.block))], type)
        return arith.mulf(self.element(row, k, type), scale)


def decode_scales(kernel: ir.OpView, settings: Settings) -> None:
    for gemm in walk(kernel, "tile.gemm"):
        if gemm.scale_a is not None and not is_tmem_gemm(gemm):
            with build.before(gemm):
                _replace(gemm, settings)
            gemm.erase()


def _replace(gemm: ir.OpView, settings: Settings) -> None:
    a = _Operand(gemm.a, gemm.scale_a, "transpose_a" in gemm.attributes)
    b = _Operand(gemm.b, gemm.scale_b, "transpose_b" not in gemm.attributes)
    if gemm.clear is not None:
        with build.when(gemm.clear):
            tile.FillOp(constant(0, gemm.c.type.element_type), gemm.c)

    types = [view.type.element_type for view in (gemm.a, gemm.b, gemm.scale_a, gemm.scale_b)]
    if a.block % _UNIT or not all(map(is_narrow_float, types)) or any(map(_is_wide_ranging, types[:2])):
        build.remark(gemm, "this gemm uses no matrix instruction, because its blocks do not decode to bf16")
        _add_terms(a, b, gemm.c)
    elif any(map(_is_wide_ranging, types[2:])):
        branch = scf.IfOp(_has_extreme_block(a, b), has_else=True)
        with ir.InsertionPoint(branch.then_block):
            _add_terms(a, b, gemm.c)
            scf.YieldOp([])
        with ir.InsertionPoint(branch.else_block):
            _multiply_decoded(a, b, gemm, settings)
            scf.YieldOp([])
    else:
        _multiply_decoded(a, b, gemm, settings)


def _is_wide_ranging(type: ir.Type) -> bool:
    return isinstance(type, ir.Float8E8M0FNUType)


def _multiply_decoded(a: _Operand, b: _Operand, gemm: ir.OpView, settings: Settings) -> None:
    f32, bf16 = ir.F32Type.get(), ir.BF16Type.get()
    room = int(_SHARE * settings.target.shared_bytes) // (2 * (a.rows + b.rows))
    chunk = max((size for size in range(_UNIT, room + 1, _UNIT) if a.depth % size == 0), default=_UNIT)
    decoded = [
        build.alloc(f"decoded {label_of(each.elements)}", each.as_stored(each.rows, chunk), bf16, SHARED)
        for each in (a, b)
    ]
    with build.serial(i32(0), i32(a.depth // chunk)) as loop:
        start = arith.muli(loop.induction_variable, i32(chunk))
        for operand, buffer in zip((a, b), decoded, strict=True):
            with build.parallel(shape_of(buffer)) as (_, place):
                row, k = operand.as_stored(*place)
                value = operand.scaled(row, arith.addi(start, k), f32)
                tile.StoreOp(convert(value, f32, bf16), buffer, place)
        tile.GemmOp(
            *decoded, gemm.c, transpose_a=a.is_k_first, transpose_b=not b.is_k_first, policy=gemm.policy
        )


def _has_extreme_block(a: _Operand, b: _Operand) -> ir.Value:
    """The same for all the threads. Blocks of zeros do not count, since they usually have the least scale."""
    f32, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)
    found = build.alloc("is extreme", [1], word, SHARED)
    tile.FillOp(i32(0), found)
    with build.serial(i32(0), i32(a.depth // a.block)) as loop:
        for operand in (a, b):
            with build.parallel([operand.rows]) as (_, (row,)):
                scale = build.load(operand.scales, [row, loop.induction_variable], f32)
                is_tiny = arith.cmpf(arith.CmpFPredicate.OLT, scale, constant(1 / _SAFE_SCALE, f32))
                is_huge = arith.cmpf(arith.CmpFPredicate.OGT, scale, constant(_SAFE_SCALE, f32))
                with (
                    build.when(arith.ori(is_tiny, is_huge)),
                    build.when(_has_nonzero(operand, row, loop.induction_variable)),
                ):
                    tile.AtomicOp(enum_attribute("combiner", "or"), i32(1), found, [i32(0)])
    return build.load(found, [i32(0)], ir.IntegerType.get_signless(1))


def _has_nonzero(operand: _Operand, row: ir.Value, block: ir.Value) -> ir.Value:
    truth, start = ir.IntegerType.get_signless(1), arith.muli(block, i32(operand.block))
    has_any = build.alloc("has nonzero", [], truth, LOCAL)
    tile.StoreOp(constant(0, truth), has_any, [])
    with build.serial(i32(0), i32(operand.block)) as loop:
        is_nonzero = operand.element(row, arith.addi(start, loop.induction_variable), truth)
        tile.StoreOp(arith.ori(build.load(has_any, []), is_nonzero), has_any, [])
    return build.load(has_any, [])


def _add_terms(a: _Operand, b: _Operand, c: ir.Value) -> None:
    """Adds an outer product for each k. Its factors wait in shared memory, to spare the registers."""
    f64 = ir.F64Type.get()
    factors = [
        build.alloc(f"terms of {label_of(each.elements)}", [each.rows], f64, SHARED) for each in (a, b)
    ]
    with build.serial(i32(0), i32(a.depth)) as loop:
        for operand, buffer in zip((a, b), factors, strict=True):
            with build.parallel([operand.rows]) as (_, (row,)):
                tile.StoreOp(operand.scaled(row, loop.induction_variable, f64), buffer, [row])
        with build.parallel(shape_of(c)) as (_, (row, column)):
            term = arith.mulf(build.load(factors[0], [row]), build.load(factors[1], [column]))
            total = arith.addf(build.load(c, [row, column], f64), term)
            tile.StoreOp(convert(total, f64, c.type.element_type), c, [row, column])
