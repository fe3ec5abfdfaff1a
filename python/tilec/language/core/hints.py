"""Annotations of a kernel, such as `T.use_swizzle`, and the TileLang hints that tilec accepts and ignores."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tilec.frontend.expressions import checks, conversions, lifting, messages
from tilec.frontend.expressions.values import Constant
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer, describe_tensor
from tilec.frontend.tracing.tracer import current
from tilec.ir import scalars
from tilec.ir.buffers import GLOBAL
from tilec.ir.walk import set_integer_attribute

__all__ = [
    "annotate_compile_flags",
    "annotate_consumer_reg_alloc",
    "annotate_min_blocks_per_sm",
    "annotate_pass_configs",
    "annotate_producer_reg_dealloc",
    "annotate_restrict_buffers",
    "annotate_safe_value",
    "assume",
    "block_attr",
    "disable_warp_group_reg_alloc",
    "evaluate",
    "func_attr",
    "no_set_max_nreg",
    "reads",
    "sblock_attr",
    "use_swizzle",
    "writes",
]  # fmt: skip


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Starts the blocks in bands `panel_size` wide, so that they read what is still in the cache."""
    kernel = current().require_kernel("T.use_swizzle")
    if order not in ("row", "column", "col"):
        raise error(f'`order` must be "row" or "column", but is {order!r}')
    if not enable:
        return
    width = checks.static_integer(panel_size, "`panel_size`")
    if width < 1:
        raise error(f"`panel_size` must be positive, but is {width}")
    for name in ("row_panel", "column_panel"):
        if name in kernel.op.attributes:
            del kernel.op.attributes[name]
    name = "row_panel" if order == "row" else "column_panel"
    set_integer_attribute(kernel.op, name, width)


def annotate_safe_value(safe_value_map: Mapping[Buffer, Any]) -> None:
    """Sets what reads outside each tensor give, for the whole of this kernel."""
    tracer = current()
    kernel = tracer.require_kernel("T.annotate_safe_value")
    for operand, value in safe_value_map.items():
        if not isinstance(operand, Buffer) or operand.space != GLOBAL:
            raise error(
                "only reads of global tensors are checked, so only they have a safe value, "
                f"but got {operand!r}"
            )
        if not (isinstance(value, Constant) or lifting.is_number(value)):
            raise error(
                f"the safe value of `{operand.name}` must be a constant, but is {messages.describe(value)}"
            )
        if operand.home is not tracer.program or operand.value.owner.name == "tile.remap":
            raise unsupported(
                f"`{operand.name}` can have a safe value only if it is a parameter, before any layout"
            )
        number = value.value if isinstance(value, Constant) else value
        padding = scalars.scalar_attribute(number, tracer.scalar_type(operand.dtype))
        kernel.replace(
            operand, tracer.on_host(functools.partial(describe_tensor, operand, operand.base, padding))
        )


def assume(condition: Any) -> None:
    """Promises that `condition` holds here. The host checks it if it can, and else the simulator does."""
    tracer, test = current(), conversions.truth(condition)
    # One that tracing finds false may stand where no thread goes.
    if not isinstance(test, bool) and not tracer.signature.is_probing:
        message = "the condition of T.assume is false"
        tracer.effect("tile.assume", [tracer.value(test)], [], {"message": message})


def annotate_min_blocks_per_sm(n: int) -> None:
    """Asks that threads have few enough registers for `n` blocks to share a multiprocessor."""
    if (count := checks.static_integer(n, "the number of blocks")) < 1:
        raise error(f"the number of blocks must be positive, but is {count}")
    if (kernel := current().kernel) is not None:
        set_integer_attribute(kernel.op, "min_blocks", count)


def annotate_pass_configs(configs: Mapping[Any, Any]) -> None:
    """Default `pass_configs` for this program."""
    current().signature.pass_configs.update(
        {getattr(key, "value", key): value for key, value in configs.items()}
    )


def annotate_compile_flags(flags: Sequence[str] | str) -> None:
    annotate_pass_configs({"tl.device_compile_flags": flags if isinstance(flags, str) else " ".join(flags)})


def _unneeded(*arguments: Any, **keywords: Any) -> None:
    """Advice that cannot change a result, and that this compiler does without."""


func_attr = annotate_restrict_buffers = _unneeded
block_attr = sblock_attr = reads = writes = _unneeded
disable_warp_group_reg_alloc = no_set_max_nreg = _unneeded
annotate_producer_reg_dealloc = annotate_consumer_reg_alloc = _unneeded
# The call in `T.evaluate(call)` has already been traced by then.
evaluate = _unneeded
