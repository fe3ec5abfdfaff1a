"""Accesses stay vectors through branches, recurrences, neighbours and odd rows."""

import re

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T

BF16, F32, I32 = "bfloat16", "float32", "int32"
each_vendor = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


def widths(kernel, instruction):
    """The bytes of each such instruction in the PTX, in order."""
    found = re.findall(rf"\b{instruction}\S*?(?:\.v(\d))?\.[busf](\d+)\s", kernel.asm["ptx"])
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


def halves(*shape):
    return integers(*shape, dtype=torch.bfloat16, limit=9)


def test_only_a_recurrence_runs_in_sequence(hopper):
    @T.prim_func
    def program(X: T.Tensor((64, 8), BF16), Y: T.Tensor((64, 8), BF16), rows: T.int32):
        with T.Kernel(1, threads=64):
            t, total = T.get_thread_binding(), T.alloc_var(F32, init=0)
            for j in T.vectorized(8):
                if t < rows:
                    total += X[t, j]
                    Y[t, j] = total

    x, y = halves(64, 8), torch.ones(64, 8, dtype=torch.bfloat16)
    kernel = hopper(program, x, y, 50)
    assert_equal(y, torch.cat([x[:50].cumsum(1), torch.ones(14, 8)]))
    assert widths(kernel, r"(?:ld|st)\.global") == [16, 16]


def test_a_store_that_the_next_iteration_loads_keeps_its_place(hopper):
    @T.prim_func
    def program(X: T.Tensor((64, 12), F32), Y: T.Tensor((64, 12), F32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for j in T.vectorized(8):
                Y[t, j + 3] = Y[t, j] + X[t, j]

    kernel = hopper.like_serial_reading(program, integers(64, 12), integers(64, 12))
    assert widths(kernel, r"ld\.global").count(16) >= 2


@each_vendor
def test_stores_in_every_arm_are_one_vector(run):
    @T.prim_func
    def program(X: T.Tensor((512,), BF16), Kinds: T.Tensor((512,), "int8"), Y: T.Tensor((512,), BF16)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(512):
                if Kinds[i] < 0:
                    Y[i] = -7
                elif Kinds[i] == 0:
                    Y[i] = X[i]
                else:
                    Y[i] = -X[i]

    x, kinds, y = halves(512), integers(512, dtype=torch.int8), halves(512)
    kernel = run(program, x, kinds, y)
    assert_equal(y, torch.where(kinds < 0, -7, torch.where(kinds == 0, x, -x)))
    assert run.is_amd or min(widths(kernel, r"(?:ld|st)\.global")) >= 8


@each_vendor
def test_a_masked_store_leaves_other_blocks_elements_alone(run):
    """Writing back what it had read would race with the other block."""

    @T.prim_func
    def program(Owners: T.Tensor((512,), "int8"), Y: T.Tensor((512,), BF16)):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(512):
                if Owners[i] == block:
                    Y[i] += block + 1

    owners = torch.cat([torch.zeros(100), torch.ones(100), torch.randint(3, (312,))]).to(torch.int8)
    y = halves(512)
    expected = y + (owners + 1) % 3
    kernel = run(program, owners, y)
    assert_equal(y, expected)
    assert run.is_amd or 16 in widths(kernel, r"st\.global")


def test_one_picked_element_leaves_other_threads_their_vectors(hopper):
    @T.prim_func
    def program(X: T.Tensor((2, 512), BF16), Picks: T.Tensor((2,), I32), Y: T.Tensor((2, 512), BF16)):
        with T.Kernel(2, threads=64) as row:
            for j in T.Parallel(512):
                if j == Picks[row]:
                    Y[row, j] = -X[row, j]
                elif j < 500:
                    Y[row, j] = X[row, j]

    x, y = halves(2, 512), torch.ones(2, 512, dtype=torch.bfloat16)
    kernel = hopper(program, x, torch.tensor([77, 505], dtype=torch.int32), y)
    expected = torch.cat([x[:, :500], torch.ones(2, 12)], 1)
    expected[0, 77], expected[1, 505] = -x[0, 77], -x[1, 505]
    assert_equal(y, expected)
    assert 16 in widths(kernel, r"st\.global")


def test_a_limit_at_run_time_cuts_only_the_last_run(hopper):
    @T.prim_func
    def program(X: T.Tensor((T.dynamic("n"),), BF16), Y: T.Tensor((1024,), BF16), limit: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(1024):
                if i < limit:
                    Y[i] = X[i] + 1

    for size, limit in [(1003, 1021), (1003, 5), (1003, -1)]:
        kernel = hopper.like_serial_reading(program, halves(size), halves(1024), limit)
    assert widths(kernel, r"st\.global").count(16) == 2


def test_rows_past_a_limit_in_a_variable_are_cleared_by_asynchronous_copies(hopper):
    @T.prim_func
    def program(X: T.Tensor((99, 64), BF16), Ends: T.Tensor((2,), I32), Y: T.Tensor((16, 64), BF16)):
        with T.Kernel(1, threads=32):
            start, stop = T.alloc_var(I32, init=Ends[0]), T.alloc_var(I32, init=Ends[1])
            staged = T.alloc_shared((16, 64), BF16)
            for i, j in T.Parallel(16, 64):
                if start + i < stop:
                    staged[i, j] = X[start + i, j]
                else:
                    staged[i, j] = 0
            T.copy(staged, Y)

    x, y = halves(99, 64), halves(16, 64)
    kernel = hopper(program, x, torch.tensor([70, 81], dtype=torch.int32), y)
    assert_equal(y, torch.cat([x[70:81], torch.zeros(5, 64)]))
    assert count(kernel, "device_async_copy") == 4 and not widths(kernel, r"st\.shared")


def test_a_mask_keeps_an_index_into_registers_in_range(hopper):
    @T.prim_func
    def program(At: T.Tensor((256,), I32), Y: T.Tensor((256,), I32)):
        with T.Kernel(1, threads=64):
            squares = T.alloc_local((40,), I32)
            for k in T.unroll(40):
                squares[k] = k * k
            for i in T.Parallel(256):
                Y[i] = T.if_then_else(0 <= At[i] < 40, squares[At[i]], -1)

    at, y = integers(256, dtype=torch.int32, limit=99), torch.zeros(256, dtype=torch.int32)
    hopper(program, at, y)
    assert_equal(y, torch.where((at >= 0) & (at < 40), at * at, -1))


def test_pairs_are_updated_in_place_as_vectors(hopper):
    @T.prim_func
    def program(X: T.Tensor((1024,), BF16), Y: T.Tensor((1024,), BF16)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(512):
                Y[2 * i] += X[2 * i + 1]
                Y[2 * i + 1] -= X[2 * i]

    kernel = hopper.like_serial_reading(program, halves(1024), halves(1024))
    assert set(widths(kernel, r"(?:ld|st)\.global")) == {16}


def test_alternate_elements_are_picked_from_vectors(hopper):
    @T.prim_func
    def program(X: T.Tensor((1024,), BF16), Y: T.Tensor((1024,), BF16)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(1024):
                Y[i] = -X[i + 1] if i % 2 == 0 else X[i - 1]

    kernel = hopper.like_serial_reading(program, halves(1024), halves(1024))
    assert count(kernel, "memref.load") == 0 and count(kernel, "vector.load") == 2


def test_a_load_sees_the_store_to_its_neighbour_before_it(hopper):
    @T.prim_func
    def program(Y: T.Tensor((512,), F32)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                Y[2 * i + 1] = Y[2 * i] + 1
                Y[2 * i] = Y[2 * i + 1] * 2
                Y[2 * i + 1] += Y[2 * i]

    hopper.like_serial_reading(program, integers(512))


def test_a_row_that_a_fragment_picks_is_a_vector(hopper):
    @T.prim_func
    def program(K: T.Tensor((9, 4, 64), BF16), Table: T.Tensor((4,), I32), Y: T.Tensor((16, 64), BF16)):
        with T.Kernel(1, threads=64):
            pages, rows = T.alloc_fragment((4,), I32), T.alloc_fragment((16, 64), BF16)
            T.copy(Table, pages)
            for i, d in T.Parallel(16, 64):
                rows[i, d] = K[pages[i // 4], i % 4, d]
            T.copy(rows, Y)

    k, table, y = halves(9, 4, 64), torch.tensor([8, 0, 3, 3], dtype=torch.int32), halves(16, 64)
    kernel = hopper(program, k, table, y)
    assert_equal(y, k[table].flatten(0, 1))
    assert 2 not in widths(kernel, r"ld\.global")


@pytest.mark.parametrize("dtype", ["int8", BF16])
def test_odd_rows_are_loaded_in_aligned_chunks(hopper, dtype):
    @T.prim_func
    def program(X: T.Tensor((9, 61), dtype), Y: T.Tensor((16, 64), dtype)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for j in T.vectorized(16):
                Y[t // 4, t % 4 * 16 + j] = X[t // 4, t % 4 * 16 + j]

    x, y = (integers(*shape, dtype=T.dtype(dtype).as_torch(), limit=99) for shape in [(9, 61), (16, 64)])
    kernel = hopper(program, x, y)
    assert_equal(y, torch.nn.functional.pad(x, (0, 3, 0, 7)))
    assert widths(kernel, r"ld\.global").count(8) == 2 * x.element_size() + 1


@pytest.mark.parametrize("dtype", ["int8", BF16, F32])
def test_odd_rows_are_stored_in_aligned_pieces(hopper, dtype):
    @T.prim_func
    def program(X: T.Tensor((16, 32), dtype), Y: T.Tensor((11, 29), dtype)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for j in T.vectorized(8):
                Y[t // 4, t % 4 * 8 + j] = X[t // 4, t % 4 * 8 + j]

    x, y = (integers(*shape, dtype=T.dtype(dtype).as_torch(), limit=99) for shape in [(16, 32), (11, 29)])
    kernel = hopper(program, x, y)
    assert_equal(y, x[:11, :29])
    assert max(widths(kernel, r"st\.global")) == min(8 * x.element_size(), 16)


def test_blocks_at_the_edges_of_odd_rows_load_the_padding(hopper):
    @T.prim_func
    def program(X: T.Tensor((70, 333), BF16), Y: T.Tensor((80, 384), BF16)):
        with T.Kernel(6, 5, threads=64) as (bx, by):
            T.annotate_safe_value({X: 3})
            row, start = by * 16 + T.get_thread_binding() // 4, bx * 64 + T.get_thread_binding() % 4 * 16
            for j in T.vectorized(16):
                Y[row, start + j] = X[row - 2, start + j]

    x, y = halves(70, 333), torch.ones(80, 384, dtype=torch.bfloat16)
    kernel = hopper(program, x, y)
    assert_equal(y, torch.nn.functional.pad(x, (0, 51, 2, 8), value=3))
    assert 8 in widths(kernel, r"ld\.global")


def test_a_loaded_address_is_tested_for_alignment(hopper, device):
    @T.prim_func
    def program(X: T.Tensor((2, 520), BF16), Addresses: T.Tensor((2,), "int64")):
        with T.Kernel(1, threads=64):
            source, target = (T.make_tensor(Addresses[row], (512,), BF16) for row in (0, 1))
            for i in T.Parallel(512):
                target[i] = source[i]

    kernel = tilec.compile(program, target=hopper.target)
    for shift in (3, 8):
        x = torch.stack([halves(520), torch.zeros(520)]).to(device, torch.bfloat16)
        kernel(x, torch.tensor([row[shift:].data_ptr() for row in x], device=device))
        assert_equal(x[1], torch.nn.functional.pad(x[0, shift : shift + 512], (shift, 8 - shift)))
    assert count(kernel, "memref<?xbf16, 1>, vector<8xbf16>") * 8 == count(kernel, "] : memref<?xbf16, 1> ")


@pytest.mark.parametrize(("is_dynamic", "length"), [(False, 19), (True, 19), (True, 2)])
def test_loads_start_before_the_stores_of_earlier_iterations(hopper, is_dynamic, length):
    @T.prim_func
    def program(X: T.Tensor((24, 250), F32), Y: T.Tensor((24, 250), F32), rows: T.int32):
        with T.Kernel(1, threads=128):
            totals = T.alloc_fragment((256,), F32)
            T.clear(totals)
            for i in T.serial(rows if is_dynamic else 19):
                for j in T.Parallel(256):
                    if j < 250:
                        totals[j] += X[i, j]
                        Y[i, j] += totals[j]

    x, y = integers(24, 250), integers(24, 250)
    expected = y + torch.cat([x[:length].cumsum(0), torch.zeros(24 - length, 250)])
    kernel = hopper(program, x, y, length)
    assert_equal(y, expected)
    assert max(part.count("ld.global") for part in kernel.asm["ptx"].split("st.global")) >= 16


def test_iterations_take_turns_in_a_shared_buffer_that_each_allocates(hopper):
    @T.prim_func
    def program(X: T.Tensor((4, 64), F32), Y: T.Tensor((4, 64), F32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for i in T.unroll(4):
                own = T.alloc_shared((64,), F32)
                own[t] = X[i, t]
                Y[i, t] = own[t]

    x, y = integers(4, 64), torch.zeros(4, 64)
    hopper(program, x, y)
    assert_equal(y, x)


def test_threads_far_from_the_last_row_test_for_it_once(hopper):
    rows = T.dynamic("rows")

    @T.prim_func
    def program(X: T.Tensor((rows, 33), F32), Y: T.Tensor((rows, 33), F32)):
        with T.Kernel(T.ceildiv(rows, 16), threads=64) as block:
            t = T.get_thread_binding()
            for i in T.unroll(16):
                Y[block * 16 + i, t] = X[block * 16 + i, t]

    x, y = integers(45, 33), torch.zeros(45, 33)
    kernel = hopper(program, x, y)
    assert_equal(y, x)
    lines = [
        line.split() for line in kernel.asm["gpu"].splitlines() if "scf.if" in line or "memref.load" in line
    ]
    assert "L" * 16 in "".join("L" if "memref.load" in words else "|" for words in lines)


def test_a_load_of_what_an_earlier_iteration_stored_is_not_early(hopper):
    @T.prim_func
    def program(X: T.Tensor((12, 64), F32), Y: T.Tensor((12, 64), F32)):
        with T.Kernel(1, threads=64):
            for i in T.serial(1, 12):
                for j in T.Parallel(64):
                    Y[i, j] = Y[i - 1, 63 - j] + X[i, j]

    hopper.like_serial_reading(program, integers(12, 64), integers(12, 64))


def test_a_copy_in_flight_is_fenced_before_tma_overwrites_its_tensor(hopper):
    @T.prim_func
    def program(X: T.Tensor((256, 16), F32), Y: T.Tensor((256,), I32)):
        with T.Kernel(1, threads=128):
            staged = T.alloc_shared((128, 16), F32)
            for i, j in T.Parallel(128, 16):
                staged[i, j] = X[i + 1, j]
            T.copy(Y[0], Y[64:192])
            T.tma_copy(staged, X[128:, :])
            T.tma_store_wait(0, read=False)

    x, y = integers(256, 16).float(), integers(256).int()
    expected = torch.cat([x[:128], x[1:129]])
    hopper(program, x, y)
    assert_equal(x, expected)


def test_a_load_does_not_pass_a_store_that_waits_for_its_neighbour(hopper):
    @T.prim_func
    def program(Y: T.Tensor((256,), F32)):
        with T.Kernel(1, threads=64):
            for j in T.Parallel(64):
                Y[4 * j + 1] = 1
                Y[4 * j + 2] = Y[4 * j + 3]
                Y[4 * j + 3] = Y[4 * j + 1] * 2

    hopper.like_serial_reading(program, integers(256))


def test_a_condition_on_data_in_an_arm_that_some_unrolled_iterations_skip(hopper):
    @T.prim_func
    def program(X: T.Tensor((64, 4), F32), Y: T.Tensor((64, 4), F32)):
        with T.Kernel(1, threads=64):
            for j in T.Parallel(64):
                for k in T.unroll(4):
                    if k > 0:
                        Y[j, 1] += X[j, k]
                    elif Y[j, 0] > 0:
                        Y[j, 2] = X[j, 3]

    hopper.like_serial_reading(program, integers(64, 4), integers(64, 4))


@pytest.mark.parametrize("rows", [72, 75])
def test_blocks_follow_the_rows_that_they_store_if_those_are_unaligned(hopper, rows):
    @T.prim_func
    def program(X: T.Tensor((rows, 40), BF16), Y: T.Tensor((40, rows), BF16)):
        with T.Kernel(2, 3, threads=128) as (bx, by):
            for j, i in T.Parallel(32, 32):
                Y[bx * 32 + j, by * 32 + i] = X[by * 32 + i, bx * 32 + j]

    x = integers(rows, 40, limit=99).bfloat16()
    kernel = hopper(program, x, y := x.new_zeros(40, rows))
    assert_equal(y, x.T)
    assert ("column by column" in kernel.explain()) == (rows == 75)
