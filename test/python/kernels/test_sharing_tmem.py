"""On sm_100a, tiles that are never live together share tensor memory if it would run out."""

import random

import pytest
import torch
from harness import count, integers, remarks

import tilec.language as T

#: Two accumulators of this shape fill tensor memory.
ROWS, COLUMNS, DEPTH = 128, 256, 16


def check(blackwell, body, outputs):
    @T.prim_func
    def program(A: T.Tensor((ROWS, 64), "float16"), C: T.Tensor((outputs, ROWS, COLUMNS))):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((ROWS, DEPTH), "float16"), T.alloc_shared((COLUMNS, DEPTH), "float16")
            body(A, a, b, C)

    a = integers(ROWS, 64, dtype=torch.float16)
    return blackwell.like_serial_reading(program, a, torch.zeros(outputs, ROWS, COLUMNS))


def accumulator():
    return T.alloc_fragment((ROWS, COLUMNS), "float32")


@T.macro
def multiply(A, a, b, c, step, clear=False):
    T.copy(A[0, step * DEPTH], a)
    T.copy(A[0, 48 - step * DEPTH], b)
    T.gemm(a, b, c, transpose_B=True, clear_accum=clear)


@T.macro
def in_phases(A, a, b, C):
    for phase in (0, 1, 2):
        c = accumulator()
        T.clear(c)
        for step in T.Pipelined(phase + 1, num_stages=2):
            multiply(A, a, b, c, step)
        T.copy(c, C[phase, :, :])


@T.macro
def within_each_step(A, a, b, C):
    total, first, second = accumulator(), accumulator(), accumulator()
    T.clear(total)
    for step in T.serial(2):
        multiply(A, a, b, first, step, clear=True)
        T.copy(first, C[step, :, :])
        multiply(A, a, b, total, step + 1)
        T.fill(second, 1)
        multiply(A, a, b, second, step + 2)
        T.copy(second, C[2 + step, :, :])
    T.copy(total, C[4, :, :])


@T.macro
def all_at_once(A, a, b, C):
    tiles = [accumulator() for _ in range(3)]
    for number, c in enumerate(tiles):
        multiply(A, a, b, c, number, clear=True)
    for number, c in enumerate(tiles):
        T.copy(c, C[number, :, :])


@T.macro
def kept_between_steps(A, a, b, C):
    tiles = [accumulator() for _ in range(3)]
    for step in T.serial(2):
        for number, c in enumerate(tiles):
            multiply(A, a, b, c, number + step, clear=step == 0)
            T.copy(c, C[number, :, :])


@T.macro
def in_two_groups(A, a, b, C):
    T.copy(A[0, 0], a)
    T.copy(A[0, 16], b)
    for number in (0, 1, 2):
        with T.ws(number % 2):
            c = accumulator()
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[number, :, :])


@pytest.mark.parametrize(
    ("body", "shares"),
    [(in_phases, True), (within_each_step, True), (all_at_once, False), (kept_between_steps, False),
     (in_two_groups, False)],
    ids=lambda each: getattr(each, "__name__", None),
)  # fmt: skip
def test_three_accumulators_where_two_fit(blackwell, body, shares):
    kernel = check(blackwell, body, 5)
    assert count(kernel, "tcgen05.mma") and bool(count(kernel, "mma.sync")) != shares
    assert ("would need 768 of its 512 columns" in remarks(kernel)) != shares


@T.macro
def random_block(statements, A, C, a, left, tiles):
    for kind, number, inner in statements:
        c = tiles[number]
        if kind == "loop":
            for _ in T.Pipelined(2, num_stages=number % 3):
                random_block(inner, A, C, a, left, tiles)
        elif kind == "branch":
            if A[0, number] > 0:
                random_block(inner, A, C, a, left, tiles)
        elif kind == "fill":
            T.fill(c, number % 2)
        elif kind == "store":
            T.atomic_add(C[number, :, :], c)
        else:
            T.copy(A[0, number], a)
            if number % 3 == 0:
                T.copy(a, left)
            T.gemm(a if number % 3 else left, a, c, transpose_B=True, clear_accum=kind == "restart")


def random_statements(rng, fresh, live, depth=0):
    """Each tile is set before it is used. Most are soon done with, and some are used again later."""
    statements, live = [], list(live)
    for _ in range(rng.randint(3, 5)):
        choice = rng.random()
        if choice < 0.25 and depth < 2:
            inner = random_statements(rng, fresh, live, depth + 1)
            statements.append((rng.choice(["loop", "loop", "branch"]), rng.randrange(3), inner))
        elif choice < 0.4 and live:
            number = rng.choice(live)
            statements += [("add", number, None), ("store", number, None)]
        elif fresh:
            live.append(number := fresh.pop())
            statements += [(kind, number, None) for kind in rng.choice([["restart"], ["fill", "add"]])]
            statements.append(("store", number, None))
    return statements


@pytest.mark.parametrize("seed", range(4))
def test_random_lifetimes(blackwell, seed):
    rng, fresh, statements = random.Random(seed), [*range(8)], []
    while fresh:
        statements += random_statements(rng, fresh, [])

    @T.prim_func
    def program(A: T.Tensor((ROWS, 32), "float16"), C: T.Tensor((8, ROWS, ROWS))):
        with T.Kernel(1, threads=128):
            a, left = T.alloc_shared((ROWS, DEPTH), "float16"), T.alloc_fragment((ROWS, DEPTH), "float16")
            tiles = [T.alloc_fragment((ROWS, ROWS), "float32") for _ in range(8)]
            random_block(statements, A, C, a, left, tiles)

    kernel = blackwell.like_serial_reading(
        program, integers(ROWS, 32, dtype=torch.float16), torch.zeros(8, ROWS, ROWS)
    )
    assert not count(kernel, "mma.sync"), "only four of the eight tiles fit at once"
