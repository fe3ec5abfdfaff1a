"""Seeded random programs compute what Python does when it runs the same source."""

import random
import runpy

import pytest
from tracing import in_kernel

import tilec.language as T

# A read outside `table` is an error in the interpreter, so a load that loses its guard is seen.
PREAMBLE = """
def body(Out, table, bump, if_then_else):
    for k in range(4):
        table[k], Out[k] = 2 - k, k * 3 - 4
"""


class Generator:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def expression(self, names, depth=3):
        if depth == 0:
            return self.random.choice([*names, "-3", "0", "2", "Out[0]", "Out[1]", "table[2]"])
        a, b, c = (self.expression(names, self.random.randrange(depth)) for _ in range(3))
        index = self.random.choice([*names, "Out[2]"])
        forms = [
            f"{a} + {b}",
            f"{a} - {b} % 5",
            f"{a} // 3 * 2",
            f"Out[{a} % 8]",
            f"{a} if {b} > {c} else {c}",
            f"{a} and {b}",
            f"{a} or {b}",
            f"(not {a}) + ({a} < {b} <= {c})",
            f"table[{index}] if 0 <= {index} < 4 else {a}",
            f"{index} < 0 or {index} > 3 or table[{index}] + {a}",
            f"if_then_else({a} > 0, {index} + Out[3], Out[3] - {index})",
            f"bump(Out, {a}) + {b}",
        ]
        return f"(0 + ({self.random.choice(forms)}))"

    def block(self, names, depth, is_in_loop):
        lines, names = [], list(names)
        for _ in range(self.random.randint(2, 4)):
            self.count += 1
            name, value = f"x{self.count}", self.expression(names)
            match self.random.randrange(7 if depth else 3):
                case 0:
                    lines.append(f"{name} = {value}")
                    names.append(name)
                case 1 | 2:
                    lines.append(f"Out[{self.random.randrange(8)}] = ({value} + Out[7]) % 11 - 3")
                case 3 | 4:
                    lines += [f"if {value} > 0:", *self.block(names, depth - 1, is_in_loop)]
                    lines += ["else:", *self.block(names, depth - 1, is_in_loop)]
                case 5 if is_in_loop:
                    lines += [f"if {value} > 1:", "    " + self.random.choice(["break", "continue"])]
                case _:
                    lines += [
                        f"for {name} in range(-1, {value} % 5):",
                        *self.block([*names, name], depth - 1, True),
                    ]
        return [f"    {line}" for line in lines]


def bump_in_python(Out, amount):
    Out[1] += amount % 3
    return Out[1] - amount % 3


def bump_in_kernel(Out, amount):
    return T.atomic_add(Out[1], amount % 3, return_prev=True)


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_python(seed, tmp_path):
    source = tmp_path / "program.py"
    lines = Generator(seed).block([], 3, False)
    source.write_text(PREAMBLE + "\n".join(lines))
    body = runpy.run_path(source)["body"]
    expected = [0] * 8
    body(expected, [0] * 4, bump_in_python, lambda condition, a, b: a if condition else b)

    def traced(Out):
        T.macro(body)(Out, T.alloc_shared(4, "int32"), bump_in_kernel, T.if_then_else)

    assert in_kernel(traced) == expected
