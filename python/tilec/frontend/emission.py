"""Turns each kind of expression into `arith`, `math` and `scf` ops."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.dtypes import dtype
from tilec.frontend import arithmetic, ranges
from tilec.frontend.values import BOOL, FLOAT32, FLOAT64, Constant, Load, Operation, Scalar
from tilec.ir import scalars
from tilec.ir.buffers import FRAGMENT, LOCAL

if TYPE_CHECKING:
    from tilec.frontend.tracer import Tracer

#: Ends the name of an operation that may be computed approximately.
APPROXIMATE = ".approximate"

# The `arith` op for floats, for signed integers and for unsigned ones.
_OPS = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "floordiv": (None, "floordivsi", "divui"),
    "floormod": (None, None, "remui"),
    "truncmod": ("remf", "remsi", "remui"),
    "min": ("minnumf", "minsi", "minui"),
    "max": ("maxnumf", "maxsi", "maxui"),
    "and": (None, "andi", "andi"),
    "or": (None, "ori", "ori"),
    "xor": (None, "xori", "xori"),
    "shl": (None, "shli", "shli"),
    "shr": (None, "shrsi", "shrui"),
    "neg": ("negf", None, None),
}


def constant(tracer: Tracer, node: Constant, block: ir.Block) -> ir.Value:
    """Puts a constant at the start of `block`."""
    start = ir.InsertionPoint.at_block_begin(block)
    with start, tracer.location():
        if _is_narrow_float(node.dtype):
            source = tracer.scalar_type(FLOAT32 if _is_float32(node.value) else FLOAT64)
            return scalars.convert(
                scalars.constant(node.value, source), source, tracer.scalar_type(node.dtype)
            )
        type = tracer.scalar_type(node.dtype)
        attribute = scalars.scalar_attribute(node.value, type)
    return tracer.pure("arith.constant", [], type, attributes={"value": attribute}, at=start)


def _is_float32(value: float) -> bool:
    return bool(ir.FloatAttr.get_f32(value).value == value)


def _is_narrow_float(type: dtype) -> bool:
    return type.is_float and type.bits <= 8


def load(tracer: Tracer, node: Load) -> ir.Value:
    operands = [node.buffer.handle(), *tracer.values(node.operands)]
    return tracer.pure("tile.load", operands, tracer.scalar_type(node.dtype))


def operation(tracer: Tracer, node: Operation) -> ir.Value:
    if (simpler := _expand(node)) is not None:
        return tracer.value(simpler)
    if node.name == "choose":
        return _choose(tracer, node)
    name = node.name.removesuffix(APPROXIMATE)
    operands, result = tracer.values(node.operands), tracer.scalar_type(node.dtype)
    source = node.operands[0].dtype
    if name in ("cast", "wrap"):
        with ir.InsertionPoint(tracer.scope.block), tracer.location():
            value = scalars.convert(operands[0], tracer.element_type(source), tracer.element_type(node.dtype))
        tracer.erasable += _ops_between(operands[0], value, {})
        return value
    attributes = {"fastmath": ir.Attribute.parse("#arith.fastmath<afn>")} if name != node.name else {}
    if name in arithmetic.COMPARISONS:
        name, attributes["predicate"] = _comparison(name, source)
    elif name in _OPS:
        name = f"arith.{_OPS[name][0 if source.is_float else 1 if source.kind == 'int' else 2]}"
    elif name in ("select", "bitcast"):
        name = f"arith.{name}"
    return tracer.pure(name, operands, result, attributes=attributes)


def _ops_between(
    source: ir.Value, value: ir.Value, found: dict[ir.Operation, None]
) -> dict[ir.Operation, None]:
    """The ops that compute `value` from `source`, each after its operands."""
    if value != source and (op := value.owner.operation) not in found:
        for operand in op.operands:
            _ops_between(source, operand, found)
        found[op] = None
    return found


def _comparison(name: str, type: dtype) -> tuple[str, int]:
    if type.is_float:
        return "arith.cmpf", int(arith.CmpFPredicate["UNE" if name == "ne" else f"O{name.upper()}"])
    sign = "" if name in ("eq", "ne") else "s" if type.kind == "int" else "u"
    return "arith.cmpi", int(arith.CmpIPredicate[sign + name])


def _expand(node: Operation) -> Scalar | None:
    """An equal expression, if no single op computes `node`."""
    name, operands = node.name, node.operands
    type = operands[0].dtype
    if name in ("cast", "wrap", "bitcast", "select", "choose"):
        return None
    if _is_narrow_float(type) or (type.is_float and type.bits == 16 and _needs_float32(name)):
        wide = [arithmetic.cast(operand, FLOAT32) for operand in operands]
        return arithmetic.cast(Operation(name, BOOL if node.dtype == BOOL else FLOAT32, *wide), node.dtype)
    if name == "floordiv" and type.is_float:
        return Operation("math.floor", type, Operation("div", type, *operands))
    if name == "floormod" and (type.is_float or type.kind == "int"):
        a, b = operands
        return a - a // b * b
    return None


def _needs_float32(name: str) -> bool:
    return name.startswith("math.") or name in ("floordiv", "floormod", "truncmod")


def _choose(tracer: Tracer, node: Operation) -> ir.Value:
    from tilec.frontend.tracer import Kind  # The tracer is built on this module.

    condition, if_true, if_false = node.operands
    test, type = tracer.value(condition), tracer.scalar_type(node.dtype)
    if not _is_safe_anywhere(tracer, [if_true, if_false]):
        result = tracer.pure("scf.if", [test], type, regions=2)
        for region, side in zip(result.owner.regions, (if_true, if_false), strict=True):
            scope = tracer.open(Kind.CHOICE, region.blocks.append())
            tracer.close(scope, "scf.yield", [tracer.value(side)])
        return result
    if if_false is Constant(False, BOOL):
        return tracer.value(condition & if_true)
    if if_true is Constant(True, BOOL):
        return tracer.value(condition | if_false)
    return tracer.value(Operation("select", node.dtype, *node.operands))


def _is_safe_anywhere(tracer: Tracer, nodes: list[Scalar]) -> bool:
    """Whether computing `nodes` when they are not needed is harmless, and touches only registers."""
    seen = set()
    while nodes:
        node = nodes.pop()
        if id(node) in seen or tracer.has_value(node):
            continue
        seen.add(id(node))
        nodes += node.operands
        if isinstance(node, Load):
            places = zip(node.operands, node.buffer.sizes, strict=True)
            if node.buffer.space not in (FRAGMENT, LOCAL) or not all(
                ranges.is_within(index, 0, size - 1) for index, size in places
            ):
                return False
        elif isinstance(node, Operation) and not node.dtype.is_float:
            is_division = node.name in ("div", "floordiv", "floormod", "truncmod")
            if is_division and ranges.bounds(node.operands[1])[0] <= 0:
                return False
    return True
