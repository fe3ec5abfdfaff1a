"""Reads what a traced program expects of its caller."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilec._mlir import ir, native
from tilec.dtypes import dtype
from tilec.errors import CompileError, SourceLine
from tilec.ir.context import source_line
from tilec.ir.host import arithmetic
from tilec.ir.scalars import constant_value

_POLYNOMIAL_OPS = {
    f"arith.{name}" for name in ("constant", "addi", "subi", "muli", "extsi", "extui", "trunci")
}


@dataclass(frozen=True)
class Formula:
    """A size or a stride that depends on arguments of the program."""

    text: str
    #: The numbers of those arguments.
    reads: frozenset[int] = field(repr=False)
    #: Whether it only adds, subtracts and multiplies, so that it can be solved for an unknown.
    is_polynomial: bool = field(repr=False)
    #: Takes a value for each argument.
    evaluate: Callable[[Sequence[Any]], int] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Parameter:
    """An argument of the program. `shape` and `strides` count elements, and only a tensor has them."""

    number: int
    name: str
    #: One of `tensor`, `pointer`, `scalar` and `symbol`.
    kind: str
    dtype: dtype
    shape: tuple[int | Formula, ...] = ()
    strides: tuple[int | Formula, ...] = ()
    #: Whether the program's effect can depend on it.
    is_used: bool = True
    is_written: bool = False

    @property
    def is_address(self) -> bool:
        return self.kind in ("tensor", "pointer")


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    #: The numbers of the parameters that a call allocates and returns.
    outputs: tuple[int, ...]
    pass_configs: dict[str, Any]
    where: SourceLine | None


def host_function(module: ir.Module) -> ir.OpView:
    """The one function that is not a kernel."""
    functions = [op for op in module.body if op.operation.name == "func.func"]
    found = [op for op in functions if "nvvm.kernel" not in op.attributes and len(op.regions[0].blocks)]
    if len(found) != 1:
        raise CompileError(f"a program has one host function, but this module has {len(found)}")
    return found[0]


def argument_attribute(function: ir.OpView, number: int, name: str) -> ir.Attribute | None:
    if "arg_attrs" not in function.attributes:
        return None
    attributes = function.attributes["arg_attrs"][number]
    return attributes[name] if name in attributes else None  # noqa: SIM401 (DictAttr has no `get`)


def argument_names(function: ir.OpView) -> list[str]:
    count = len(function.regions[0].blocks[0].arguments)
    names = (argument_attribute(function, number, "tile.name") for number in range(count))
    return [f"arg{number}" if name is None else name.value for number, name in enumerate(names)]


def tensor_layout(tensor: ir.OpView) -> tuple[list[ir.Value], list[ir.Value]]:
    """The sizes and the strides of a `tile.tensor`."""
    operands = list(tensor.operands)[1:]
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def read_signature(module: ir.Module) -> Signature:
    function = host_function(module)
    body, attributes = function.regions[0].blocks[0], function.attributes
    names = argument_names(function)
    declarations: dict[ir.Value, ir.OpView] = {}
    for op in body:
        if op.operation.name == "tile.tensor":
            declarations.setdefault(op.operands[0], op)

    parameters = []
    for number, value in enumerate(body.arguments):
        is_address = str(value.type) == "!tile.ptr"
        stated = argument_attribute(function, number, "tile.kind")
        kind = stated.value if stated is not None else "tensor" if is_address else "scalar"
        shape = strides = ()  # type: tuple[int | Formula, ...]
        if kind == "tensor" and value in declarations:
            tensor = declarations[value]
            element = dtype.from_mlir(str(tensor.results[0].type.element_type))
            shape, strides = (tuple(_extent(v, names) for v in values) for values in tensor_layout(tensor))
        elif is_address:
            kind, element = "pointer", dtype("handle")
        else:
            is_unsigned = argument_attribute(function, number, "tile.unsigned") is not None
            element = dtype.from_mlir(
                f"u{value.type}" if is_unsigned and value.type.width > 1 else str(value.type)
            )
        uses = list(_final_uses(value))
        is_written = is_address and any(_writes(user, operand) for user, operand in uses)
        parameters.append(
            Parameter(number, names[number], kind, element, shape, strides, bool(uses), is_written)
        )

    outputs = attributes["tile.outputs"] if "tile.outputs" in attributes else ()  # noqa: SIM401
    configs = attributes["tile.pass_configs"] if "tile.pass_configs" in attributes else ()  # noqa: SIM401
    return Signature(
        name=attributes["sym_name"].value,
        parameters=tuple(parameters),
        outputs=tuple(getattr(number, "value", number) for number in outputs),
        pass_configs={entry.name: getattr(entry.attr, "value", True) for entry in configs},
        where=source_line(function.location),
    )


def _extent(value: ir.Value, names: Sequence[str]) -> int | Formula:
    if (number := constant_value(value)) is not None:
        return int(number)
    reads, op_names = set(), set()

    def render(value: ir.Value) -> str:
        if isinstance(value, ir.BlockArgument):
            reads.add(value.arg_number)
            return f"values[{value.arg_number}]"
        op_names.add(value.owner.name)
        return arithmetic.expression(value.owner, [render(operand) for operand in value.owner.operands])

    code = render(value)
    text = re.sub(r"values\[(\d+)\]", lambda match: names[int(match[1])], re.sub(r"\bi\d+\(", "(", code))
    if text.startswith("(") and code.startswith("i"):
        text = text[1:-1]
    evaluate = eval(f"lambda values: {code}", dict(arithmetic.NAMESPACE))
    return Formula(text, frozenset(reads), op_names <= _POLYNOMIAL_OPS, evaluate) if reads else evaluate(())


def _final_uses(value: ir.Value) -> Iterator[tuple[ir.OpView, ir.Value]]:
    """Follows `value` through pure ops, and gives each other op that it reaches, with the operand."""
    pending, seen = [value], {value}
    while pending:
        operand = pending.pop()
        for use in operand.uses:
            user = use.owner
            if len(user.results) == 0 or len(user.regions) > 0 or not native.is_effect_free(user):
                yield user, operand
            if native.is_effect_free(user):
                fresh = [result for result in user.results if result not in seen]
                seen.update(fresh)
                pending += fresh


def _writes(op: ir.OpView, operand: ir.Value) -> bool:
    effects = native.memory_effects(op)
    if effects is None:
        return True
    return any(kind == "write" and (value is None or value == operand) for kind, value in effects)
