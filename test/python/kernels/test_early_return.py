"""A `return` that a whole block takes keeps the kernel's schedule."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T

F16, F32, I32 = "float16", "float32", "int32"
BLOCKS, STEPS, ROUNDS = 3, 4, 3


def product(spelling):
    @T.macro
    def multiply(A, C, block, round):
        a, c = T.alloc_shared((64, 64), F16), T.alloc_fragment((64, 64), F32)
        T.clear(c)
        for k in T.Pipelined(STEPS, num_stages=2):
            T.copy(A[block, round, 0, k * 64], a)
            T.gemm(a, a, c, transpose_B=True)
        T.copy(c, C[block, round, 0, 0])

    @T.prim_func
    def program(
        Rounds: T.Tensor((BLOCKS,), I32),
        A: T.Tensor((BLOCKS, ROUNDS, 64, STEPS * 64), F16),
        C: T.Tensor((BLOCKS, ROUNDS, 64, 64), F32),
    ):
        with T.Kernel(BLOCKS, threads=128) as block:
            if spelling == "branch":
                if Rounds[block] > 0:
                    multiply(A, C, block, 0)
            elif spelling == "guard":
                if Rounds[block] <= 0:
                    return
                multiply(A, C, block, 0)
            elif spelling == "nested":
                if block < 2:
                    rounds = Rounds[block]
                    if rounds == 0:
                        return
                multiply(A, C, block, 0)
            elif spelling == "for":
                for round in T.serial(ROUNDS):
                    if round == Rounds[block]:
                        return
                    multiply(A, C, block, round)
            else:
                round = T.alloc_var(I32, init=0)
                while True:
                    if round == Rounds[block]:
                        return
                    multiply(A, C, block, round)
                    round += 1

    return program


@pytest.mark.parametrize("spelling", ["guard", "nested", "for", "while"])
def test_blocks_that_return_write_nothing_more_and_the_others_keep_tma(hopper, spelling):
    rounds, a = torch.tensor([2, 0, 1], dtype=torch.int32), integers(BLOCKS, ROUNDS, 64, STEPS * 64).half()
    c = torch.full((BLOCKS, ROUNDS, 64, 64), -1.0)
    kernel = hopper(product(spelling), rounds, a, c)
    done = torch.arange(ROUNDS) < (rounds if spelling in ("for", "while") else rounds.clamp(max=1))[:, None]
    assert_equal(c, torch.where(done[:, :, None, None], a.float() @ a.float().mT, -1.0))
    assert "cp.async.bulk.tensor.4d.shared" in kernel.asm["ptx"]


def test_a_guard_clause_gives_as_much_code_as_a_branch():
    guard, branch = (
        tilec.compile(product(each), target="sm_100a").asm["ptx"] for each in ("guard", "branch")
    )
    assert "tcgen05.mma" in guard and guard.count(";") == branch.count(";")
