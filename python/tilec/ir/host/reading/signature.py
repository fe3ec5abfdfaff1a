"""Reads what a traced program expects of its caller."""

from __future__ import annotations

from collections.abc import Iterator

from tilec._mlir import ir, native
from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.host.reading.code import slice_of
from tilec.ir.host.reading.function import argument_attribute, argument_names, host_function, tensor_layout
from tilec.ir.host.signature import Formula, Parameter, Signature, View
from tilec.ir.scalars import constant_value
from tilec.ir.walk import bottom_up, producer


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
        stated = argument_attribute(value, "tile.kind")
        kind = stated.value if stated is not None else "tensor" if is_address else "scalar"
        shape = strides = ()  # type: tuple[int | Formula, ...]
        if kind == "tensor" and value in declarations:
            view = _view(declarations[value], function)
            element, shape, strides = view.dtype, view.shape, view.strides
        elif is_address:
            kind, element = "pointer", dtype("handle")
        else:
            is_unsigned = argument_attribute(value, "tile.unsigned") is not None
            element = dtype.from_mlir(
                f"u{value.type}" if is_unsigned and value.type.width > 1 else str(value.type)
            )
        uses = list(_final_uses(value))
        if kind == "symbol":
            # A size of an absent tensor may be checked, as 0, as long as nothing is computed from it.
            uses = [use for use in uses if use[0].name not in ("tile.assert", "tile.assume")]
        is_written = is_address and any(_writes(user, operand) for user, operand in uses)
        views = _views(value, function) if kind == "pointer" else None
        is_mapped = argument_attribute(value, "tile.host_mapped") is not None
        parameters.append(
            Parameter(
                number, names[number], kind, element, shape, strides, bool(uses), is_written, views, is_mapped
            )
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


def _view(tensor: ir.OpView, function: ir.OpView) -> View:
    shape, strides = (tuple(_extent(each, function) for each in values) for values in tensor_layout(tensor))
    return View(dtype.from_mlir(str(tensor.results[0].type.element_type)), shape, strides)


def _views(pointer: ir.BlockArgument, function: ir.OpView) -> tuple[View, ...] | None:
    """None unless the pointer serves only to make tensors whose layouts the host can compute."""
    users = [use.owner for use in pointer.uses]
    if not all(user.name == "tile.tensor" for user in users):
        return None
    for extent in (operand for user in users for operand in list(user.operands)[1:]):
        for value in bottom_up(extent, lambda value: op.operands if (op := producer(value)) else ()):
            if isinstance(value, ir.BlockArgument) and value.owner != pointer.owner:
                return None
    try:
        return tuple(dict.fromkeys(_view(user, function) for user in users))
    except UnsupportedError:
        return None


def _extent(value: ir.Value, function: ir.OpView) -> int | Formula:
    if (number := constant_value(value)) is not None:
        return int(number)
    formula = Formula.of(slice_of(value, function.regions[0].blocks[0].arguments), argument_names(function))
    return formula if formula.reads else formula.evaluate(())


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
