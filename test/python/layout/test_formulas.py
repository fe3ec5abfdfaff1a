"""A layout's function means the same as a table, as indices, and as an attribute that is read back."""

import random

import numpy as np

from tilec._mlir import ir
from tilec.ir import build
from tilec.ir.buffers import SHARED
from tilec.ir.layouts import mapped_attribute, shared_layout
from tilec.language.tile import formulas
from tilec.layout.shared import Mapped

SHAPE = (12, 16)


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["i", "j", str(rng.randrange(10))])
    operator, left = (
        rng.choice(["+", "+", "-", "^", "&", "|", "*", "//", "%", "<<", ">>"]),
        expression(rng, depth - 1),
    )
    if operator in ("<<", ">>"):
        return f"({left} {operator} {rng.randint(1, 4)})"
    needs_constant = operator in ("*", "//", "%") or rng.random() < 0.2
    right = rng.choice([2, 3, 4, 7, 8, 12]) if needs_constant else expression(rng, depth - 1)
    return f"({left} {operator} {right})"


def test_random_functions_against_enumeration():
    rng, symbolic = random.Random(0), 0
    with ir.Context(), ir.Location.unknown(), ir.InsertionPoint((module := ir.Module.create()).body):
        for _ in range(300):
            text = expression(rng, rng.randint(1, 4))
            function = eval(f"lambda i, j: [{text}]")
            expected = np.array([function(*at)[0] for at in np.ndindex(SHAPE)])
            formula = formulas.read(function, SHAPE)
            assert (formula.table[0] == expected).all(), text
            if formula.indices:
                buffer = build.alloc("s", SHAPE, ir.F32Type.get(), SHARED)
                buffer.owner.attributes["layout"] = mapped_attribute(Mapped(formula.indices[0], 1), 2)
                assert np.all(shared_layout(buffer).offset(np.indices(SHAPE).reshape(2, -1)) == expected), (
                    text
                )
                symbolic += 1
        assert module.operation.verify() and symbolic > 200
