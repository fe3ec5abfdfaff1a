"""Plain programs on sm_100a: where their accumulators are, and who starts their gemms."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks
from programs import check_matmul

import tilec
import tilec.language as T


def has_mma_warp(kernel):
    return "and an MMA warp" in kernel.explain()


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "float8_e4m3fn"])
def test_every_type_in_either_order(blackwell, dtype, transpose_a, transpose_b):
    choices = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    kernel = check_matmul(blackwell, 144, 80, 96, dtype, tile=(128, 64, 32), **choices)
    assert count(kernel, "tcgen05.mma") and not count(kernel, "mma.sync")


@pytest.mark.parametrize(
    ("tile", "threads", "load"),
    [
        ((64, 8, 16), 128, "16x256b"),
        ((128, 72, 16), 128, "32x32b"),
        ((128, 64, 48), 256, "16x256b"),
        ((192, 32, 16), 384, "16x256b"),
        ((256, 32, 16), 128, "32x32b"),
        ((64, 8, 16), 256, "16x128b"),
        ((128, 384, 16), 512, "16x256b"),
    ],
)
def test_tiles_and_threads(blackwell, tile, threads, load):
    kernel = check_matmul(blackwell, 200, 136, 80, tile=tile, threads=threads)
    assert has_mma_warp(kernel) and count(kernel, "tcgen05.ld") == count(kernel, load) > 0


@pytest.mark.parametrize(("threads", "has_stmatrix"), [(128, False), (256, True)])
def test_stores_match_the_shape_of_the_load(blackwell, threads, has_stmatrix):
    kernel = check_matmul(
        blackwell, 128, 128, 32, tile=(128, 128, 32), threads=threads, accumulator="float16"
    )
    assert count(kernel, "tensor.global.shared") and bool(count(kernel, "stmatrix")) == has_stmatrix


@pytest.mark.parametrize("rows", [64, 128])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8", "float8_e5m2"])
def test_left_operand_from_registers_goes_through_tensor_memory(blackwell, dtype, rows):
    kernel = check_matmul(blackwell, 130, 40, 96, dtype, tile=(rows, 32, 64), scopes=("fragment", "shared"))
    assert count(kernel, "tcgen05.st") and not count(kernel, "mma.sync")


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ({"tile": (48, 64, 32)}, "48 rows are not a multiple of 64"),
        ({"tile": (64, 64, 24)}, "K is not a multiple of 16"),
        ({"threads": 96}, "not whole warpgroups"),
        ({"tile": (256, 264, 16), "threads": 512}, "would need 544 of its 512 columns"),
    ],
)
def test_other_gemms_stay_in_registers_and_say_why(blackwell, choices, reason):
    kernel = check_matmul(blackwell, 100, 72, 64, **choices)
    assert reason in remarks(kernel) and not count(kernel, "tcgen05")


def test_a_wide_tile_leaves_in_pieces(blackwell):
    kernel = check_matmul(blackwell, 500, 300, 32, tile=(256, 256, 32), threads=256)
    assert count(kernel, "tcgen05.ld") == 2 and "spills: 0 bytes" in kernel.explain()


def test_no_more_blocks_fit_on_a_processor_than_have_columns(blackwell):
    kernel = check_matmul(blackwell, 128, 128, 16, tile=(128, 128, 16))
    (site,) = kernel.variant.host.sites
    assert "constant 256 : i32" in kernel.asm["gpu"] and 228 * 1024 // (site.shared_bytes + 1024) == 2


def steps_program(body, steps=None):
    """Runs `body(step, a, b, c)` with new tiles in each step, and stores twice `c`."""
    K = T.dynamic("K") if steps is None else 32 * steps

    @T.prim_func
    def program(A: T.Tensor((512, K), "float16"), B: T.Tensor((32, K), "float16"), C: T.Tensor((512, 32))):
        with T.Kernel(4) as bx:
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((128, 32), "float32")
            T.clear(c)
            for step in T.Pipelined(K // 32 - 1, num_stages=2):
                T.copy(A[bx * 128, step * 32], a)
                T.copy(B[0, step * 32], b)
                body(step, a, b, c)
            for i, j in T.Parallel(128, 32):
                C[bx * 128 + i, j] = 2 * c[i, j]

    return program


@T.macro
def adds(step, a, b, c):
    T.gemm(a, b, c, transpose_B=True)


@T.macro
def adds_twice(step, a, b, c):
    T.gemm(a, b, c, transpose_B=True)
    T.gemm(a, b, c)


@T.macro
def skips_the_first(step, a, b, c):
    if step > 0:
        T.gemm(a, b, c, transpose_B=True)


@T.macro
def rescales(step, a, b, c):
    for i, j in T.Parallel(128, 32):
        c[i, j] = -c[i, j]
    T.gemm(a, b, c, transpose_B=True)


@T.macro
def restarts(step, a, b, c):
    T.gemm(a, b, c, transpose_B=True, clear_accum=step == 2)
    if step == 1:
        c[3, 5] = 7


@T.macro
def consults_an_operand(step, a, b, c):
    T.gemm(a, b, c, transpose_B=True, clear_accum=b[17, 4] <= 0)


@T.macro
def promotes(step, a, b, c):
    part = T.alloc_fragment((128, 32), "float32")
    T.clear(part)
    T.gemm(a, b, part, transpose_B=True)
    for i, j in T.Parallel(128, 32):
        c[i, j] += part[i, j] * step + a[i, j]


@T.macro
def masks_first(step, a, b, c):
    part = T.alloc_fragment((128, 32), "float32")
    for i, j in T.Parallel(128, 32):
        part[i, j] = T.if_then_else(step * 32 + j <= i + 40, 0, -T.infinity("float32"))
    T.gemm(a, b, part, transpose_B=True)
    T.gemm(a, b, part)
    for i, j in T.Parallel(128, 32):
        c[i, j] = T.max(c[i, j], part[i, j])


@T.macro
def chains(step, a, b, c):
    first, narrow = T.alloc_fragment((128, 32), "float32"), T.alloc_fragment((128, 32), "float16")
    T.gemm(a, b, first, transpose_B=True, clear_accum=True)
    T.copy(first, narrow)
    T.gemm(narrow, b, c)


@T.macro
def chains_unconverted(step, a, b, c):
    first = T.alloc_fragment((128, 32), "float16")
    T.gemm(a, b, first, transpose_B=True, clear_accum=True)
    T.gemm(first, b, c)


@T.macro
def takes_halves(step, a, b, c):
    T.gemm(a, b[:16, :], c[:, 16:], transpose_B=True)
    T.gemm(a, b, c)


@pytest.mark.parametrize(
    ("body", "is_issued"),
    [(adds, True), (adds_twice, True), (skips_the_first, False), (rescales, False), (restarts, False),
     (promotes, True), (masks_first, True), (chains, True), (chains_unconverted, True),
     (takes_halves, False), (consults_an_operand, False)],
    ids=lambda each: getattr(each, "__name__", None),
)  # fmt: skip
def test_a_sum_means_its_serial_reading_for_any_number_of_steps(blackwell, body, is_issued):
    program = steps_program(body)
    for steps in (1, 2, 6):
        a, b = (integers(rows, 32 * steps, dtype=torch.float16) for rows in (512, 32))
        kernel = blackwell.like_serial_reading(program, a, b, torch.full((512, 32), 77.0))
    assert has_mma_warp(kernel) == is_issued and count(kernel, "tcgen05.mma")


@pytest.mark.parametrize(
    "key", ["TILEC_DISABLE_TENSOR_MEMORY", "TILEC_DISABLE_ISSUER", "TL_DISABLE_WARP_SPECIALIZED"]
)
def test_switches(blackwell, key):
    a, b, c = (
        integers(512, 160, dtype=torch.float16),
        integers(32, 160, dtype=torch.float16),
        torch.empty(512, 32),
    )
    kernel = blackwell(steps_program(adds, 5), a, b, c, pass_configs={tilec.PassConfigKey[key]: True})
    assert_equal(c, 2 * a[:, :128].double() @ b[:, :128].double().T)
    assert not has_mma_warp(kernel) and bool(count(kernel, "tcgen05")) == (
        key != "TILEC_DISABLE_TENSOR_MEMORY"
    )


def test_an_accumulator_that_is_a_left_operand_is_copied_in_every_step(blackwell):
    @T.prim_func
    def program(A: T.Tensor((128, 32), "float16"), C: T.Tensor((128, 32))):
        with T.Kernel(1):
            a = T.alloc_shared((128, 32), "float16")
            first, c = T.alloc_fragment((128, 32), "float16"), T.alloc_fragment((128, 32), "float32")
            T.copy(A, a)
            T.clear(first)
            T.clear(c)
            for _ in T.serial(3):
                T.gemm(a, a[:32, :], first)
                T.gemm(first, a[:32, :], c)
            T.copy(c, C)

    blackwell.like_serial_reading(program, integers(128, 32, dtype=torch.float16), torch.empty(128, 32))


def test_unlike_gemms_into_one_accumulator_wait_for_each_other(blackwell):
    @T.prim_func
    def program(
        A: T.Tensor((128, 96), "float16"), B: T.Tensor((128, 96), "float8_e4m3fn"), C: T.Tensor((128, 128))
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((128, 32), "float8_e4m3fn")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[0, step * 32], a)
                T.copy(B[0, step * 32], b)
                T.gemm(a, a, c, transpose_B=True)
                T.gemm(b, b, c, transpose_B=True)
            T.copy(c, C)

    a, b = (integers(128, 96, dtype=dtype) for dtype in (torch.float16, torch.float8_e4m3fn))
    assert "not all whole and alike" in remarks(
        blackwell.like_serial_reading(program, a, b, torch.empty(128, 128))
    )


def test_a_fragment_that_outlasts_the_epilogue_is_not_split(blackwell):
    @T.prim_func
    def program(A: T.Tensor((128, 16), "float16"), C: T.Tensor((2, 128, 96))):
        with T.Kernel(1):
            a = T.alloc_shared((128, 16), "float16")
            c, total = T.alloc_fragment((128, 96), "float32"), T.alloc_fragment((128, 96), "float32")
            T.copy(A, a)
            for step in T.serial(2):
                T.gemm(a, a[:96, :], c, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, 96):
                    total[i, j] = c[i, j] + (total[i, j] if step > 0 else 0)
                    C[step, i, j] = total[i, j]

    kernel = blackwell.like_serial_reading(
        program, integers(128, 16, dtype=torch.float16), torch.empty(2, 128, 96)
    )
    assert "`total` keeps values from before" in remarks(kernel)


def test_each_group_of_threads_multiplies_by_itself(blackwell):
    @T.prim_func
    def program(A: T.Tensor((128, 32), "float16"), C: T.Tensor((2, 128, 128))):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((128, 32), "float16")
            T.copy(A, a)
            for group in (0, 1):
                with T.ws(group):
                    c = T.alloc_fragment((128, 128), "float32")
                    T.fill(c, group)
                    T.gemm(a, a, c, transpose_B=True)
                    T.copy(c, C[group, :, :])
            T.clear(a)

    kernel = blackwell.like_serial_reading(
        program, integers(128, 32, dtype=torch.float16), torch.empty(2, 128, 128)
    )
    assert count(kernel, "tcgen05.mma") == 4


def test_a_copy_is_fenced_after_the_barrier_that_tells_of_a_gemm(blackwell):
    """One warp awaits the second gemm. The others learn of it after the next step's first copy."""

    @T.prim_func
    def main(Q: T.Tensor((64, 48), "float16"), K: T.Tensor((48, 48), "float16"), Out: T.Tensor((112, 48))):
        with T.Kernel(1, threads=128):
            q, out = T.alloc_shared((64, 48), "float16"), T.alloc_fragment((64, 48), "float32")
            k, v = T.alloc_shared((16, 48), "float16"), T.alloc_shared((16, 48), "float16")
            scores, weights = T.alloc_fragment((64, 16), "float32"), T.alloc_fragment((64, 16), "float16")
            T.copy(Q, q)
            T.clear(out)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(K[step * 16, 0], k)
                T.copy(K[step * 16, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, weights)
                T.gemm(weights, v, out)
                T.copy(v, Out[64 + step * 16, 0])
            T.copy(out, Out[0, 0])

    inputs = (integers(rows, 48, dtype=torch.float16) for rows in (64, 48))
    assert has_mma_warp(blackwell.like_serial_reading(main, *inputs, torch.zeros(112, 48)))
