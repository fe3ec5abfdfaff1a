"""`mma.sync` and `mma.sp`: a warp multiplies matrices that are in its registers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.ir.scalars import constant_value
from tilec.sim.arithmetic.values import attribute, case_of, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.memory import as_bytes
from tilec.sim.nvidia import fragments, sparsity
from tilec.sim.nvidia.warps import WARP, require_whole_warps

_SHAPES = {
    **dict.fromkeys(("f16", "bf16"), ((16, 8, 8), (16, 8, 16))),
    **dict.fromkeys(("s8", "u8"), ((8, 8, 16), (16, 8, 16), (16, 8, 32))),
    **dict.fromkeys(("s4", "u4"), ((8, 8, 32), (16, 8, 32), (16, 8, 64))),
    **dict.fromkeys(("e4m3", "e5m2"), ((16, 8, 16), (16, 8, 32))),
    "tf32": ((16, 8, 4), (16, 8, 8)),
    "f64": ((8, 8, 4), (16, 8, 4), (16, 8, 8), (16, 8, 16)),
}
#: The depths of `mma.sp`, which is always m16n8.
_SPARSE_DEPTHS = {
    **dict.fromkeys(("f16", "bf16"), (16, 32)),
    **dict.fromkeys(("s8", "u8"), (32, 64)),
    **dict.fromkeys(("s4", "u4"), (64, 128)),
    **dict.fromkeys(("e4m3", "e5m2"), (64,)),
    "tf32": (8, 16),
}


def _multiplier(
    shape: tuple[int, ...], a_format: str, b_format: str, saturates: bool, selector: int | None = None
) -> Callable[..., np.ndarray]:
    """The function from each thread's bytes of A and B, and its elements of C, to its elements of D.

    With a `selector` the instruction is sparse, and the function also takes each thread's metadata.
    """
    name, shapes = "mma.sync", _SHAPES.get(a_format, ())
    if selector is not None:
        name, shapes = "mma.sp", tuple((16, 8, k) for k in _SPARSE_DEPTHS.get(a_format, ()))
    if shape not in shapes:
        raise SimulationError("there is no {} m{}n{}k{} for {}".format(name, *shape, a_format))

    def multiply(a: np.ndarray, b: np.ndarray, c: np.ndarray, *metadata: np.ndarray) -> np.ndarray:
        left = fragments.input_matrices(a, a_format, shape[0])
        if selector is not None:
            left = sparsity.spread(left, metadata[0], selector, a_format)
        right = fragments.input_matrices(b, b_format, shape[1])
        return fragments.accumulate(c, fragments.accumulator_registers(left @ right.mT).T, saturates)

    return multiply


@instruction("nvgpu.mma.sync")
def _mma_of_vectors(builder: Builder, op: ir.Operation) -> None:
    element = str(op.operands[0].type.element_type)
    format = {"i8": "s8", "f32": "tf32"}.get(element, element)
    shape = tuple(extent.value for extent in op.attributes["mmaShape"])
    # MLIR lowers this op's integer form to the instruction that saturates.
    multiply = _multiplier(shape, format, format, saturates=True)
    (a, b, c), result = builder.slots(op.operands), builder.define(op.result)

    def step(strand: Strand) -> None:
        require_whole_warps(strand, "mma.sync")
        lanes, values = strand.lanes, strand.values
        d = multiply(as_bytes(lanes.take(values[a])), as_bytes(lanes.take(values[b])), lanes.take(values[c]))
        values[result] = lanes.spread(d)

    builder.emit(step)


@instruction("nvvm.mma.sync")
def _mma_of_registers(builder: Builder, op: ir.Operation) -> None:
    view, attributes = op.opview, op.attributes
    if "b1Op" in attributes or [case_of(attributes[f"layout{x}"]) for x in "AB"] != ["row", "col"]:
        raise InternalError("the simulator knows only the row.col forms of nvvm.mma.sync")
    implied = {16: "f16", 32: "tf32", 64: "f64"}[type_of(view.operandA[0]).bits]
    names = ("multiplicandAPtxType", "multiplicandBPtxType")
    a_format, b_format = (case_of(attributes[name]) if name in attributes else implied for name in names)
    shape = tuple(map(int, re.findall(r"= (\d+)", str(attributes["shape"]))))
    saturates = (
        "intOverflowBehavior" in attributes and case_of(attributes["intOverflowBehavior"]) == "satfinite"
    )
    multiply, type = _multiplier(shape, a_format, b_format, saturates), type_of(view.operandC[0])
    operands = [builder.slots(registers) for registers in (view.operandA, view.operandB, view.operandC)]
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        require_whole_warps(strand, "mma.sync")
        lanes, values = strand.lanes, strand.values
        a, b, c = (np.hstack([as_bytes(lanes.take(values[slot])) for slot in slots]) for slots in operands)
        d = lanes.spread(multiply(a, b, c.view(type.dtype)))
        values[result] = tuple(np.hsplit(d, len(operands[2])) if type.shape else d.T)

    builder.emit(step)


def _intrinsics() -> dict[str, tuple[tuple[int, ...], str, str, bool]]:
    """LLVM's names for the forms with inputs of 8 bits or fewer, with the arguments of `_multiplier`."""
    forms: dict[str, tuple[tuple[int, ...], str, str, bool]] = {}
    for formats in (("s8", "u8"), ("s4", "u4"), ("e4m3", "e5m2")):
        for shape, a, b in itertools.product(_SHAPES[formats[0]], formats, formats):
            stem, types = "llvm.nvvm.mma.m{}n{}k{}.row.col".format(*shape), a if a == b else f"{a}.{b}"
            if a.startswith("e"):
                forms[f"{stem}.f32.{a}.{b}.f32"] = shape, a, b, False
            else:
                forms[f"{stem}.{types}"] = shape, a, b, False
                forms[f"{stem}.satfinite.{types}"] = shape, a, b, True
    return forms


_INTRINSICS = _intrinsics()


@instruction(*_INTRINSICS)
def _mma_of_words(builder: Builder, op: ir.Operation) -> None:
    form = _INTRINSICS[attribute(op, "intrin")]
    (m, n, _), multiply = form[0], _multiplier(*form)
    slots, result = builder.slots(op.operands), builder.define(op.result)
    inputs = len(slots) - m * n // WARP
    first_of_b = inputs * m // (m + n)
    operands = slots[:first_of_b], slots[first_of_b:inputs], slots[inputs:]

    def step(strand: Strand) -> None:
        require_whole_warps(strand, "mma.sync")
        lanes, values = strand.lanes, strand.values
        a, b, c = (np.stack([lanes.take(values[slot]) for slot in slots], axis=1) for slots in operands)
        values[result] = tuple(lanes.spread(multiply(as_bytes(a), as_bytes(b), c)).T)

    builder.emit(step)


def _sparse_intrinsics() -> dict[str, tuple[tuple[int, ...], str, str, bool]]:
    """The same for every form of `mma.sp`."""
    types = {f"{c}.{c}": ("f16", "f16", False) for c in ("f16", "f32")}
    types |= {name: (name, name, False) for name in ("bf16", "tf32")}
    types |= {name.partition(".row.col.")[2]: form[1:] for name, form in _INTRINSICS.items()}
    return {
        f"llvm.nvvm.mma.sp{order}.m16n8k{k}.row.col.{suffix}": ((16, 8, k), *form)
        for suffix, form in types.items()
        for k in _SPARSE_DEPTHS[form[0]]
        for order in ("", ".ordered.metadata")
    }


_SPARSE_INTRINSICS = _sparse_intrinsics()


@instruction(*_SPARSE_INTRINSICS)
def _sparse_mma(builder: Builder, op: ir.Operation) -> None:
    """A and B have equally many registers, since A has twice the rows and half of each."""
    *registers, metadata, selector = op.operands
    multiply = _multiplier(*_SPARSE_INTRINSICS[attribute(op, "intrin")], int(constant_value(selector) or 0))
    type, slots, word = type_of(registers[-1]), builder.slots(registers), builder.slot(metadata)
    sums, result = 4 // type.count, builder.define(op.result)
    each = (len(slots) - sums) // 2
    operands = slots[:each], slots[each:-sums], slots[-sums:]

    def step(strand: Strand) -> None:
        require_whole_warps(strand, "mma.sp")
        lanes, values = strand.lanes, strand.values
        a, b, c = (np.hstack([as_bytes(lanes.take(values[slot])) for slot in slots]) for slots in operands)
        d = lanes.spread(multiply(a, b, c.view(type.dtype), lanes.take(values[word])))
        values[result] = tuple(np.hsplit(d, sums) if type.shape else d.T)

    builder.emit(step)
