"""Statements that are spelt as `with` blocks, in kernels and in the plain functions that they call."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T


def test_if_with_both_arms_around_tile_operations(hopper):
    @T.prim_func
    def main(X: T.Tensor((100,)), Out: T.Tensor((2, 64))):
        with T.Kernel(2, threads=64) as block:
            tile = T.alloc_fragment((64,), "float32")
            with T.If(block < 1):
                with T.Then():
                    T.copy(X[block * 64], tile)
                with T.Else():
                    for i in T.Parallel(64):
                        tile[i] = -9
                        with T.If(block * 64 + i < 100), T.Then():
                            tile[i] = 2 * X[block * 64 + i]
            with T.If(False), T.Then():
                T.clear(tile)
            T.copy(tile, Out[block, :])

    x, out = integers(100), torch.zeros(2, 64)
    hopper(main, x, out)
    assert_equal(out.flatten(), torch.cat([x[:64], 2 * x[64:], torch.full((28,), -9.0)]))


def collatz_steps(state):
    """A plain function, whose `if` and `while` would not be traced."""
    with T.While(state[0] != 1):
        with T.If(state[0] % 2 == 0):
            with T.Then():
                state[0] //= 2
            with T.Else():
                state[0] = 3 * state[0] + 1
        state[1] += 1
    with T.serial(5) as k:
        with T.If(k == 3), T.Then():
            T.loop_break()
        T.buffer_store(state, T.BufferLoad(state, [1]) + 1000, [1])


def test_loops_in_a_plain_function(hopper):
    @T.prim_func
    def main(Out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            state, t = T.alloc_local((2,), "int32"), T.get_thread_binding()
            state[0], state[1] = t + 1, 0
            collatz_steps(state)
            Out[t] = state[1]

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    out = torch.zeros(32, dtype=torch.int32)
    hopper(main, out)
    assert out.tolist() == [3000 + steps(n) for n in range(1, 33)]


def test_while_loads_its_condition_again_but_not_a_name_in_it(hopper):
    @T.prim_func
    def main(Out: T.Tensor((3, 32), "int32")):
        with T.Kernel(1, threads=32):
            t, count, limit = T.get_thread_binding(), T.alloc_var("int32"), T.alloc_var("int32")
            limit = t
            first = limit
            with T.LetStmt(limit + 1) as bound, T.While(count < first):
                count += 1
                limit -= 1
                Out[2, t] = bound
            Out[0, t] = count
            while True:
                count += 7
                if count > 40:
                    break
            Out[1, t] = count

    out = torch.ones(3, 32, dtype=torch.int32)
    hopper(main, out)
    assert out.tolist() == [[*range(32)], [41 + (t + 1) % 7 for t in range(32)], [*range(1, 33)]]


def stray(X):
    with T.If(X[0] > 0):
        with T.Then():
            X[1] = 1
        X[2] = 2


def only_else(X):
    with T.If(X[0] > 0), T.Else():
        X[1] = 1


def nested_arm(X):
    with T.If(X[0] > 0), T.Then(), T.Else():
        X[1] = 1


def endless(X):
    with T.While(True):
        X[1] = 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (stray, "must be inside its"),
        (only_else, "one T.Then"),
        (nested_arm, "directly"),
        (endless, "never end"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tilec.CompileError, match=message) as caught:

        @T.prim_func
        def main(X: T.Tensor((4,))):
            with T.Kernel(1):
                mistake(X)

    assert caught.value.file == __file__


@T.meta_class
class Diagonals(T.BaseTileScheduler):
    def __init__(self, size):
        super().__init__()
        self.size, self._total_tiles = size, size * size

    def update_current_idx(self, position):
        self._m_idx[0] = position % self.size
        self._n_idx[0] = self.m_idx + position // self.size
        if self.n_idx >= self.size:
            self._n_idx[0] -= self.size


def test_a_scheduler_of_the_authors_and_a_pipelined_persistent_loop(hopper):
    @T.prim_func
    def main(Order: T.Tensor((4, 4), "int32"), X: T.Tensor((5, 64)), Out: T.Tensor((5, 64))):
        with T.Kernel(3, threads=32) as block:
            tiles, row = Diagonals(4), T.alloc_shared((64,), "float32")
            tiles.init(block)
            while tiles.valid():
                Order[tiles.m_idx, tiles.n_idx] = 100 * tiles.current_iter + tiles.linear_idx
                tiles.next_tile(3)
            for i in T.Persistent([5], 3, block, num_stages=2):
                T.copy(X[i, :], row)
                for j in T.Parallel(64):
                    Out[i, j] = row[63 - j]

    order, x, out = torch.zeros(4, 4, dtype=torch.int32), integers(5, 64), torch.zeros(5, 64)
    hopper(main, order, x, out)
    position = torch.arange(16)
    assert_equal(order[position % 4, (position + position // 4) % 4], position // 3 * 100 + position)
    assert_equal(out, x.flip(1))


def test_an_arm_may_reuse_a_name_that_the_other_arm_reads(hopper):
    def program(uses_its_own):
        @T.prim_func
        def main(X: T.Tensor((4,)), Out: T.Tensor((4,))):
            with T.Kernel(1, threads=32):
                base = X[0]
                for k in T.serial(4):
                    if k % 2 == 0:
                        Out[k] = base
                    else:
                        base = X[k]
                        Out[k] = -base if uses_its_own else 0

        return main

    out = torch.zeros(4)
    hopper(program(True), torch.tensor([1.0, 2, 3, 4]), out)
    assert out.tolist() == [1, -2, 1, -4]
    with pytest.raises(tilec.CompileError, match="cannot carry a value"):
        program(False)


def test_a_scalar_may_reuse_the_name_of_a_buffer(hopper):
    @T.prim_func
    def main(scale: T.Tensor((4,)), Out: T.Tensor((4,))):
        with T.Kernel(1, threads=32):
            for k in T.serial(4):
                scale = 2 * scale[k]
                Out[k] = scale

    out = torch.zeros(4)
    hopper(main, torch.tensor([1.0, 2, 3, 4]), out)
    assert out.tolist() == [2, 4, 6, 8]
