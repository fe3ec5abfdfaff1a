"""Leaves of each call of C++ only its `meaning`, since that C++ is CUDA's. A call with none is refused."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.context import source_line
from tilec.ir.scalars import constant
from tilec.ir.walk import is_produced_by, walk
from tilec.passes.settings import Settings


def drop_calls(kernel: ir.OpView, settings: Settings) -> None:
    for call in walk(kernel, "tile.call_extern"):
        if call.parent.name != "scf.if" or not is_produced_by(call.parent.operands[0], "tile.has_isa"):
            raise UnsupportedError(
                f"`{call.callee.value}` is not built in, and tilec compiles C++ only for NVIDIA's GPUs; "
                f"give this call a `meaning` to use on {settings.target.name}",
                source_line(call.location),
            )
        with build.before(call):
            for result in call.results:
                result.replace_all_uses_with(constant(0, result.type))
        call.erase()
