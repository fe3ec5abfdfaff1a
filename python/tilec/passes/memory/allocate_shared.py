"""Gives each shared buffer and each channel its offset."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.shared_memory import Placement, place, shared_buffers, size_bytes
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute, set_integer_attribute
from tilec.layout.shared import round_up
from tilec.passes.memory.shared_plan import describe_plan
from tilec.passes.settings import Settings
from tilec.passes.target import Target

_LISTED_BUFFERS = 12


def allocate_shared(kernel: ir.OpView, settings: Settings) -> None:
    """Buffers that share bytes make new hazards, so barriers are inserted after this."""
    placement, target = choose_placement(kernel, settings.target), settings.target
    reserved = target.reserved_shared_bytes(kernel)
    total_bytes = round_up(placement.total_bytes, 8) + reserved if reserved else placement.total_bytes
    if settings.options.shared_plan:
        print(describe_plan(kernel, placement, target.shared_bytes))
    if total_bytes > target.shared_bytes:
        largest = sorted(shared_buffers(kernel), key=size_bytes, reverse=True)
        buffers = ", ".join(map(_describe, largest[:_LISTED_BUFFERS]))
        if unlisted := largest[_LISTED_BUFFERS:]:
            buffers += f" and {len(unlisted)} more"
        raise CompileError(
            f"the kernel needs {total_bytes} bytes of shared memory, but {target.shared_bytes} are "
            f"available on {target.name}; use smaller tiles or fewer stages ({buffers})",
            source_line(kernel.location),
        )
    for value, offset in placement.offsets.items():
        set_integer_attribute(value.owner, "offset", offset)
    set_integer_attribute(kernel, "shared_bytes", max(total_bytes, target.least_shared_bytes(kernel)))
    if "tmem_columns" in kernel.attributes:
        set_integer_attribute(kernel, "tmem_offset", placement.tmem_offset)


def choose_placement(kernel: ir.OpView, target: Target) -> Placement:
    placement = place(kernel)
    fits = placement.total_bytes + target.reserved_shared_bytes(kernel) <= target.shared_bytes
    return placement if fits else place(kernel, is_tight=True)


def _describe(buffer: ir.Value) -> str:
    stages = integer_attribute(buffer.owner, "stages", 1)
    return f"`{label_of(buffer)}`: {f'{stages} x ' if stages > 1 else ''}{size_bytes(buffer) // stages}"
