"""Runs a program's syntax tree: blocks one after another, and the threads of a block in step.

A *lane* is a thread or, within `T.Parallel`, an iteration. Each statement is complete in all the lanes that
reach it before the next starts, so an expression is evaluated for all of them at once, on NumPy arrays.
"""

from __future__ import annotations

import ast
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tools.fuzz.meaning import values
from tools.fuzz.meaning.memory import Buffer, Element, Region, agreed, position
from tools.fuzz.meaning.operations import OPERATIONS, UPDATES, update_elements
from tools.fuzz.meaning.values import ANY, FUNCTIONS, NATURAL, Scalar, Value, truth, value_of

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}
#: Functions and keywords that say how a program runs, and not what it computes.
_HINTS = {
    *("annotate_layout", "use_swizzle", "sync_threads", "wait_wgmma"),
    *("alloc_barrier", "barrier_arrive", "barrier_wait", "tma_store_wait"),
    *("barrier", "cluster_dims", "disable_tma", "eviction_policy", "policy"),
}
_WARPGROUP = 128
_NO_LANES = np.arange(0)


def evaluate(source: str, *arguments: np.ndarray | int) -> None:
    """Does to the arrays what the function in `source` means."""
    (function,) = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    names: dict[str, Any] = {}
    for parameter, argument in zip(function.args.args, arguments, strict=True):
        if isinstance(argument, np.ndarray):
            names[parameter.arg] = Buffer(argument, "global")
        else:
            assert isinstance(parameter.annotation, ast.Attribute)
            names[parameter.arg] = Value(np.array(argument, np.int64), parameter.annotation.attr)
    with np.errstate(all="ignore"):
        _Scope(names, 1, np.arange(1)).run(function.body)


@dataclass
class _Scope:
    #: A value here is for all `count` lanes. An expression's is for the `active` ones.
    names: dict[str, Any]
    count: int
    active: np.ndarray
    is_parallel: bool = False
    #: The lanes that have come to a `continue` of the innermost loop, and those that have left it.
    continued: list[np.ndarray] = field(default_factory=list)
    broken: list[np.ndarray] = field(default_factory=list)

    def within(self, lanes: np.ndarray, **changes: Any) -> _Scope:
        return replace(self, names=dict(self.names), active=lanes, **changes)

    def run(self, block: Sequence[ast.stmt]) -> np.ndarray:
        """Returns the lanes that come to its end."""
        for statement in block:
            if self.active.size:
                self._execute(statement)
        return self.active

    # Statements

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(call):
                self._evaluate(call)
            case ast.Assign([target], value):
                self._assign(target, value)
            case ast.AugAssign(target, op, value):
                self._assign(target, ast.BinOp(target, op, value))
            case ast.If(test, body, otherwise):
                self._branch(self._holds(test), body, otherwise)
            case ast.While(test, body):
                self._repeat(body, lambda scope, trip: scope._holds(test))
            case ast.For(_, ast.Call(ast.Attribute(_, "Parallel"))) if not self.is_parallel:
                self._parallel([node], [], [])
            case ast.For(target, ast.Call(_, bounds), body):
                self._serial(target, [value_of(self._scalar(each)) for each in bounds], body)
            case ast.With([ast.withitem(ast.Call(ast.Attribute(_, "Kernel")) as call, names)], body):
                self._launch(call, _items(names) if names else [], body)
            case ast.With([ast.withitem(ast.Call(ast.Attribute(_, "ws"), [group]))], body):
                self._branch(self.active // _WARPGROUP == self._number(group), body, [])
            case ast.Break() | ast.Continue() | ast.Return():
                if not isinstance(node, ast.Return):
                    (self.broken if isinstance(node, ast.Break) else self.continued).append(self.active)
                self.active = _NO_LANES
            case _:
                raise NotImplementedError(ast.unparse(node))

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if not (self.is_parallel and isinstance(target, ast.Subscript)):
            return self._bind(target, self._scalar(value))
        # Iterations that update one element do so one after another.
        for turn in self._evaluate(target).turns(self.active.size):
            scope = self.within(self.active[turn])
            scope._bind(target, scope._scalar(value))

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(targets):
                for each in zip(targets, value, strict=True):
                    self._bind(*each)
            case ast.Name(name) if isinstance(value, Buffer) or not self._is_variable(name):
                self.names[name] = self._for_all_lanes(value) if isinstance(value, Value) else value
            case _:
                self._evaluate(target).store(value)

    def _branch(self, holds: np.ndarray, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        taken = self.within(self.active[holds]).run(body)
        self.active = np.union1d(taken, self.within(self.active[~holds]).run(otherwise))

    def _repeat(self, body: list[ast.stmt], begin: Callable[[_Scope, int], np.ndarray]) -> None:
        """`begin` prepares an iteration, and says which of the lanes take it."""
        lanes, finished = self.active, list[np.ndarray]()
        for trip in itertools.count():
            if not lanes.size:
                break
            scope = self.within(lanes, continued=[], broken=finished)
            goes_on = begin(scope, trip)
            finished.append(lanes[~goes_on])
            scope.active = lanes[goes_on]
            lanes = np.sort(np.concatenate([scope.run(body), *scope.continued]))
        self.active = np.sort(np.concatenate([_NO_LANES, *finished]))

    def _serial(self, target: ast.expr, bounds: list[Value], body: list[ast.stmt]) -> None:
        bounds = [value_of(0), *bounds] if len(bounds) == 1 else bounds
        start, stop, step = (self._for_all_lanes(each) for each in [*bounds, value_of(1)][:3])
        dtype = "int64" if any(each.dtype == "int64" for each in bounds) else "int32"
        span = NATURAL if min(start.span[0], step.span[0]) >= 0 else ANY

        def begin(scope: _Scope, trip: int) -> np.ndarray:
            index = start.data + trip * step.data
            scope._bind(target, scope._for_active_lanes(Value(index, dtype, span)))
            goes_on = np.where(step.data > 0, index < stop.data, index > stop.data)
            return np.broadcast_to(goes_on, self.count)[scope.active]

        self._repeat(body, begin)

    def _parallel(self, body: list[ast.stmt], targets: list[ast.expr], shape: list[int]) -> None:
        """An iteration sees the values of some thread, so all that it uses must be the same in each."""
        match body:
            case [ast.For(target, ast.Call(ast.Attribute(_, "Parallel"), extents), inner)]:
                sizes = [max(self._number(each), 0) for each in extents]
                return self._parallel(inner, targets + _items(target), shape + sizes)
        count, thread = math.prod(shape), self.active[0]
        scope = _Scope(dict(self.names), count, np.arange(count), is_parallel=True)
        for name, each in self.names.items():
            if isinstance(each, Value) and each.data.ndim:
                scope.names[name] = replace(each, data=each.data[thread])
            elif isinstance(each, Buffer) and each.is_private:
                scope.names[name] = replace(each, data=each.data[[thread]].repeat(count, axis=0))
        scope._bind_indices(targets, np.indices(shape).reshape(len(shape), count))
        scope.run(body)

    def _launch(self, call: ast.Call, targets: list[ast.expr], body: list[ast.stmt]) -> None:
        threads = self._options(call)["threads"]
        for block in np.ndindex(*(self._number(each) for each in call.args)):
            scope = _Scope(dict(self.names), threads, np.arange(threads))
            scope._bind_indices(targets, np.array(block))
            scope.run(body)

    def _bind_indices(self, targets: list[ast.expr], indices: np.ndarray) -> None:
        for target, index in zip(targets, indices, strict=False):
            self._bind(target, Value(np.asarray(index), "int32", NATURAL))

    # Expressions

    def _evaluate(self, node: ast.expr) -> Any:
        """A subscript or a variable gives its place in memory."""
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if self._is_variable(name):
                return Element(self.names[name], (self.active,))
            case ast.Name(name):
                named = self.names[name]
                return self._for_active_lanes(named) if isinstance(named, Value) else named
            case ast.Tuple(items):
                return tuple(map(self._scalar, items))
            case ast.Dict([ast.expr() as key], [item]):
                return {self._evaluate(key): self._evaluate(item)}
            case ast.Subscript(ast.Attribute(tensor, "shape"), dim):
                return self._evaluate(tensor).shape[self._number(dim)]
            case ast.Subscript(base, index):
                return self._subscript(base, _items(index))
            case ast.UnaryOp(op, a):
                return self._operate(op, a)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return self._operate(op, a, b)
            case ast.Compare(a, [op, *ops], [b, *rest]):
                return self._choose(ast.Compare(a, [op], [b]), ast.Compare(b, ops, rest), ast.Constant(False))
            case ast.BoolOp(op, [a, *rest]):
                b = ast.BoolOp(op, rest) if rest[1:] else rest[0]
                is_or = isinstance(op, ast.Or)
                return self._choose(a, *((ast.Constant(True), b) if is_or else (b, ast.Constant(False))))
            case ast.IfExp(test, a, b) | ast.Call(ast.Attribute(_, "if_then_else"), [test, a, b]):
                return self._choose(test, a, b)
            case ast.Call(ast.Attribute(_, name)):
                return None if name in _HINTS else self._call(name, node)
        raise NotImplementedError(ast.unparse(node))

    def _scalar(self, node: ast.expr) -> Any:
        return _loaded(self._evaluate(node))

    def _number(self, node: ast.expr) -> int:
        return agreed(value_of(self._scalar(node)).data)

    def _holds(self, node: ast.expr) -> np.ndarray:
        return np.broadcast_to(truth(self._scalar(node)), self.active.shape)

    def _operate(self, op: ast.AST, *nodes: ast.expr) -> Scalar:
        function, operands = _OPERATORS[type(op)], [self._scalar(each) for each in nodes]
        if not any(isinstance(each, Value) for each in operands):
            return function(*operands)
        result = values.OPERATORS[function](*operands)
        if (
            isinstance(op, ast.Add | ast.Sub)
            and values.is_float(result.dtype)
            and values.bits(result.dtype) > 8
        ):
            return self._fuse(result, nodes, operands, [1, -1 if isinstance(op, ast.Sub) else 1])
        return result

    def _fuse(self, plain: Value, nodes: Sequence[ast.expr], terms: list[Scalar], signs: list[int]) -> Value:
        """A sum takes its first product of run-time values unrounded. Without one it is `plain`."""
        for side, node in enumerate(nodes):
            is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
            if is_product and getattr(terms[side], "dtype", None) == plain.dtype:
                assert isinstance(node, ast.BinOp)
                operands = self._scalar(node.left), self._scalar(node.right), terms[1 - side]
                a, b, c = (values.cast(each, plain.dtype).data for each in operands)
                return values.fma(a * signs[side], b, c * signs[1 - side], plain.dtype)
        return plain

    def _choose(self, test: ast.expr, a: ast.expr, b: ast.expr) -> Value:
        """Each lane evaluates only one side."""
        holds = self._holds(test)
        x, y = values.unify(
            self.within(self.active[holds])._scalar(a), self.within(self.active[~holds])._scalar(b)
        )
        data = np.empty(holds.shape, x.data.dtype)
        data[holds], data[~holds] = x.data, y.data
        return Value(data, x.dtype)

    def _subscript(self, base: ast.expr, parts: list[ast.expr]) -> Element | Region:
        buffer: Buffer = self._evaluate(base)
        starts, stops = [self.active] * buffer.is_private, list[np.ndarray | None]([None] * buffer.is_private)
        for part, size in zip(parts, buffer.data.shape[buffer.is_private :], strict=True):
            if isinstance(part, ast.Slice):
                starts.append(position(self._scalar(part.lower) if part.lower else 0, size))
                stops.append(position(self._scalar(part.upper) if part.upper else size, size))
            else:
                starts.append(position(self._scalar(part), size))
                stops.append(None)
        if all(stop is None for stop in stops):
            return Element(buffer, tuple(starts))
        extents = (None if b is None else max(agreed(b - a), 0) for a, b in zip(starts, stops, strict=True))
        return Region(buffer, tuple(map(agreed, starts)), tuple(extents))

    def _call(self, name: str, node: ast.Call) -> Any:
        if self.active.size > 1 and any(self._is_local(each) for each in node.args):
            for lane in self.active:
                self.within(lane[None])._call(name, node)
            return None
        operands, options = [self._evaluate(each) for each in node.args], self._options(node)
        if name in UPDATES and isinstance(operands[0], Element):
            return update_elements(UPDATES[name], operands[0], _loaded(operands[1]), self.active.size)
        if name in OPERATIONS:
            return OPERATIONS[name](*map(self._own, operands), **options)
        match name, [*map(_loaded, operands)]:
            case "get_thread_binding", []:
                return Value(self.active, "int32", NATURAL)
            case "alloc_local", [shape, dtype]:
                return Buffer.uninitialised((self.count, *shape), dtype, "local")
            case "alloc_var", [dtype]:
                variable = Buffer.uninitialised((self.count,), dtype, "var")
                Element(variable, (self.active,)).store(options.get("init", 0))
                return variable
            case _, scalars:
                return FUNCTIONS[name](*scalars) if name in FUNCTIONS else values.cast(scalars[0], name)

    def _options(self, call: ast.Call) -> dict[str, Any]:
        return {str(each.arg): self._scalar(each.value) for each in call.keywords if each.arg not in _HINTS}

    # Lanes

    def _is_variable(self, name: str) -> bool:
        return getattr(self.names.get(name), "scope", None) == "var"

    def _is_local(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and getattr(self.names[node.id], "scope", None) == "local"

    def _own(self, operand: Any) -> Any:
        """Of a local buffer, the copy of the one lane that is running."""
        is_local = isinstance(operand, Buffer) and operand.is_private
        return replace(operand, data=operand.data[agreed(self.active)]) if is_local else operand

    def _for_all_lanes(self, value: Value) -> Value:
        if not value.data.ndim:
            return value
        data = np.zeros(self.count, value.data.dtype)
        data[self.active] = value.data
        return replace(value, data=data)

    def _for_active_lanes(self, value: Value) -> Value:
        return replace(value, data=value.data[self.active]) if value.data.ndim else value


def _loaded(operand: Any) -> Any:
    return operand.load() if isinstance(operand, Element) else operand


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
