"""Keeps a small array in registers although some of its indices are known only at run time.

LLVM leaves an array in local memory unless every index is a constant. So this pass, which works on the code
of a thread, replaces such an access by selects among the elements that it may touch:

    x = a[i % 2]      =>      x = i % 2 ? a[1] : a[0]
    a[i % 2] = x      =>      a[0] = i % 2 == 0 ? x : a[0];  a[1] = i % 2 == 1 ? x : a[1]

It does that for all of an array's accesses or for none, whichever is cheaper. Each leaves behind a load whose
value is unused, by which the simulator still checks the index. Lowering drops that load.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, memref, vector
from tilec.analysis.indices import trip_count
from tilec.ir import build
from tilec.ir.scalars import constant_value
from tilec.ir.walk import LOOPS, block_of, bottom_up, operands_from, parents, producer, users, walk
from tilec.layout.index import Index, Variable
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.settings import Settings

#: A larger array would take the registers that other values need.
_MOST_WORDS = 64
#: What a load from local memory and a store to it cost, in selects. A store is written through to L2.
_LOAD_COST, _STORE_COST = 8, 12
_ASSUMED_TRIPS = 16

_LOADS, _STORES = ("memref.load", "vector.load"), ("memref.store", "vector.store")
_LINEAR = ("arith.addi", "arith.subi", "arith.muli", "arith.index_cast", "arith.extsi")


class _Access(NamedTuple):
    op: ir.OpView
    #: The elements that it may touch.
    candidates: range

    @property
    def per_word(self) -> int:
        """How many elements are selected together, because each candidate has the same place in its word."""
        (count,), width = self.op.memref.type.shape, self.op.memref.type.element_type.width
        fits = width in (8, 16) and self.candidates.step * width % 32 == count * width % 32 == 0
        return 32 // width if fits else 1

    @property
    def selects(self) -> float:
        """Its neighbours in a word usually share a load's selects. A store also compares for each."""
        count = len(self.candidates)
        return (count - 1) / self.per_word if self.op.name in _LOADS else 2 * count


def select_registers(module: ir.OpView, settings: Settings) -> None:
    for alloca in walk(module, "memref.alloca"):
        (count,), element = alloca.result.type.shape, alloca.result.type.element_type
        if count * element.width > 32 * _MOST_WORDS:
            continue
        ops = users(alloca.result)
        if not all(op.name in (*_LOADS, *_STORES) for op in ops):
            continue
        indexed = [op for op in ops if constant_value(op.indices[0]) is None]
        if not indexed or any(op.name.startswith("vector.") for op in indexed):
            continue
        accesses = [_Access(op, _candidates(op.indices[0], count)) for op in indexed]
        in_memory = sum(_runs(op) * (_LOAD_COST if op.name in _LOADS else _STORE_COST) for op in ops)
        in_registers = sum(_runs(access.op) * access.selects for access in accesses)
        if in_registers <= in_memory and all(access.candidates for access in accesses):
            for access in accesses:
                with build.before(access.op):
                    _replace(access, Builder(block_of(alloca)))


def _runs(op: ir.OpView) -> int:
    loops = (parent.opview for parent in parents(op) if parent.name in LOOPS)
    return math.prod((loop.name == "scf.for" and trip_count(loop)) or _ASSUMED_TRIPS for loop in loops)


def _candidates(position: ir.Value, count: int) -> range:
    """The values below `count` that `position` may have."""
    known: dict[ir.Value, Index] = {}
    for value in bottom_up(position, lambda value: operands_from(value, *_LINEAR)):
        known[value] = _index_of(value, [known[each] for each in operands_from(value, *_LINEAR)])
    index = known[position]
    step = index.varying.multiple or 1
    first = index.low if index.low >= 0 else index.constant % step
    return range(first, min(index.high + 1, count), step)


def _index_of(value: ir.Value, operands: Sequence[Index]) -> Index:
    op = producer(value)
    name = None if op is None else op.name
    if (number := constant_value(value)) is not None and str(value.type) != "i1":
        return Index(int(number))
    if name in ("arith.addi", "arith.subi"):
        return operands[0] + operands[1] * (1 if name == "arith.addi" else -1)
    if name == "arith.muli" and operands[1].is_constant:
        return operands[0] * operands[1].constant
    if name in ("arith.index_cast", "arith.extsi"):
        return operands[0]
    if name == "arith.andi" and (mask := int(constant_value(value.owner.rhs) or 0)) > 0:
        step = mask & -mask
        return Index.of(Variable(value, 0, mask // step)) * step
    return Index.of(Variable(value, -(1 << 63), 1 << 63))


def _replace(access: _Access, builder: Builder) -> None:
    op, array = access.op, access.op.memref
    number = arith.index_cast(integer_type(32), op.indices[0])

    def at(candidate: int) -> list[ir.Value]:
        return [builder.position(Index(candidate))]

    def word_with(candidate: int) -> ir.Value:
        loaded = vector.LoadOp(word_type, array, at(candidate - candidate % access.per_word)).result
        return builder.bitcast(loaded, integer_type(32))

    if op.name in _STORES:
        for candidate in access.candidates:
            old = memref.LoadOp(array, at(candidate)).result
            new = builder.select(builder.compare("eq", number, candidate), op.value, old)
            memref.StoreOp(new, array, at(candidate))
        memref.LoadOp(array, op.indices)
        op.erase()
    elif access.per_word > 1:
        word_type = ir.VectorType.get([access.per_word], op.result.type)
        word = builder.bitcast(_pick(builder, number, access.candidates, word_with), word_type)
        op.result.replace_all_uses_with(builder.unpack(word)[access.candidates.start % access.per_word])
    else:
        op.result.replace_all_uses_with(
            _pick(builder, number, access.candidates, lambda each: memref.LoadOp(array, at(each)).result)
        )


def _pick(
    builder: Builder, number: ir.Value, candidates: Sequence[int], read: Callable[[int], ir.Value]
) -> ir.Value:
    """A tree of selects, in which each level tests one bit of `number`."""
    if len(candidates) == 1:
        return read(candidates[0])
    bit = 1 << (candidates[0] ^ candidates[-1]).bit_length() - 1
    low, high = (
        _pick(builder, number, [each for each in candidates if each & bit == side], read) for side in (0, bit)
    )
    return builder.select(builder.compare("ne", builder.arithmetic("andi", number, bit), 0), high, low)
