"""`T.tvm_thread_allreduce`."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec.language as T


@pytest.mark.parametrize(
    ("threads", "axes", "barriers"),
    [((4, 8), [1], 0), ((8, 32), [1], 1), ((48, 2), [0], 1), ((3, 5), [1], 0),
     ((8, 3), [0], 0), ((16, 4), [0, 1], 1)],
)  # fmt: skip
def test_every_thread_gets_the_sum_along_its_axes(run, threads, axes, barriers):
    @T.prim_func
    def main(X: T.Tensor(threads, "float32"), Y: T.Tensor(threads, "float32")):
        with T.Kernel(1, threads=threads):
            x, y, _ = T.get_thread_bindings()
            total = T.alloc_local(1, "float32")
            with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
                T.evaluate(
                    T.tvm_thread_allreduce(1, X[x, y], y != 1, total[0], *[(x, y)[dim] for dim in axes])
                )
            Y[x, y] = total[0]

    x, y = integers(*threads, limit=50), torch.zeros(threads)
    kernel = run.like_serial_reading(main, x, y)
    x[:, 1] = 0
    assert_equal(y, x.sum(axes, keepdim=True).expand(threads))
    assert run.is_amd or count(kernel, "nvvm.barrier") == barriers


def test_several_values_in_a_loop_and_a_branch_that_splits_a_warp(run):
    def greater(value, position, other_value, other_position):
        return T.max(value, other_value), T.if_then_else(value > other_value, position, other_position)

    @T.prim_func
    def main(X: T.Tensor((3, 4, 32), "int32"), Where: T.Tensor((3, 4), "int32")):
        with T.Kernel(1, threads=(4, 32)):
            row, column = T.get_thread_binding(0), T.get_thread_binding(1)
            best = T.alloc_local(2, "int32")
            for step in T.serial(3):
                if row < 3:
                    with T.attr(T.comm_reducer(greater, [-1, 0]), "reduce_scope", 0):
                        T.tvm_thread_allreduce(
                            2, X[step, row, column], column, True, best[0], best[1], column
                        )
                    if column == 31:
                        Where[step, row] = best[1]

    x, where = torch.randperm(384).int().view(3, 4, 32), torch.zeros(3, 4, dtype=torch.int32)
    run(main, x, where)
    assert_equal(where[:, :3], x.argmax(2)[:, :3])
