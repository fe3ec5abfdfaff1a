"""Manual schedules. Whatever the lists say, a loop computes what the serial one does, or is refused."""

import itertools
import re

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T


def product(**schedule):
    k = T.dynamic("k")

    @T.prim_func
    def main(A: T.Tensor((64, k), "float16"), B: T.Tensor((64, k), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for step in T.Pipelined(k // 32, **schedule):
                start = step * 32
                T.copy(A[0, start], a)
                T.copy(B[0, start], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    return main


def copies_of(kernel, name):
    (elements,) = set(re.findall(rf'tile.name = "{name}".* to memref<(\d+)xf16', kernel.asm["gpu"]))
    return int(elements) // (64 * 32)


@pytest.mark.parametrize(
    ("schedule", "depths"),
    [
        ({"order": [2, 0, 1], "stage": [0, 2, 3]}, (4, 2)),
        ({"order": [0, 1, 2], "stage": [0, 2, 2]}, (3, 1)),
        ({"order": [-1, 0], "stage": [-1, 0], "group": [[0, 1], [2]], "num_stages": 3}, (3, 3)),
        ({"order": [0, 1, 2, 3], "stage": [0, 0, 0, 1]}, (2, 2)),
    ],
    ids=["two distances", "one load in place", "groups", "an entry for the assignment"],
)
@pytest.mark.sweep(targets=3)
def test_each_load_runs_as_far_ahead_as_its_stage_says(run, schedule, depths):
    for steps in (1, 2, 6):
        a, b = integers(2, 64, 32 * steps, dtype=torch.half)
        kernel = run(product(**schedule), a, b, c := torch.ones(64, 64))
        assert_equal(c, a.float() @ b.float().T)
    if run.is_amd:
        assert ("only one iteration ahead" in remarks(kernel)) == (depths[0] > 2)
    else:
        assert (copies_of(kernel, "a"), copies_of(kernel, "b")) == depths


def chain(**schedule):
    @T.prim_func
    def main(A: T.Tensor((5, 32), "int32"), B: T.Tensor((32,), "int32"), steps: T.int32):
        with T.Kernel(1, threads=32):
            x, y = T.alloc_fragment((32,), "int32"), T.alloc_shared((32,), "int32")
            T.copy(B, y)
            for k in T.Pipelined(1, steps + 1, **schedule):
                T.copy(A[k - 1, :], x)
                for i in T.Parallel(32):
                    y[i] = y[i] * 3 + x[i]
                for i in T.Parallel(32):
                    B[i] += y[(i + 1) % 32] * k

    return main


def check_chain(run, trips, **schedule):
    for steps in trips:
        a, b = integers(5, 32, dtype=torch.int32), integers(32, dtype=torch.int32)
        y, expected = b.clone(), b.clone()
        for k in range(steps):
            y = y * 3 + a[k]
            expected += y.roll(-1) * (k + 1)
        kernel = run(chain(**schedule), a, b, steps)
        assert_equal(b, expected)
    return kernel


def test_a_skewed_loop_is_right_for_any_number_of_iterations(run):
    kernel = check_chain(run, [-1, 0, 1, 2, 3, 5], order=[2, 1, 0], stage=[0, 1, 2])
    assert not remarks(kernel)


def test_every_small_schedule_is_refused_or_right(hopper):
    outcomes = set()
    for order, stage in itertools.product(
        [(0, 1, 2), (1, 0, 2), (1, 2, 0)], [(0, 0, 0), (0, 0, 1), (0, 1, 1), (1, 0, 2)]
    ):
        is_in_order = sorted(zip(stage, order, strict=True)) == list(zip(stage, order, strict=True))
        if is_in_order:
            kernel = check_chain(hopper, [3], order=order, stage=stage)
            outcomes.add("only loads run ahead" in remarks(kernel))
        else:
            with pytest.raises(tilec.CompileError, match="the schedule runs the parallel loop at line"):
                tilec.compile(chain(order=order, stage=stage), target="sm_90a")
    assert outcomes == {True, False}


def test_statements_that_may_depend_on_each_other_keep_their_order(run):
    @T.prim_func
    def main(A: T.Tensor((5,), "int32")):
        with T.Kernel(1, threads=1):
            for k in T.Pipelined(4, order=[1, 0], stage=[0, 0], sync=[[0, 1]]):
                A[k] = k
                A[k // 2 * 2] = -k

    a = torch.zeros(5, dtype=torch.int32)
    kernel = run.like_serial_reading(main, a)
    assert a.tolist() == [-1, 1, -3, 3, 0]
    assert "the schedule's order is not followed" in kernel.explain() and "`sync` is not followed" in remarks(
        kernel
    )


def test_a_read_stays_before_the_barrier_after_which_another_block_overwrites_it(hopper):
    @T.prim_func
    def main(Turn: T.Tensor((1,), "int32"), Seen: T.Tensor((3,), "int32")):
        with T.ClusterKernel(2, cluster_dims=2, threads=1) as block:
            if block == 1:
                for k in T.Pipelined(3, order=[0, 1, 2], stage=[0, 0, 0]):
                    turn = Turn[0]
                    T.cluster_sync()
                    T.cluster_sync()
                    Seen[k] = turn
            else:
                for k in T.serial(3):
                    T.cluster_sync()
                    Turn[0] = k + 1
                    T.cluster_sync()

    seen = torch.ones(3, dtype=torch.int32)
    hopper.like_serial_reading(main, torch.zeros(1, dtype=torch.int32), seen)
    assert seen.tolist() == [0, 1, 2]


def test_two_gemms_of_different_iterations_overlap(run):
    """The schedule of FlashAttention-3: the next scores start before the last step's values are added."""
    schedule = {"order": [-1, 0, 2, -1, 1], "stage": [-1, 0, 0, -1, 1], "group": [[0], [1, 2], [3], [4], [5]]}

    @T.prim_func
    def main(X: T.Tensor((3, 256, 64), "float16"), Out: T.Tensor((64, 64))):
        with T.Kernel(1):
            q, k, v = (T.alloc_shared((64, 64), "float16") for _ in range(3))
            scores, out = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            weights = T.alloc_fragment((64, 64), "float16")
            T.copy(X[0, 0:64, :], q)
            T.clear(out)
            for step in T.Pipelined(4, num_stages=2, **schedule):
                T.copy(X[1, step * 64 : step * 64 + 64, :], k)
                T.clear(scores)
                T.gemm(q, k, scores, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    weights[i, j] = T.max(scores[i, j], 0)
                T.copy(X[2, step * 64 : step * 64 + 64, :], v)
                T.gemm(weights, v, out)
            T.copy(out, Out)

    x, out = integers(3, 256, 64, dtype=torch.half), torch.zeros(64, 64)
    kernel = run(main, x, out)
    assert_equal(out, (x[0, :64].float() @ x[1].float().T).relu() @ x[2].float())
    assert not re.search(r"ahead|schedule\b|is not loaded", remarks(kernel))
    assert run.target != "sm_90a" or (count(kernel, "elect") and "serialised" not in kernel.explain())


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (
            {"order": [0, 1], "stage": [0, 1]},
            r"covers 2 statements, but the loop has 3:\n  0: the copy at line \d+",
        ),
        ({"order": [0, 1, 2], "stage": [0, 1]}, "an entry for each statement, but they have 3 and 2"),
        ({"order": [0, 1, 2]}, "but they have 3 and 0"),
        ({"order": [0, 1, 1], "stage": [0, 0, 1]}, r"gives 1 to both the copy at line \d+ and the gemm"),
        ({"order": [0, 1, 2], "stage": [0, -1, 1]}, "neither can be negative unless both are -1"),
        ({"order": [0, 1, 2], "stage": [0, 2, 1]}, r"runs the gemm .* before the copy .* writes to `b`"),
        ({"order": [0, 1], "stage": [0, 1], "group": [[0, 1], [1]]}, "must name each statement once"),
        ({"order": [0, 0], "stage": [0, 1], "group": [[0, 1], [2]]}, "gives 0 to more than one group"),
        ({"order": 3, "stage": [0]}, "`order` must be a list"),
        ({"stage": [0, 0.5, 1]}, "each number in `stage`"),
    ],
)
def test_a_wrong_schedule_is_refused_at_its_loop(schedule, message):
    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(product(**schedule), target="sm_80")
    assert "T.Pipelined(k // 32" in str(caught.value)


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_the_work_of_a_condition_is_part_of_its_statement(run, allocate):
    @T.prim_func
    def main(A: T.Tensor((4, 8), "int32"), B: T.Tensor((4, 8), "int32")):
        with T.Kernel(1):
            row = allocate((8,), "int32")
            for k in T.Pipelined(4, order=[0, 1], stage=[0, 0]):
                T.copy(A[k, :], row)
                if T.any_of(row):
                    T.copy(row, B[k, :])

    a, b = integers(4, 8, dtype=torch.int32), torch.ones(4, 8, dtype=torch.int32)
    a[2] = 0
    run(main, a, b)
    assert_equal(b, torch.where(a.any(dim=1, keepdim=True), a, 1))
