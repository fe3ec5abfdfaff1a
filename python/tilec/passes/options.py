"""The author's choices that passes obey."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilec._mlir import ir

OPTIONS = "tile.options"


@dataclass(frozen=True)
class Options:
    """They travel in the module's `tile.options` attribute."""

    #: Use approximate math functions and division.
    fast_math: bool = False
    warp_specialization: bool = True
    bulk_copies: bool = True
    async_loads: bool = True
    persistence: bool = True
    dynamic_scheduling: bool = True
    #: Let blocks share a tile's sum, which changes its order.
    stream_k: bool = True
    ping_pong: bool = True
    loop_rotation: bool = True
    #: Move gemms, and cut them up, so that they overlap more of the other work.
    gemm_scheduling: bool = True
    operand_swapping: bool = True
    mask_skipping: bool = True
    deferred_sums: bool = True
    added_threads: bool = True
    added_stages: bool = True
    batched_loads: bool = True
    tensor_memory: bool = True
    #: Issue gemms into tensor memory from an MMA warp.
    issuer: bool = True
    multicast: bool = True
    #: Without it the tensor cores truncate f32 operands.
    tf32_rounding: bool = True
    #: Without them the author places the barriers for accesses outside tile operations.
    barriers: bool = True
    #: Without them the author keeps every global access in range.
    bounds_checks: bool = True
    #: Print where each shared buffer is placed.
    shared_plan: bool = False
    #: For a program that calls C++: the compiler's options, and the path and text of each of the author's
    #: headers. These two have attributes of their own.
    compile_flags: tuple[str, ...] = ()
    headers: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, module: ir.OpView) -> Options:
        if OPTIONS not in module.attributes:
            return cls()
        stated = module.attributes[OPTIONS]
        return cls(
            **{
                field.name: stated[field.name].value
                for field in dataclasses.fields(cls)
                if field.name in stated
            }
        )

    @property
    def changed(self) -> dict[str, bool]:
        """The switches that are not at their defaults."""
        switches = {name: value for name, value in vars(self).items() if isinstance(value, bool)}
        return {name: value for name, value in switches.items() if value != getattr(Options, name)}
