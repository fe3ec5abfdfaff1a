"""Chooses and compiles the variants that a kernel needs where no more can be compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilec.errors import ArgumentError, CompileError
from tilec.ir.host import Formula, Signature
from tilec.runtime.binding import multiples
from tilec.runtime.log import logger
from tilec.runtime.target import determine_target
from tilec.runtime.variant import Variant

if TYPE_CHECKING:
    from tilec.runtime.kernel import JITKernel


class Bundle(NamedTuple):
    signature: Signature
    #: As `tilec.compile` takes it.
    out_idx: Sequence[int]
    #: Each target's variants. A call runs the first whose multiples hold.
    variants: Mapping[str, Sequence[Variant]]


def collect(kernel: JITKernel, targets: Any) -> Bundle:
    """`targets` is a target as `tilec.compile` takes it, a list of them, or None for the kernel's own."""
    if targets is None:
        names = list(getattr(kernel, "targets", [kernel.variant.target]))
    else:
        is_one = isinstance(targets, (str, Mapping)) or not isinstance(targets, Iterable)
        names = [determine_target(target) for target in ([targets] if is_one else targets)]
    if not names:
        raise ArgumentError("a kernel must be saved for at least one target")
    out_idx = [] if kernel.signature.outputs else kernel.out_idx
    return Bundle(kernel.signature, out_idx, {name: kernel.variants_to_save(name) for name in names})


def compile_variants(
    signature: Signature, used: Iterable[dict[str, int]], compile: Callable[[dict[str, int]], Variant]
) -> list[Variant]:
    """Variants for aligned arguments, for any number of aligned rows, for anything, and for each of `used`.

    Those that assume the most come first.
    """
    parameters = signature.parameters
    row_extents = (extent for p in parameters for extent in (*p.strides, *p.shape[-1:]))
    in_rows = {number for extent in row_extents if isinstance(extent, Formula) for number in extent.reads}
    aligned = multiples(parameters, [0] * len(parameters))
    ragged = multiples(parameters, [0 if p.is_address or p.number in in_rows else 1 for p in parameters])
    others = {tuple(each.items()) for each in (ragged, {}, *used) if each != aligned}

    variants = [compile(aligned)]
    for assumed in sorted(others, key=lambda items: (-sum(m.bit_length() - 1 for _, m in items), items)):
        try:
            variants.append(compile(dict(assumed)))
        except CompileError as error:
            message = "tilec: %s is saved without code that assumes only the multiples %s: %s"
            logger.warning(message, signature.name, dict(assumed), error)
    return variants
