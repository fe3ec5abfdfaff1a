"""Layout inference always succeeds, and layouts never change a result."""

import dataclasses
import math
import random

import pytest
import torch
from forced_layouts import random_layout
from harness import assert_equal, count, integers, remarks
from programs import check_chained_matmul, check_matmul, check_normalize_rows

import tilec
import tilec.language as T
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of
from tilec.ir.context import parse, to_text
from tilec.ir.layouts import set_distributed_layout, set_panel_bytes
from tilec.ir.scalars import constant_value
from tilec.ir.walk import thread_count, walk


@pytest.mark.parametrize("columns", [24, 80, 96, 229, 576])
@pytest.mark.parametrize(("rows", "threads"), [(3, 32), (5, 48), (16, 128), (7, 384)])
@pytest.mark.sweep(targets=2)
def test_any_width_on_any_threads(run, rows, columns, threads):
    said = remarks(check_normalize_rows(run, rows, columns, threads))
    assert said.count('"line ') == said.count("its rows are not known to start") * (columns % 4 != 0)


def with_fragment(body, shape, threads=128):
    """Loads `x`, and stores the `y` that `body` computes from it."""
    body = T.macro(body)

    @T.prim_func
    def program(X: T.Tensor(shape), Y: T.Tensor(shape)):
        with T.Kernel(1, threads=threads):
            x, y = T.alloc_fragment(shape, "float32"), T.alloc_fragment(shape, "float32")
            T.copy(X, x)
            T.clear(y)
            body(x, y)
            T.copy(y, Y)

    return program


def results(run, body, *shape, threads=128):
    x, y = torch.randperm(math.prod(shape)).float().view(shape), torch.zeros(shape)
    return x, y, run(with_fragment(body, shape, threads), x, y)


def test_reading_the_next_element(run):
    def body(x, y):
        for i in T.Parallel(127):
            y[i] = x[i + 1]

    x, y, kernel = results(run, body, 128)
    assert_equal(y, torch.cat([x[1:], torch.zeros(1)]))
    assert "passes through shared memory" in remarks(kernel)


def test_reading_a_fragment_both_ways(run):
    def body(x, y):
        for i, j in T.Parallel(24, 24):
            y[i, j] = x[i, j] - 2 * x[j, i]

    x, y, _ = results(run, body, 24, 24)
    assert_equal(y, x - 2 * x.T)


def test_indices_that_depend_on_data(run):
    def body(x, y):
        for i in T.Parallel(229):
            y[T.int32(x[i])] = x[T.int32(x[i])] + 1000 * i

    x, y, _ = results(run, body, 229)
    assert_equal(y, x + 1000 * x.argsort())


def test_serial_loop_inside_a_parallel_one(run):
    def body(x, y):
        for i in T.Parallel(40):
            y[i, 0] = x[i, 0]
            for j in T.serial(1, 6):
                y[i, j] = y[i, j - 1] + x[i, j]

    x, y, _ = results(run, body, 40, 6)
    assert_equal(y, x.cumsum(1))


def test_serial_loop_around_a_parallel_one(run):
    def body(x, y):
        for i in T.serial(4):
            for j in T.Parallel(512):
                y[3 - i, j] = x[i, j]

    x, y, kernel = results(run, body, 4, 512)
    assert_equal(y, x.flip(0))
    assert not remarks(kernel)


def test_single_elements_outside_parallel_loops(run):
    def body(x, y):
        y[3, 5] = x[7, 1]
        for k in T.serial(8):
            y[k, 9] += x[0, k]
            y[k, 9] += 1

    x, y, _ = results(run, body, 8, 40)
    expected = torch.zeros(8, 40)
    expected[3, 5], expected[:, 9] = x[7, 1], x[0, :8] + 1
    assert_equal(y, expected)


def test_elements_named_by_the_thread_number(run):
    def body(x, y):
        tx = T.get_thread_binding()
        y[tx] = x[127 - tx]

    x, y, _ = results(run, body, 128)
    assert_equal(y, x.flip(0))


def test_fragment_that_each_thread_uses_as_a_variable(run):
    def body(x, y):
        own = T.alloc_fragment((1,), "float32")
        own[0] = T.get_thread_binding()
        own[0] *= 3
        y[T.get_thread_binding()] = own[0]

    _, y, _ = results(run, body, 128)
    assert_equal(y, torch.arange(128) * 3)


def test_some_iterations_write_an_element_that_many_threads_hold(run):
    def body(x, y):
        found = T.alloc_fragment((8,), "float32")
        T.reduce_min(x, found, dim=1)
        for i, j in T.Parallel(8, 64):
            if j == 5 * i:
                found[i] = x[i, j]
        for i, j in T.Parallel(8, 64):
            y[i, j] = found[i]

    x, y, _ = results(run, body, 8, 64)
    assert_equal(y, x[range(8), range(0, 40, 5)][:, None].expand(8, 64))


def test_iterations_that_accumulate_into_one_element(run):
    def body(x, y):
        for i, j in T.Parallel(8, 40):
            y[i, 0] += x[i, j]

    x, y, _ = results(run, body, 8, 40)
    assert_equal(y[:, 0], x.sum(1))


def test_slices_and_reshapes_of_fragments(run):
    def body(x, y):
        T.copy(x[0:8, 40:80], y[8:16, 0:40])
        flat_x, flat_y = T.reshape(x, (40, 32)), T.reshape(y, (40, 32))
        for i, j in T.Parallel(20, 32):
            flat_y[i, j] = -flat_x[i, j]

    x, y, _ = results(run, body, 16, 80)
    assert_equal(y, torch.cat([-x[:8], torch.cat([x[:8, 40:], torch.zeros(8, 40)], 1)]))


def test_fragment_viewed_with_another_width(run):
    def body(x, y):
        halves, copies = T.view(x, (8, 32), "int16"), T.view(y, (8, 32), "int16")
        for i, j in T.Parallel(8, 32):
            copies[i, j] = halves[i, j ^ 2]

    x, y, _ = results(run, body, 8, 16)
    assert_equal(y, x.view(8, 8, 2).flip(2).flatten(1))


@pytest.mark.parametrize(("rows", "threads"), [(16, 128), (6, 96)])
def test_fused_and_split_indices_move_no_data(run, rows, threads):
    @T.prim_func
    def program(X: T.Tensor((rows, 64), "bfloat16"), Y: T.Tensor((rows, 64))):
        with T.Kernel(1, threads=threads):
            split = T.alloc_fragment((rows * 2, 32), "float32")
            largest = T.alloc_fragment((rows * 2,), "float32")
            for i, j in T.Parallel(rows, 64):
                idx = i * 64 + j
                split[idx // 32, idx % 32] = X[i, j]
            T.reduce_max(split, largest, dim=1)
            for i, j in T.Parallel(rows, 64):
                idx = i * 64 + j
                Y[i, j] = split[idx // 32, idx % 32] - largest[idx // 32]

    x, y = integers(rows * 2, 32, dtype=torch.bfloat16, limit=99), torch.zeros(rows, 64)
    kernel = run(program, x.view(rows, 64), y)
    assert_equal(y, (x.float() - x.amax(1, keepdim=True)).view(rows, 64))
    assert count(kernel, "shared_bytes = 0")


def test_one_packed_element_serves_two_without_moving(run):
    @T.prim_func
    def program(Packed: T.Tensor((32, 32), "uint8"), Out: T.Tensor((32, 64), "float16")):
        with T.Kernel(1, threads=128):
            packed = T.alloc_fragment((32, 32), "uint8")
            T.copy(Packed, packed)
            for i, j in T.Parallel(32, 64):
                Out[i, j] = (packed[i, j // 2] >> T.uint8(j % 2 * 4)) & 15

    packed, out = torch.randint(256, (32, 32), dtype=torch.uint8), torch.zeros(32, 64, dtype=torch.float16)
    kernel = run(program, packed, out)
    assert_equal(out, torch.stack([packed & 15, packed >> 4], 2).flatten(1))
    assert count(kernel, "shared_bytes = 0")


def with_random_layouts(seed):
    rng = random.Random(seed)

    def rewrite(program):
        module = parse(program.text)
        with module.context:
            for op in walk(module.operation, "tile.alloc", "tile.parallel", "tile.copy", "tile.fill"):
                if op.name == "tile.parallel":
                    shape = [constant_value(extent) for extent in op.operands]
                else:
                    shape = shape_of(op.result if op.name == "tile.alloc" else op.target)
                if op.name == "tile.alloc" and scope_of(op.result) == SHARED:
                    row_bytes = shape[-1] * op.result.type.element_type.width // 8
                    if widths := [width for width in (16, 32, 64, 128) if row_bytes % width == 0]:
                        set_panel_bytes(op.result, rng.choice(widths))
                elif rng.random() < 0.6 and (op.name != "tile.alloc" or scope_of(op.result) == FRAGMENT):
                    layouts = (random_layout(shape, thread_count(op), rng) for _ in range(100))
                    set_distributed_layout(op, next(each for each in layouts if each.register_count <= 128))
        return dataclasses.replace(program, text=to_text(module))

    return rewrite


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.sweep(targets=2)
def test_random_layouts_change_nothing(run, seed):
    rng = random.Random(f"{seed} {run.target}")
    threads, rewrite = rng.choice([32, 64, 96, 128, 256, 384]), with_random_layouts(rng.random())
    check_normalize_rows(run, rng.choice([2, 3]), rng.choice([24, 80, 96, 229, 576]), threads, rewrite)
    rows = 64 if threads == 128 else rng.choice([8, 16])
    if seed % 2:
        check_chained_matmul(run, rows, rng.choice([16, 24]), 16, threads, rewrite=rewrite)
    else:
        tile = (rows, rng.choice([24, 32]), 32)
        scopes = rng.choices(["shared", "fragment"], [3, 1], k=2)
        choices = {"tile": tile, "threads": threads, "scopes": scopes, "transpose_b": rng.random() < 0.5}
        check_matmul(run, rows + 5, 40, 72, rewrite=rewrite, **choices)


def test_store_by_one_thread_reaches_the_tile(run):
    def body(x, y):
        if T.get_thread_binding() == 3:
            y[5] = x[9]

    x, y, _ = results(run, body, 12)
    assert_equal(y, x[9] * (torch.arange(12) == 5))


def test_replicated_loop_updates_a_fragment_of_another_layout(run):
    def body(x, y):
        rows, columns = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
        T.reduce_max(x, rows, dim=1)
        T.reduce_min(x, columns, dim=0)
        for i in T.Parallel(64):
            columns[i] += rows[i]
            rows[i] = columns[i]
        for i, j in T.Parallel(64, 64):
            y[i, j] = rows[i] - 2 * columns[j]

    x, y, _ = results(run, body, 64, 64)
    both = x.amax(1) + x.amin(0)
    assert_equal(y, both[:, None] - 2 * both)


def test_loop_bounds_that_follow_from_an_outer_loop_keep_locals_in_registers(run):
    @T.prim_func
    def program(X: T.Tensor((32, 8))):
        with T.Kernel(1, threads=32):
            tx, own = T.get_thread_binding(), T.alloc_local((8,), "float32")
            T.copy(X[tx, :], own)
            for level in T.serial(3):
                for i in T.serial(4 >> level):
                    own[i] += own[i + (4 >> level)]
            X[tx, 0] = own[0]

    x = integers(32, 8)
    expected = x.sum(1)
    assert "local memory: 0 bytes" in run(program, x).explain()
    assert_equal(x[:, 0], expected)


def test_a_slice_of_a_fragment_whose_start_is_a_difference_of_wide_numbers(run):
    @T.prim_func
    def main(A: T.Tensor((64,)), B: T.Tensor((32,)), first: T.int64, steps: T.int32):
        with T.Kernel(1):
            tile = T.alloc_fragment((64,), "float32")
            T.copy(A, tile)
            for step in T.Pipelined(first, first + steps, num_stages=2):
                start = 2 * (step - first)
                T.copy(tile[start : start + 32], B)

    run.like_serial_reading(main, integers(64), torch.empty(32), 1001, 3)


def test_a_tile_that_every_thread_reads_is_not_copied_into_each(run):
    @T.prim_func
    def main(A: T.Tensor((24, 20)), C: T.Tensor((24, 64))):
        with T.Kernel(1, threads=64):
            a = T.alloc_fragment((24, 20), "float32")
            T.copy(A, a)
            for i, j in T.Parallel(24, 63):
                for k in range(20):
                    C[i, j] += a[i, k] * (j + k)

    kernel = run.like_serial_reading(main, integers(24, 20), torch.zeros(24, 64))
    assert "`a` passes through shared memory" in remarks(kernel)


def test_a_vast_loop_is_refused_before_a_fragment_takes_its_layout(target):
    @T.prim_func
    def program(X: T.Tensor((16, 4096)), Y: T.Tensor((16, 4096))):
        with T.Kernel(1, threads=256):
            row = T.alloc_fragment((1, 4096), "float32")
            T.copy(X[0, :], row[0, :])
            for i, j in T.Parallel(2**20, 4096):
                Y[i, j] = row[i, j]

    with pytest.raises(tilec.CompileError, match="limit of 4,096 elements"):
        tilec.compile(program, target=target)
