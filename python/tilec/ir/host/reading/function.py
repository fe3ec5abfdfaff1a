"""The parts of a module's host function."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.errors import CompileError


def host_function(module: ir.Module) -> ir.OpView:
    """The one function that is not a kernel."""
    functions = [op for op in module.body if op.operation.name == "func.func"]
    found = [op for op in functions if "nvvm.kernel" not in op.attributes and len(op.regions[0].blocks)]
    if len(found) != 1:
        raise CompileError(f"a program has one host function, but this module has {len(found)}")
    return found[0]


def argument_attribute(argument: ir.BlockArgument, name: str) -> ir.Attribute | None:
    function = argument.owner.owner
    if "arg_attrs" not in function.attributes:
        return None
    attributes = function.attributes["arg_attrs"][argument.arg_number]
    return attributes[name] if name in attributes else None  # noqa: SIM401 (DictAttr has no `get`)


def argument_names(function: ir.OpView) -> list[str]:
    names = (argument_attribute(each, "tile.name") for each in function.regions[0].blocks[0].arguments)
    return [f"arg{number}" if name is None else name.value for number, name in enumerate(names)]


def tensor_layout(tensor: ir.OpView) -> tuple[list[ir.Value], list[ir.Value]]:
    """The sizes and the strides of a `tile.tensor`."""
    operands = list(tensor.operands)[1:]
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]
