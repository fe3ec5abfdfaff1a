"""Turns each kind of expression into `arith`, `math` and `scf` ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.dtypes import dtype
from tilec.frontend.expressions import conversions, folding, fusion, ranges
from tilec.frontend.expressions.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Constant,
    Load,
    Operation,
    Result,
    Scalar,
    Symbol,
)
from tilec.frontend.source import error
from tilec.frontend.tracing.builder import Builder, Kind
from tilec.ir import scalars
from tilec.ir.buffers import FRAGMENT, LOCAL

#: Ends the name of an operation that may be computed approximately.
APPROXIMATE = ".approximate"

#: Scopes that compute their own constants and pure values, so that a kernel captures only arguments.
_ROOTS = (Kind.PROGRAM, Kind.KERNEL, Kind.LAYOUT)
#: A deeper expression is emitted from its leaves up, so that Python's stack does not overflow.
_DEEPEST = 100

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


class Emitter:
    """Emits each expression once in a scope, and reuses its value in the scopes within that one.

    `declare_symbol` gives a dynamic size its function argument.
    """

    def __init__(self, builder: Builder, declare_symbol: Callable[[Symbol], ir.Value]) -> None:
        self._builder, self._declare_symbol = builder, declare_symbol

    def value(self, node: Scalar) -> ir.Value:
        """The IR value of an expression at this point."""
        root = None
        for scope in self._builder.scope.outward():
            if node in scope.values and (root is None or isinstance(node, (Symbol, Result))):
                return scope.values[node]
            if root is None and scope.kind in _ROOTS:
                root = scope
        assert root is not None
        if isinstance(node, Symbol):
            return self._builder.program.values.setdefault(node, self._declare_symbol(node))
        if isinstance(node, Constant):
            return root.values.setdefault(node, self._constant(node, root.block))
        if isinstance(node, Operation):
            if node.depth > _DEEPEST:
                self._emit_from_below(node)
            value = self._operation(node)
        elif isinstance(node, Load) and any(
            id(node) in scope.waiting for scope in self._builder.scope.outward()
        ):
            value = self._load(node)
        else:
            raise error(
                f"`{node}` is used outside the run-time block that computed it; keep it in a T.alloc_var"
            )
        return self._builder.scope.values.setdefault(node, value)

    def values(self, nodes: Sequence[Scalar]) -> list[ir.Value]:
        return [self.value(node) for node in nodes]

    def _emit_from_below(self, root: Operation) -> None:
        """Emits a long chain, such as Python's `sum` makes, from its far end, to keep recursion shallow."""
        chain = [root]
        while needed := chain[-1].operands[: 1 if chain[-1].name == "choose" else None]:
            deepest = max(needed, key=lambda operand: operand.depth)
            if not isinstance(deepest, Operation) or self._has_value(deepest):
                break
            chain.append(deepest)
        self.values(chain[:0:-1])

    def _has_value(self, node: Scalar) -> bool:
        return any(node in scope.values for scope in self._builder.scope.outward())

    def _constant(self, node: Constant, block: ir.Block) -> ir.Value:
        """Puts a constant at the start of `block`."""
        start = ir.InsertionPoint.at_block_begin(block)
        with start, self._builder.location():
            if _is_narrow_float(node.dtype):
                source = self._builder.scalar_type(FLOAT32 if _is_float32(node.value) else FLOAT64)
                return scalars.convert(
                    scalars.constant(node.value, source), source, self._builder.scalar_type(node.dtype)
                )
            type = self._builder.scalar_type(node.dtype)
            attribute = scalars.scalar_attribute(node.value, type)
        return self._builder.pure("arith.constant", [], type, attributes={"value": attribute}, at=start)

    def _load(self, node: Load) -> ir.Value:
        operands = [node.buffer.handle(), *self.values(node.operands)]
        return self._builder.pure("tile.load", operands, self._builder.scalar_type(node.dtype))

    def _operation(self, node: Operation) -> ir.Value:
        if (simpler := _expand(node)) is not None:
            return self.value(simpler)
        if (fma := fusion.fused(node)) is not None and self._builder.enclosing(Kind.KERNEL):
            return self.value(fma)
        if node.name == "choose":
            return self._choose(node)
        name = node.name.removesuffix(APPROXIMATE)
        operands, result = self.values(node.operands), self._builder.scalar_type(node.dtype)
        source = node.operands[0].dtype
        if name in ("cast", "wrap"):
            with ir.InsertionPoint(self._builder.scope.block), self._builder.location():
                value = scalars.convert(
                    operands[0], self._builder.element_type(source), self._builder.element_type(node.dtype)
                )
            self._builder.erasable += _ops_between(operands[0], value, {})
            return value
        attributes = {"fastmath": ir.Attribute.parse("#arith.fastmath<afn>")} if name != node.name else {}
        if (brace := name.find("{")) >= 0:
            name, attributes = name[:brace], {x.name: x.attr for x in ir.DictAttr.parse(name[brace:])}
        elif name in folding.COMPARISONS:
            name, attributes["predicate"] = _comparison(name, source)
        elif name in _OPS:
            name = f"arith.{_OPS[name][0 if source.is_float else 1 if source.kind == 'int' else 2]}"
        elif name in ("select", "bitcast"):
            name = f"arith.{name}"
        return self._builder.pure(name, operands, result, attributes=attributes)

    def _choose(self, node: Operation) -> ir.Value:
        condition, if_true, if_false = node.operands
        test, type = self.value(condition), self._builder.scalar_type(node.dtype)
        if not self._is_safe_anywhere([if_true, if_false]):
            result = self._builder.pure("scf.if", [test], type, regions=2)
            for region, side in zip(result.owner.regions, (if_true, if_false), strict=True):
                scope = self._builder.open(Kind.CHOICE, region.blocks.append())
                self._builder.close(scope, "scf.yield", [self.value(side)])
            return result
        if if_false is Constant(False, BOOL):
            return self.value(condition & if_true)
        if if_true is Constant(True, BOOL):
            return self.value(condition | if_false)
        return self.value(Operation("select", node.dtype, *node.operands))

    def _is_safe_anywhere(self, nodes: list[Scalar]) -> bool:
        """Whether computing `nodes` when they are not needed is harmless, and touches only registers."""
        seen = set()
        while nodes:
            node = nodes.pop()
            if id(node) in seen or self._has_value(node):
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
                is_division = node.name in folding.DIVISIONS
                if is_division and ranges.bounds(node.operands[1])[0] <= 0:
                    return False
        return True


def _is_float32(value: float) -> bool:
    return bool(ir.FloatAttr.get_f32(value).value == value)


def _is_narrow_float(type: dtype) -> bool:
    return type.is_float and type.bits <= 8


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
    if name == "rounded":
        return operands[0]
    if _is_narrow_float(type) or (type.is_float and type.bits == 16 and _needs_float32(name)):
        wide = [conversions.cast(operand, FLOAT32) for operand in operands]
        return conversions.cast(Operation(name, BOOL if node.dtype == BOOL else FLOAT32, *wide), node.dtype)
    if name == "floordiv" and type.is_float:
        return Operation("math.floor", type, Operation("div", type, *operands))
    if name == "floormod" and (type.is_float or type.kind == "int"):
        a, b = operands
        return a - a // b * b
    return None


def _needs_float32(name: str) -> bool:
    return (name.startswith("math.") and name != "math.fma") or name in ("floordiv", "floormod", "truncmod")
