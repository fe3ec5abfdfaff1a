"""Names, branches, loops and macros mean what they would in Python."""

import numpy as np
import pytest
from tracing import in_kernel, jit

import tilec.language as T


def in_python(body, size=8):
    out = [0] * size
    body(out)
    return out


def break_and_continue(Out):
    for i in range(8):
        if i % 3 == 1:
            continue
        Out[i] = 1
        if i >= 5:
            if i == 5:
                break
            Out[0] = 99
        Out[i] += 10


def break_leaves_only_the_inner_loop(Out):
    for i in range(4):
        for j in range(8):
            if j > i:
                break
            Out[j] += 1
        Out[4 + i] = 7


def jumps_in_both_arms(Out):
    for i in range(8):
        if i < 2:
            continue
        elif i > 4:
            break
        else:
            Out[i] = i
        Out[7] += 1


def while_with_break(Out):
    while Out[Out[7]] == 0:
        Out[6] += 1
        if Out[6] == 3:
            Out[7] = 2
            continue
        if Out[6] == 5:
            break
        Out[5] += 1


def steps(Out):
    for i in range(7, -1, -3):
        Out[i] += i
    for i in range(1, 8, 4):
        Out[i] += 100
    for i in range(3, 3):
        Out[i] = -1


def run_time_steps(Out):
    Out[0], Out[1] = -2, 3
    for i in range(7, 2, Out[0]):
        Out[i] += 1
    for i in range(2, 8, Out[1]):
        Out[i] += 10


def snapshots(Out):
    Out[0] = 5
    old = Out[0]
    held = [Out[0] + 1, Out[0]]
    Out[0] = 6
    Out[1], Out[2], Out[3] = old, held[0], held[1]


def swaps(Out):
    Out[0], Out[1], Out[2] = 1, 2, 3
    Out[0], (Out[1], Out[2]) = Out[2], (Out[0], Out[1])
    first, *others = Out[0], Out[1], Out[2]
    Out[3] = Out[4] = first + others[1]


def python_sequences_unroll(Out):
    for position, value in enumerate((4, 5, 6, 7)):
        if value == 5:
            continue
        if value == 7:
            break
        Out[position] = value
    Out[7] = sum(Out[k] for k in range(3))


def short_circuits(Out):
    for i in range(8):
        Out[i] = (i > 1 and 12 // (i - 1) > 3) + (i == 0 or 8 % i == 0) * 10 + (not 2 <= i < 5) * 100
        Out[i] += (i % 2 and 1000) + (i % 4 or 7) * 10000 + (24 // i if i else -1) * 100000


def builtins(Out):
    for i in range(8):
        Out[i] = min(i, 5, 9) + max(i - 4, -2) * 10 + abs(3 - i) * 100 + divmod(i, 3)[1] * 1000 + i**3 * 10000


def negative_indices_wrap(Out):
    Out[-1] = 1
    for i in range(3):
        Out[-i - 6] = 2


def long_sum(Out):
    Out[0] = 1
    Out[1] = sum(Out[0] * k for k in range(1500))


@pytest.mark.parametrize(
    "body",
    [
        break_and_continue,
        break_leaves_only_the_inner_loop,
        jumps_in_both_arms,
        while_with_break,
        steps,
        run_time_steps,
        snapshots,
        swaps,
        python_sequences_unroll,
        short_circuits,
        builtins,
        negative_indices_wrap,
        long_sum,
    ],
)
def test_agrees_with_python(body):
    assert in_kernel(body) == in_python(body)


def test_a_variable_is_carried_and_converts():
    def body(Out):
        total = T.alloc_var("int32", 3)
        for i in T.serial(4):
            fresh = T.alloc_var("int32", init=10)
            fresh += i
            total += fresh
        copy = total
        total = 2.9
        a, b = T.alloc_var("int32", 1), T.alloc_var("int32", 2)
        a, b = b, a
        b[0] += 20
        Out[0], Out[1], Out[2], Out[3] = copy, total, a, b

    assert in_kernel(body, 4) == [49, 2, 2, 21]


def test_variables_in_a_list_are_stored_to():
    def body(Out):
        sums = [T.alloc_var("int32") for _ in range(2)]
        for i in T.serial(4):
            sums[0] += i
            sums[1] = sums[0] * 2
        Out[0], Out[1] = sums

    assert in_kernel(body, 2) == [6, 12]


def test_macros_take_values_or_references():
    @T.macro
    def bump(by_value, by_reference: T.Ref, amount=1):
        by_value += amount
        by_reference += amount
        return by_value, by_reference

    def body(Out):
        v = T.alloc_var("int32", 5)
        Out[1], Out[2] = bump(v, Out[0], amount=2)
        bump(Out[0], v)
        Out[3] = v

    assert in_kernel(body, 4) == [2, 7, 2, 6]


def test_an_operand_is_read_before_a_macro_to_its_right_runs():
    @T.macro
    def overwrite(Out):
        Out[0] = 100
        return 1

    def body(Out):
        Out[1] = Out[0] + overwrite(Out) + Out[0]

    assert in_kernel(body, 2) == [100, 101]


def test_loop_break_in_a_macro_leaves_the_callers_loop():
    @T.macro
    def stop_at(i, limit):
        if i == limit:
            T.loop_break()

    def body(Out):
        for i in T.Pipelined(8, num_stages=2):
            stop_at(i, 2)
            Out[i] = 1

    assert in_kernel(body, 4) == [1, 1, 0, 0]


def test_meta_var_is_read_at_each_use():
    def body(Out):
        live, fixed = T.meta_var(Out[0] + 1), Out[0] + 1
        Out[0] = 5
        Out[1], Out[2] = live, fixed

    assert in_kernel(body, 3) == [5, 6, 1]


def test_a_condition_guards_a_shared_load():
    def body(Out):
        table = T.alloc_shared(4, "int32")
        T.fill(table, 3)
        for i in T.serial(8):
            Out[i] = T.if_then_else(i < 4, table[i], -1) + (table[i - 4] if i >= 4 else 10)

    assert in_kernel(body) == [13] * 4 + [2] * 4


def test_an_effect_in_an_operand_happens_once_and_only_if_chosen():
    def body(Out):
        table = T.alloc_shared(2, "int32")
        T.fill(table, 50)
        for i in T.serial(4):
            if i % 2 == 1 and T.atomic_add(Out[0], 1, return_prev=True) == 1:
                Out[1] = i
            Out[4 + i] = Out[2] + T.if_then_else(i < 2, table[i], T.atomic_add(Out[2], 5, return_prev=True))

    assert in_kernel(body) == [2, 3, 10, 0, 50, 50, 0, 10]


def test_return_ends_the_thread():
    @jit
    def kernel(Out):
        Out: T.Tensor(64, "int32")
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            if tx >= 40:
                return
            if tx < 2:
                T.thread_return()
            Out[tx] = 1

    out = np.zeros(64, np.int32)
    kernel(out)
    assert out.tolist() == [0] * 2 + [1] * 38 + [0] * 24


def test_directly_nested_parallel_loops_become_one():
    @jit
    def kernel(Scale):
        Scale: T.Tensor(3, "int32")
        Out = T.empty((3, 4, 5), "int32")
        with T.Kernel(1):
            for i in T.Parallel(3):
                scale = Scale[i]
                for j in T.Parallel(4):
                    for k in T.Parallel(5):
                        Out[i, j, k] = scale * (j * 5 + k)
        return Out

    scale = np.array([1, 2, 3], np.int32)
    text = kernel.get_tir(scale).text
    assert text.count("tile.parallel") == 1 and "scf.for" not in text
    np.testing.assert_array_equal(kernel(scale), scale[:, None, None] * np.arange(20).reshape(4, 5))


def test_an_inner_parallel_loop_that_depends_on_its_outer_one_stays_inside_it():
    @jit
    def kernel(A):
        A: T.Tensor((4, 4), "int32")
        with T.Kernel(1):
            for i in T.Parallel(4):
                first = A[i, 0]
                for j in T.Parallel(4):
                    A[i, j] -= first
            for i in T.Parallel(4):
                for j in T.Parallel(i):
                    A[i, j] = -1

    a = np.arange(16, dtype=np.int32).reshape(4, 4)
    assert kernel.get_tir(a).text.count("scf.for") == 2
    kernel(a)
    assert a.tolist() == [[0, 1, 2, 3], [-1, 1, 2, 3], [-1, -1, 2, 3], [-1, -1, -1, 3]]


@pytest.mark.parametrize("shape", [(5, 11), (1, 3), (4, 8)])
def test_persistent_schedules_visit_each_tile_once(shape):
    @jit
    def kernel(Visits):
        Visits: T.Tensor(shape, "int32")
        with T.Kernel(7, threads=1) as block:
            for i, j in T.Persistent(shape, 7, block, group_size=4):
                Visits[i, j] += 1
        with T.Kernel(3, threads=1) as block:
            scheduler = T.PersistentTileScheduler(*shape, swizzle_size=3)
            scheduler.init(block)
            while scheduler.valid():
                Visits[scheduler.m_idx, scheduler.n_idx] += 10
                scheduler.next_tile()

    visits = np.zeros(shape, np.int32)
    kernel(visits)
    assert (visits == 11).all()


def test_grid_and_thread_axes():
    def body(Out):
        x, y = T.thread_binding(0, 4, "threadIdx.x"), T.get_thread_binding(1)
        for z in T.thread_binding(0, 1, thread="threadIdx.z"):
            for i, j in T.grid(2, 3):
                Out[y * 4 + x] += (i * j) * (10 * y + x) + z

    assert in_kernel(body, threads=(4, 2)) == [0, 3, 6, 9, 30, 33, 36, 39]
