"""What a whole program does with the tensors that it is passed."""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec.ir.host.reading.function import host_function
from tilec.ir.walk import body


def only_written_parameters(module: ir.Module) -> set[int]:
    """The positions of the arguments whose memory the program writes and is sure never to read."""
    arguments = body(host_function(module)).arguments
    return {number for number, argument in enumerate(arguments) if _effects(argument) == {"write"}}


def _effects(value: ir.Value) -> set[str]:
    """Those on the memory that `value` points to or views. Wherever its address goes, it may be read."""
    found = set()
    for user in (use.owner for use in value.uses):
        if native.is_effect_free(user):
            is_view = len(user.results) == 1 and isinstance(user.results[0].type, ir.MemRefType)
            found |= _effects(user.results[0]) if is_view else {"read"}
        else:
            effects = native.memory_effects(user) or ()
            found |= {kind for kind, operand in effects if operand is not None and operand == value} or {
                "read"
            }
    return found
