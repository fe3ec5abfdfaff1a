"""Chooses and compiles the variants that a kernel needs where no more can be compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec.compiler import Assumptions
from tilec.errors import ArgumentError, CompileError
from tilec.ir.host import Formula, Signature
from tilec.runtime.arguments import overlap
from tilec.runtime.arguments.binding import best_case, multiples
from tilec.runtime.compile.variant import Variant
from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.log import logger
from tilec.runtime.target import determine_target


class Bundle(NamedTuple):
    signature: Signature
    #: As `tilec.compile` takes it.
    out_idx: Sequence[int]
    #: Each target's variants. A call runs the first whose assumptions hold.
    variants: Mapping[str, Sequence[Variant]]


def collect(kernel: BaseKernel, targets: Any) -> Bundle:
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
    signature: Signature, used: Iterable[Assumptions], compile: Callable[[Assumptions], Variant]
) -> list[Variant]:
    """Variants for aligned arguments, for any number of aligned rows, for anything, and for each of `used`.

    The first and the third come also for arguments that overlap. Those that assume the most come first.
    """
    parameters = signature.parameters
    row_extents = (extent for p in parameters for extent in (*p.strides, *p.shape[-1:]))
    in_rows = {number for extent in row_extents if isinstance(extent, Formula) for number in extent.reads}
    best, any_overlap = best_case(parameters), overlap.overlap_sets(overlap.conflicts(parameters))
    ragged = multiples(parameters, [0 if p.is_address or p.number in in_rows else 1 for p in parameters])
    apart = Assumptions(ragged), Assumptions()
    in_place = Assumptions(best.multiples, any_overlap), Assumptions({}, any_overlap)

    variants = [compile(best)]
    for assumptions in sorted({*apart, *in_place, *used} - {best}, key=_generality):
        try:
            variants.append(compile(assumptions))
        except CompileError as error:
            logger.warning("tilec: %s is saved without code for %s: %s", signature.name, assumptions, error)
    return variants


def _generality(assumptions: Assumptions) -> tuple[Any, ...]:
    known_bits = sum(multiple.bit_length() - 1 for multiple in assumptions.multiples.values())
    overlaps = assumptions.overlaps
    return bool(overlaps), -known_bits, sum(map(len, overlaps)), repr(assumptions)
