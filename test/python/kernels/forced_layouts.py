"""Forces layouts onto a traced program."""

import dataclasses
import math

from tilec.ir.context import parse, to_text
from tilec.ir.layouts import set_distributed_layout
from tilec.ir.walk import walk
from tilec.layout.distributed import Axis, Distributed
from tilec.layout.placement import prime_factors


def random_layout(shape, threads, rng):
    """Gives each factor of the threads a random dimension, or none, and mixes register digits among them."""
    factors = [*prime_factors(threads)]
    rng.shuffle(factors)
    thread_dims = [rng.choice([None, *range(len(shape)), *range(len(shape))]) for _ in factors]
    thread_axes, register_axes = [Axis(radix) for radix in factors], []
    for dim, extent in enumerate(shape):
        own = [(factors[number], number) for number, each in enumerate(thread_dims) if each == dim]
        rest = -(-extent // math.prod(radix for radix, _ in own))
        digits = own + [(radix, None) for radix in prime_factors(rest)]
        rng.shuffle(digits)
        step = 1
        for radix, number in digits:
            if number is None:
                register_axes.append(Axis(radix, dim, step))
            else:
                thread_axes[number] = Axis(radix, dim, step)
            step *= radix
    rng.shuffle(register_axes)
    return Distributed.from_axes(len(shape), thread_axes, register_axes)


def with_layouts(program, **layouts):
    """Gives the fragments of those names those layouts."""
    module = parse(program.text)
    with module.context:
        for op in walk(module.operation, "tile.alloc"):
            if op.label.value in layouts:
                set_distributed_layout(op, layouts[op.label.value])
    return dataclasses.replace(program, text=to_text(module))
