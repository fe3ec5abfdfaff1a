from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from . import ir

class EmitError(RuntimeError):
    """MLIR or LLVM could not turn a module into assembly."""

def emit(
    module_op: ir.Operation | ir.OpView, triple: str, cpu: str, features: str, link: Sequence[str | Path]
) -> tuple[str, str, list[str]]:
    """Compiles a module in the LLVM dialect at O3. Returns its optimised LLVM IR, its assembly, and a remark
    for each way in which its size changed how it was optimised.

    `link` lists bitcode files from which to take the functions that the module calls. Floating-point
    operations are fused only where they carry the `contract` flag. The module is left as it is, and other
    Python threads run while LLVM works.

    Raises:
        EmitError: also for errors on which LLVM would end the process.
    """

def assemble_and_link(assembly: str, triple: str, cpu: str, features: str) -> bytes:
    """Turns AMDGPU assembly into the code object that HIP loads. Other Python threads run meanwhile.

    Raises:
        EmitError: with the assembler's or the linker's message.
    """

def memory_effects(
    op: ir.Operation | ir.OpView,
) -> list[tuple[Literal["read", "write", "allocate", "free"], ir.Value | None]] | None:
    """Returns the effects of `op` itself, without those of the ops in its regions; None if they are unknown.

    Each effect comes with the value that it applies to, or with None if it is not tied to one.
    """

def is_effect_free(op: ir.Operation | ir.OpView) -> bool:
    """Whether `op`, its regions included, is known to have no effect on memory."""

def is_pure(op: ir.Operation | ir.OpView) -> bool:
    """Whether `op` is free of effects and also safe to run where the program would not have run it."""

def previous(op: ir.Operation | ir.OpView) -> ir.OpView | None:
    """The op before `op` in its block."""

def statements_using(block: ir.Block, buffers: Sequence[ir.Value], views: Sequence[str]) -> list[ir.OpView]:
    """See `tilec.analysis.views.statements_using`. It looks through the ops that `views` names."""

def users(value: ir.Value, names: Sequence[str], views: Sequence[str]) -> list[ir.OpView]:
    """See `tilec.ir.walk.users`. In place of an op that `views` names, it lists the users of its result."""

def walk(root: ir.Operation | ir.OpView, names: Sequence[str]) -> list[ir.OpView]:
    """See `tilec.ir.walk.walk`. It makes no Python object for an op that it leaves out."""

def clone(
    op: ir.Operation | ir.OpView, mapping: dict[ir.Value, ir.Value], ip: ir.InsertionPoint
) -> ir.Operation:
    """Inserts at `ip` a copy of `op` that uses `mapping[value]` wherever `op` or its regions use `value`.

    Adds the results of `op` to `mapping`, so that cloning a block op by op keeps the ops connected.
    """
