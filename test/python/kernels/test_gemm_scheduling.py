"""The passes that move, cut up, swap and reassign wgmmas fire where they should, and change no result."""

import pytest
import torch
from harness import count, integers, remarks

import tilec
import tilec.language as T
from tilec import PassConfigKey as Key

STEPS = 3
HALF = torch.float16


def promoted(m=128, n=256, k=32, threads=256, stages=2, transposes=True):
    """Each step's product is scaled by rows, and added to the sums."""

    @T.prim_func
    def program(
        A: T.Tensor((m, STEPS * k), "float16"),
        B: T.Tensor((n, STEPS * k) if transposes else (STEPS * k, n), "float16"),
        Scales: T.Tensor((STEPS, m)),
        C: T.Tensor((m, n)),
    ):
        with T.Kernel(1, threads=threads):
            a, b = (
                T.alloc_shared((m, k), "float16"),
                T.alloc_shared((n, k) if transposes else (k, n), "float16"),
            )
            scales, doubled = T.alloc_shared((m,), "float32"), T.alloc_fragment((m,), "float32")
            product, c = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), "float32")
            T.clear(c)
            for step in T.Pipelined(STEPS, num_stages=stages):
                T.copy(Scales[step, 0], scales)
                T.copy(A[0, step * k], a)
                T.copy(B[0, step * k] if transposes else B[step * k, 0], b)
                for i in T.Parallel(m):
                    doubled[i] = 2 * scales[i]
                T.gemm(a, b, product, transpose_B=transposes, clear_accum=True)
                for i, j in T.Parallel(m, n):
                    c[i, j] += product[i, j] * doubled[i]
            T.copy(c, C)

    b = integers(*((n, STEPS * k) if transposes else (STEPS * k, n)), dtype=HALF)
    return program, integers(m, STEPS * k, dtype=HALF), b, integers(STEPS, m), torch.zeros(m, n)


@pytest.mark.parametrize("transposes", [True, False])
def test_a_wide_product_is_promoted_in_pieces_without_spills(hopper, transposes):
    kernel = hopper.like_serial_reading(*promoted(transposes=transposes))
    for said in ("128 columns at a time", "starts early", "`scales` comes in the channel of `a`"):
        assert said in remarks(kernel)
    assert "spills: 0 bytes" in kernel.explain() and count(kernel, "nvvm.pmevent") == 1


def test_scales_in_a_tensor_are_loaded_a_step_early(hopper):
    @T.prim_func
    def program(
        A: T.Tensor((64, 16 * STEPS), "float16"), Scales: T.Tensor((64, STEPS)), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 16), "float16")
            product, c = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(product)
            T.clear(c)
            for step in T.Pipelined(STEPS, num_stages=2):
                T.copy(A[0, step * 16], a)
                T.gemm(a, a, product, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    c[i, j] += product[i, j] * Scales[i, step] * Scales[5 + j // 64, step]
                T.clear(product)
            T.copy(c, C)

    inputs = integers(64, 16 * STEPS, dtype=HALF), integers(64, STEPS), torch.zeros(64, 64)
    kernel = hopper.like_serial_reading(program, *inputs)
    assert "loads the next one's elements of `Scales`" in remarks(kernel)


def test_a_product_that_fits_stays_whole():
    assert "at a time" not in remarks(tilec.compile(promoted(n=128)[0], target="sm_90a"))


def narrow(depth=384, keys=32, width=128, threads=256, allocate_weights=T.alloc_shared, stages=2):
    """Like attention with one band of rows. The factors are 1 in the second step, and there alone."""

    @T.prim_func
    def program(
        Q: T.Tensor((64, depth), "float16"),
        K: T.Tensor((STEPS * keys, depth), "float16"),
        V: T.Tensor((STEPS * keys, width), "float16"),
        Out: T.Tensor((64, width)),
        Totals: T.Tensor((64,)),
    ):
        with T.Kernel(1, threads=threads):
            q, k = T.alloc_shared((64, depth), "float16"), T.alloc_shared((keys, depth), "float16")
            v, p = T.alloc_shared((keys, width), "float16"), allocate_weights((64, keys), "float16")
            s, out = T.alloc_fragment((64, keys), "float32"), T.alloc_fragment((64, width), "float32")
            factor, total = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q, q)
            T.clear(out)
            T.clear(total)
            for step in T.Pipelined(STEPS, num_stages=stages):
                T.copy(K[step * keys, 0], k)
                T.copy(V[step * keys, 0], v)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.reduce_max(s, factor, dim=1)
                for i in T.Parallel(64):
                    factor[i] = T.Select((step != 1) & (factor[i] > 15), -2.0, 1.0)
                for i, j in T.Parallel(64, width):
                    out[i, j] *= factor[i]
                T.reduce_sum(s, total, dim=1, clear=False)
                T.copy(s, p)
                T.gemm(p, v, out)
            for i, j in T.Parallel(64, width):
                Out[i, j] = out[i, j] + total[i]
            T.copy(total, Totals)

    shapes = (64, depth), (STEPS * keys, depth), (STEPS * keys, width)
    inputs = (integers(*shape, dtype=HALF, limit=1) for shape in shapes)
    return program, *inputs, torch.zeros(64, width), torch.zeros(64)


@pytest.mark.parametrize(("allocate", "width"), [(T.alloc_shared, 512), (T.alloc_fragment, 256)])
def test_one_warpgroup_runs_a_narrow_gemm(hopper, allocate, width):
    said = remarks(hopper.like_serial_reading(*narrow(width=width, allocate_weights=allocate)))
    assert "one warpgroup runs this gemm" in said and ("is all ones" in said) == (width == 512)


def test_a_shallow_gemm_stays_with_all_the_warpgroups():
    said = remarks(tilec.compile(narrow(depth=64, width=256)[0], target="sm_90a"))
    assert "each take a few columns of this gemm, because one alone would save about" in said


def exchanging(keys=128, queries=64, depth=32, threads=256, stages=2, blocks=1):
    """Like attention's gradient: one gemm reads each warpgroup's own rows of `ds`, and one reads them all."""

    @T.prim_func
    def program(
        K: T.Tensor((blocks * keys, depth), "float16"),
        Q: T.Tensor((STEPS * queries, depth), "float16"),
        Dots: T.Tensor((STEPS * queries,)),
        dQ: T.Tensor((STEPS * queries, depth)),
        dK: T.Tensor((blocks * keys, depth)),
        steps: T.int32,
    ):
        with T.Kernel(blocks, threads=threads) as bx:
            k, q = T.alloc_shared((keys, depth), "float16"), T.alloc_shared((queries, depth), "float16")
            dots, ds = T.alloc_shared((queries,), "float32"), T.alloc_shared((keys, queries), "float16")
            s, dq = (
                T.alloc_fragment((keys, queries), "float32"),
                T.alloc_fragment((queries, depth), "float32"),
            )
            dk = T.alloc_fragment((keys, depth), "float32")
            T.copy(K[bx * keys, 0], k)
            T.clear(dk)
            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(Q[step * queries, 0], q)
                T.copy(Dots[step * queries], dots)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                for j, i in T.Parallel(keys, queries):
                    ds[j, i] = s[j, i] - dots[i]
                T.gemm(ds, k, dq, transpose_A=True, clear_accum=True)
                T.gemm(ds, q, dk)
                T.atomic_add(dQ[step * queries, 0], dq)
            T.copy(dk, dK[bx * keys, 0])

    k, q = integers(blocks * keys, depth, dtype=HALF), integers(STEPS * queries, depth, dtype=HALF)
    return program, k, q, integers(STEPS * queries), torch.zeros(q.shape), torch.zeros(k.shape)


def test_a_computed_operand_comes_from_registers_or_through_a_channel(hopper):
    said = remarks(hopper.like_serial_reading(*exchanging(), STEPS))
    assert "pass `ds` to each other through a channel" in said
    assert "takes `ds` from the registers that stored it" in said


def test_the_switch_leaves_gemms_as_they_are():
    for program in (promoted(n=128)[0], exchanging()[0]):
        kernel = tilec.compile(
            program, target="sm_90a", pass_configs={Key.TILEC_DISABLE_GEMM_SCHEDULING: True}
        )
        assert not any(word in remarks(kernel) for word in ("channel", "starts early", "that stored it"))


def few_rows(m=48, n=128, k=64, threads=128, transpose_a=False, transpose_b=True, in_registers=""):
    """The result's last rows and columns are cut off, and its rows are summed."""
    a_shape, b_shape = ((k, m) if transpose_a else (m, k)), ((n, k) if transpose_b else (k, n))

    @T.prim_func
    def program(
        A: T.Tensor((STEPS, *a_shape), "float16"),
        B: T.Tensor((STEPS, *b_shape), "float16"),
        C: T.Tensor((m - 3, n - 8)),
        Totals: T.Tensor((m,)),
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared(a_shape, "float16"), T.alloc_shared(b_shape, "float16")
            held = T.alloc_fragment(a_shape if in_registers == "a" else b_shape, "float16")
            c, total = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m,), "float32")
            T.clear(c)
            for step in T.Pipelined(STEPS, num_stages=2):
                T.copy(A[step, 0, 0], a)
                T.copy(B[step, 0, 0], b)
                if in_registers:
                    T.copy(a if in_registers == "a" else b, held)
                operands = (held if in_registers == "a" else a), (held if in_registers == "b" else b)
                T.gemm(*operands, c, transpose_A=transpose_a, transpose_B=transpose_b)
            T.copy(c, C[0, 0])
            T.reduce_sum(c, total, dim=1)
            T.copy(total, Totals)

    a, b = (integers(STEPS, *shape, dtype=HALF) for shape in (a_shape, b_shape))
    return program, a, b, torch.zeros(m - 3, n - 8), torch.zeros(m)


@pytest.mark.parametrize(
    "options",
    [
        {"m": 24, "transpose_a": True, "transpose_b": False},
        {"m": 96, "in_registers": "a", "threads": 256},
        {"m": 64, "in_registers": "b"},
    ],
    ids=str,
)
def test_swapped_operands_let_a_gemm_use_wgmma(hopper, options):
    kernel = hopper.like_serial_reading(*few_rows(**options))
    assert "operands are swapped" in remarks(kernel) and not count(kernel, "nvgpu.mma.sync")


def test_operands_are_not_swapped_where_that_would_lose_or_is_switched_off():
    small = tilec.compile(few_rows(m=16, n=64, k=16)[0], target="sm_90a")
    assert "operands are not swapped, because wgmma would take" in remarks(small)
    configs = {Key.TILEC_DISABLE_OPERAND_SWAPPING: True}
    assert not count(tilec.compile(few_rows()[0], target="sm_90a", pass_configs=configs), "nv.wgmma")
