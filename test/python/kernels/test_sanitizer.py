"""What the sanitizer says of whole programs: races between blocks, uninitialised values, interleavings."""

import inspect
import re

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"])


@pytest.fixture
def simulate(target):
    return lambda program, *tensors, **options: tilec.compile(
        program, target=target, execution_backend="sim", **options
    )(*tensors)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def test_blocks_that_store_one_element_race_unless_they_agree(simulate):
    @T.prim_func
    def main(A: T.Tensor((2, 64), "int32"), B: T.Tensor((2, 64), "int32"), C: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            T.copy(A[block, :], B[1, :])
            for i in T.Parallel(64):
                C[block, i] = B[1, 63 - i]

    a, b, c = torch.ones(3, 2, 64, dtype=torch.int32)
    simulate(main, a, b, c)
    a[1, 37] = 2
    with pytest.raises(tilec.SimulationError, match=r"race on `B`\[1, 37\].* of block \(0, 0, 0\) at"):
        simulate(main, a, b, c)


def test_a_write_races_with_the_read_of_any_earlier_block(simulate):
    @T.prim_func
    def main(A: T.Tensor((4,), "int32"), Alias: T.Tensor((4,), "int32"), B: T.Tensor((3,), "int32")):
        with T.Kernel(3, threads=64) as block:
            B[block] = A[2]
            T.sync_threads()
            if block == 2:
                Alias[2] = 7

    a, b = torch.zeros(4, dtype=torch.int32), torch.zeros(3, dtype=torch.int32)
    simulate(main, a, a.clone(), b)
    with pytest.raises(tilec.SimulationError, match=r"`Alias`\[2\].*after the read by thread \d+ of block"):
        simulate(main, a, a, b)


def split_sum(order, blocks=5):
    """The last block to finish adds the parts up, and resets the counter."""

    @T.prim_func
    def main(
        X: T.Tensor((blocks, 128), "int32"),
        Parts: T.Tensor((blocks, 128), "int32"),
        Done: T.Tensor((1,), "int32"),
        Sum: T.Tensor((128,), "int32"),
    ):
        with T.Kernel(blocks, threads=128) as block:
            ticket, thread = T.alloc_shared((1,), "int32"), T.get_thread_binding()
            Parts[block, thread] = 2 * X[block, thread]
            if order == "fences":
                T.call_extern("handle", "__threadfence")
            T.sync_threads()
            if thread == 0:
                ticket[0] = T.atomic_add(Done[0], 1, None if order == "fences" else order, return_prev=True)
            if ticket[0] == blocks - 1:
                if order == "fences":
                    T.call_extern("handle", "__threadfence")
                Sum[thread] = sum(Parts[part, 127 - thread] for part in range(blocks))
                if thread == 0:
                    Done[0] = 0

    x = integers(blocks, 128, dtype=torch.int32, limit=99)
    return main, x, torch.zeros_like(x), torch.zeros(1, dtype=torch.int32), torch.zeros_like(x[0])


@pytest.mark.parametrize("order", ["acq_rel", "fences"])
def test_a_split_sums_counter_orders_its_parts_in_any_interleaving(order, target, monkeypatch):
    program, x, parts, done, total = split_sum(order)
    kernel = tilec.compile(program, target=target, execution_backend="sim")
    for seed in ("", "1", "2", "3"):
        monkeypatch.setenv("TILEC_SIMULATE_SEED", seed)
        kernel(x, parts, done, total.zero_())
        assert_equal(total, 2 * x.sum(0).flip(0))


@pytest.mark.parametrize("order", ["release", "acquire"])
def test_half_an_order_is_not_enough(simulate, order):
    with pytest.raises(tilec.SimulationError, match="race on `Parts`") as caught:
        simulate(*split_sum(order))
    assert caught.value.line == line_of(split_sum, "Sum[thread] =")
    assert f"test_sanitizer.py:{line_of(split_sum, 'Parts[block, thread] =')}" in caught.value.message


def test_a_chain_of_flags_orders_each_block_after_all_the_earlier_ones(simulate, monkeypatch):
    @T.prim_func
    def main(Flags: T.Tensor((7,), "int32"), A: T.Tensor((6,), "int32")):
        with T.Kernel(6, threads=64) as block:
            if T.get_thread_binding() == 0:
                while T.atomic_load(Flags[block], "acquire") == 0:
                    pass
                A[block] = sum(T.if_then_else(other < block, A[other], 0) for other in range(6)) + 1
                T.atomic_store(Flags[block + 1], 1, "release")

    monkeypatch.setenv("TILEC_SIMULATE_SEED", "1")
    simulate(main, torch.eye(7, dtype=torch.int32)[0], a := torch.zeros(6, dtype=torch.int32))
    assert a.tolist() == [1, 2, 4, 8, 16, 32]


def test_a_plain_read_races_with_another_blocks_atomics(simulate):
    @T.prim_func
    def main(Total: T.Tensor((1,), "float32"), Out: T.Tensor((1,), "float32")):
        with T.Kernel(3, threads=64) as block:
            T.atomic_add(Total[0], 1.0)
            T.sync_threads()
            if block == 2:
                Out[0] = Total[0]

    with pytest.raises(tilec.SimulationError, match=r"`Total`\[0\].*the atomic by thread \d+ of block"):
        simulate(main, torch.zeros(1), torch.zeros(1))


def test_a_report_names_the_element_of_a_swizzled_tile(simulate):
    @T.prim_func
    def main(A: T.Tensor((2,), "float16")):
        with T.Kernel(1, threads=128):
            tile, thread = T.alloc_shared((2, 12, 128), "float16"), T.get_thread_binding()
            T.annotate_layout({tile: tilec.layout.make_swizzled_layout(tile)})
            if thread == 0:
                tile[1, 11, 90] = A[0]
            if thread == 64:
                A[1] = tile[1, 11, 90]

    unordered = {tilec.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    with pytest.raises(tilec.SimulationError, match=r"race on `tile`\[1, 11, 90\]: thread 64 reads"):
        simulate(main, torch.ones(2).half(), pass_configs=unordered)


# Uninitialised values


def product(skipped, rows=64):
    """Multiplies a tile of 40 rows, padded to 64, and stores the first `rows`."""

    @T.prim_func
    def main(A: T.Tensor((40, 32), "float16"), B: T.Tensor((64, 32), "float16"), C: T.Tensor((rows, 64))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            if skipped != "clear":
                T.clear(c)
            T.copy(A, a[:40, :])
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                c[i, j] = T.max(c[i, j], 0)
            T.copy(c, C[0, 0])

    return main, integers(40, 32).half(), integers(64, 32).half(), torch.zeros(rows, 64)


def test_padding_may_pass_through_a_gemm(simulate):
    program, a, b, c = product(None, rows=40)
    simulate(program, a, b, c)
    assert_equal(c, (a.float() @ b.float().T).relu())


@pytest.mark.parametrize(
    ("skipped", "rows", "source", "target_row"),
    [(None, 41, r"`a`\[40, \d+\]", "40"), ("clear", 40, ".*", r"\d+")],
)
def test_garbage_is_followed_through_a_gemm_and_a_maximum(simulate, skipped, rows, source, target_row):
    message = (
        rf"uninitialised read: thread \d+ .* reads {source}, .* reaches `C`\[{target_row}, \d+\], written by"
    )
    with pytest.raises(tilec.SimulationError, match=message) as caught:
        simulate(*product(skipped, rows))
    assert caught.value.line == line_of(product, "T.gemm")
    assert re.search(rf"test_sanitizer.py:{line_of(product, 'T.copy(c')}$", caught.value.message)


@pytest.mark.parametrize("use", ["minimum", "condition", "bound", "atomic"])
def test_garbage_matters_however_it_is_used(simulate, use):
    @T.prim_func
    def main(Which: T.Tensor((1,), "int32"), Out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            local, thread = T.alloc_local((4,), "int32"), T.get_thread_binding()
            local[0] = -5
            value = local[Which[0]]
            if use == "minimum":
                Out[thread] = T.min(value, -3)
            elif use == "condition":
                if value > 0:
                    Out[thread] = 1
            elif use == "bound":
                for _ in T.serial(value):
                    local[1] = thread
            else:
                T.atomic_add(Out[0], value)

    which, out = torch.zeros(1, dtype=torch.int32), torch.zeros(64, dtype=torch.int32)
    simulate(main, which, out)
    with pytest.raises(tilec.SimulationError, match=r"thread 0 .* reads register 2 of `local`"):
        simulate(main, which + 2, out)


def test_what_an_earlier_buffer_left_in_the_same_bytes_is_garbage(simulate):
    @T.prim_func
    def main(A: T.Tensor((64,)), B: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            first, second = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.copy(A, first)
            T.copy(first, B)
            T.copy(A[:63], second[:63])
            T.copy(second, A)

    with pytest.raises(tilec.SimulationError, match=r"reads `second`\[63\].* reaches `A`\[63\]"):
        simulate(main, torch.ones(64), torch.ones(64))


def test_a_launch_that_is_repeated_to_follow_garbage_has_its_effects_once(simulate, capsys):
    @T.prim_func
    def main(Count: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=64):
            unset = T.alloc_shared((1,), "int32")
            T.atomic_add(Count[0], 1)
            if T.get_thread_binding() == 0:
                Count[1] += T.min(unset[0] & 1, Count[1] - 9)
                T.print(Count[1], "once")

    count = torch.tensor([0, 5], dtype=torch.int32)
    simulate(main, count)
    assert count.tolist() == [64, 1] and capsys.readouterr().out.count("once") == 1


# Interleavings


def test_a_seed_gives_its_own_order_of_warps_and_blocks_every_time(target, monkeypatch):
    @T.prim_func
    def main(Next: T.Tensor((1,), "int32"), Tickets: T.Tensor((3, 256), "int32")):
        with T.Kernel(3, threads=256) as block:
            Tickets[block, T.get_thread_binding()] = T.atomic_add(Next[0], 1, return_prev=True)

    kernel = tilec.compile(main, target=target, execution_backend="sim")

    def tickets(seed):
        monkeypatch.setenv("TILEC_SIMULATE_SEED", str(seed))
        kernel(torch.zeros(1, dtype=torch.int32), drawn := torch.zeros(3, 256, dtype=torch.int32))
        return drawn

    assert tickets("").ravel().tolist() == list(range(768))
    orders = [tickets(seed) for seed in range(8)]
    assert all(order.equal(tickets(seed)) for seed, order in enumerate(orders))
    assert len({str(order[:, ::64]) for order in orders}) == 8
    assert any(order[2].min() < order[0].min() for order in orders)
    assert any(order[0, 255] < order[0, 0] for order in orders)
    with pytest.raises(tilec.ArgumentError, match="TILEC_SIMULATE_SEED is an integer, not 'on'"):
        tickets("on")


def test_a_sum_that_is_never_cleared_is_reported_but_starts_at_zero_on_a_gpu(target, monkeypatch):
    @T.prim_func
    def program(X: T.Tensor((50, 64)), Sums: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            sums = T.alloc_fragment((64,), "float32")
            for k in T.serial(50):
                for j in T.Parallel(64):
                    sums[j] += X[k, j]
            T.copy(sums, Sums)

    x, sums = integers(50, 64), torch.zeros(64)
    assert not re.search(r"float (\[ )?(undef|poison)", tilec.compile(program, target=target).asm["llir"])
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    with pytest.raises(tilec.SimulationError, match="uninitialised read"):
        tilec.compile(program, target=target, execution_backend="sim")(x, sums)
