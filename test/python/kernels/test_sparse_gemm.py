"""2:4 sparse gemms, against dense products in PyTorch."""

import itertools

import pytest
import torch
from harness import Runner, assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec.errors import SimulationError, TilecError
from tilec.targets.nvidia.cluster import pair_blocks
from tilec.utils.cutlass_metadata import make_cutlass_metadata_layout
from tilec.utils.sparse import compress, get_e_factor, randint_semi_sparse

DTYPES = ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2", "int8", "uint8"]
WORDS = ["uint8", "int16", "int32"]
ON_GPU = torch.cuda.is_available()


def on(target, device):
    """Only NVIDIA's older targets run on the GPU."""
    return Runner(target, device if target in ("sm_80", "sm_90a") else "cpu")


def sparse_integers(rows, columns, dtype):
    """Some groups have one element or none, since zero is among the values."""
    return randint_semi_sparse(rows, columns, 0 if dtype == "uint8" else -2, 3, dtype, "cpu")


def check(
    run, size, tile, dtype="float16", word="int16", *,
    transposes="", fragments="", threads=128, stages=2, total=None, gemm=T.gemm_sp,
):  # fmt: skip
    """`transposes` and `fragments` name operands among a, e and b."""
    (M, N, K), (m, n, k), depth = size, tile, get_e_factor(dtype, word)
    total = total or ("int32" if "int" in dtype else "float32")
    flags = {f"transpose_{name.upper()}": name in transposes for name in "aeb"}

    def stored(name, *pair):
        return pair[::-1] if name in transposes else pair

    def allocate(name, shape, type):
        return (T.alloc_fragment if name in fragments else T.alloc_shared)(stored(name, *shape), type)

    @T.prim_func
    def program(
        A: T.Tensor(stored("a", M, K // 2), dtype),
        E: T.Tensor(stored("e", M, K // depth), word),
        B: T.Tensor(stored("b", K, N), dtype),
        C: T.Tensor((M, N), total),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (bx, by):
            a, b = allocate("a", (m, k // 2), dtype), allocate("b", (k, n), dtype)
            e, c = allocate("e", (m, k // depth), word), T.alloc_fragment((m, n), total)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                T.copy(A[stored("a", by * m, step * k // 2)], a)
                T.copy(E[stored("e", by * m, step * k // depth)], e)
                T.copy(B[stored("b", step * k, bx * n)], b)
                gemm(a, e, b, c, **flags)
            T.copy(c, C[by * m, bx * n])

    a, b = sparse_integers(M, K, dtype), integers(K, N, dtype=T.dtype(dtype).as_torch())
    operands = zip("aeb", (*compress(a, word), b), strict=True)
    c = torch.zeros(M, N, dtype=T.dtype(total).as_torch())
    kernel = run(program, *(x.T.contiguous() if name in transposes else x for name, x in operands), c)
    # Sums of such small integers are exact in float32.
    assert_equal(c, a.float() @ b.float())
    return kernel


def some(cases, step):
    """The simulator runs a sample of them, and a GPU runs them all."""
    return list(cases)[:: 1 if ON_GPU else step]


@pytest.mark.parametrize(("dtype", "word"), some(itertools.product(DTYPES, WORDS), 4))
@pytest.mark.parametrize(("target", "instruction"), [("sm_80", "nvvm.mma.sp"), ("sm_90a", "metadata %")])
def test_every_type_and_metadata(device, target, instruction, dtype, word):
    kernel = check(on(target, device), (64, 16, 256), (64, 16, 128), dtype, word, transposes="b")
    assert count(kernel, instruction) and kernel.asm["cubin"]


@pytest.mark.parametrize(
    ("target", "transposes", "fragments"),
    some(itertools.product(["sm_80", "sm_90a"], ["", "a", "e", "aeb"], ["", "a", "e", "aeb"]), 7),
)
def test_transposes_and_placements(device, target, transposes, fragments):
    check(on(target, device), (128, 32, 128), (128, 32, 64), transposes=transposes, fragments=fragments)


@pytest.mark.parametrize(
    ("target", "tile", "threads", "dtype"),
    [
        ("sm_90a", (64, 32, 32), 256, "float16"),
        ("sm_90a", (64, 32, 96), 128, "bfloat16"),
        ("sm_90a", (24, 20, 48), 64, "float16"),
        ("sm_80", (40, 8, 80), 96, "int8"),
        ("sm_80", (16, 8, 24), 32, "float32"),
    ],
)
def test_sizes_that_nothing_divides(device, target, tile, threads, dtype):
    check(on(target, device), (tile[0] + 6, tile[1] + 8, tile[2] + 16), tile, dtype, "uint8", threads=threads)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_half_accumulator(device, target):
    check(on(target, device), (64, 16, 64), (64, 16, 64), total="float16")


@pytest.mark.parametrize("target", ["sm_100a", "sm_120"])
def test_blackwell_takes_ordered_metadata(target):
    kernel = check(Runner(target, "cpu"), (64, 16, 128), (64, 16, 64))
    assert "mma.sp::ordered_metadata" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("target", "dtype", "word", "options"),
    [
        ("gfx942", "float16", "int16", {"transposes": "ae"}),
        ("gfx942", "float32", "uint8", {"fragments": "ae"}),
        ("sm_80", "int16", "int16", {}),
        ("sm_80", "float8_e4m3fn", "int16", {"threads": 48}),
    ],
)
def test_decompresses_where_no_instruction_fits(device, target, dtype, word, options):
    kernel = check(on(target, device), (32, 16, 64), (32, 16, 32), dtype, word, **options)
    assert "decompresses" in remarks(kernel)


@pytest.mark.parametrize("block_k", [64, 128])
def test_plain_program_takes_hoppers_fast_path(hopper, block_k):
    size, tile = ((2048, 2048, 1792), (128, 64)) if ON_GPU else ((64, 16, 8 * block_k), (64, 16))
    kernel = check(hopper, size, (*tile, block_k))
    assert count(kernel, "persistent") and not count(kernel, "device_async_copy")
    assert " not " not in remarks(kernel) and " stages" in remarks(kernel)
    # A wgmma reads the registers of its metadata until it ends, so the next step must not load them sooner.
    assert not count(kernel, "wgmma_wait pending 1")
    (assembly,) = (each.assembly for each in kernel.variant.lowered.kernels.values())
    assert assembly.stack_bytes == 0 and not assembly.serialized_wgmma


def test_long_gemm_on_a_full_grid_shares_b(hopper, monkeypatch):
    if not ON_GPU:
        # The simulator has time for only a few blocks.
        monkeypatch.setattr(pair_blocks, "_LEAST_WAVES", 0)
    size, tile = ((2200, 2048, 2048), (128, 64, 64)) if ON_GPU else ((100, 16, 1024), (64, 16, 32))
    kernel = check(hopper, size, tile)
    assert count(kernel, "multicast_mask") == 1 and "clusters of two" in remarks(kernel)


def test_reference_interpreter():
    def interpret(program, *tensors):
        tilec.compile(program, execution_backend="reference")(*tensors)

    for dtype, word, transposes in [
        ("float16", "int16", ""),
        ("float32", "int32", "ae"),
        ("int8", "uint8", "b"),
    ]:
        check(interpret, (24, 8, 96), (16, 8, 64), dtype, word, transposes=transposes)


def test_explicit_wgmma(hopper):
    def awaited(*operands, **flags):
        T.wgmma_gemm_sp(*operands, **flags)
        T.wait_wgmma(0)

    check(hopper, (64, 16, 128), (64, 16, 64), stages=0, gemm=awaited)


def test_older_spelling_transposes_b_before_e(hopper):
    def older(a, e, b, c, **flags):
        T.gemm_sp_v2(a, e, b, c, False, True, False, T.GemmWarpPolicy.FullRow)

    check(hopper, (64, 16, 64), (64, 16, 64), transposes="b", gemm=older)


def one_tile(body, threads=128):
    @T.prim_func
    def program(
        A: T.Tensor((128, 64), "float16"),
        E: T.Tensor((128, 8), "int16"),
        B: T.Tensor((128, 32), "float16"),
        C: T.Tensor((128, 32), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((128, 32), "float16")
            e, c = T.alloc_shared((128, 8), "int16"), T.alloc_fragment((128, 32), "float32")
            T.copy(A, a)
            T.copy(E, e)
            T.copy(B, b)
            body(a, e, b, c)
            T.copy(c, C)

    return program


def check_one_tile(run, body):
    a, b, c = sparse_integers(128, 128, "float16"), integers(128, 32, dtype=torch.half), torch.zeros(128, 32)
    kernel = run(one_tile(body), *compress(a), b, c)
    assert_equal(c, a.double() @ b.double())
    return kernel


def test_slices_and_clearing(hopper):
    @T.macro
    def by_quarters(a, e, b, c):
        for k in T.serial(4):
            parts = a[:, k * 16 : k * 16 + 16], e[:, k * 2 : k * 2 + 2], b[k * 32 : k * 32 + 32, :]
            T.gemm_sp(*parts, c, clear_accum=k == 0)

    check_one_tile(hopper, by_quarters)


@pytest.mark.parametrize("skipped", [8, 16])
def test_b_in_panels_narrower_than_a_step(hopper, skipped):
    @T.macro
    def shifted(a, e, b, c):
        rows = T.alloc_shared((32, 128 + skipped), "float16")
        T.transpose(b, rows[:, skipped:])
        T.gemm_sp(a, e, rows[:, skipped:], c, transpose_B=True, clear_accum=True)

    check_one_tile(hopper, shifted)


def test_registers_that_outlast_a_loop_beside_dense_gemms(hopper):
    @T.macro
    def and_back(a, e, b, c):
        kept, positions = T.alloc_fragment((128, 64), "float16"), T.alloc_fragment((128, 8), "int16")
        negated = T.alloc_shared((128, 32), "float16")
        T.copy(a, kept)
        T.copy(e, positions)
        for i, j in T.Parallel(128, 32):
            negated[i, j] = -b[i, j]
        T.gemm_sp(a, e, b, c, clear_accum=True)
        for _ in T.serial(5):
            T.gemm_sp(kept, positions, negated, c)
            T.gemm(a, b[:64, :], c)
            T.gemm_sp(kept, positions, b, c)
            T.gemm(a, negated[:64, :], c)

    check_one_tile(hopper, and_back)


def test_into_tensor_memory(blackwell):
    @T.macro
    def explicit(a, e, b, c):
        total, done = T.alloc_tmem((128, 32), "float32"), T.alloc_barrier(1)
        T.tcgen05_gemm_sp(a, e, b, total, clear_accum=True)
        T.tcgen05_mma_arrive(done)
        T.mbarrier_wait_parity(done, 0)
        T.copy(total, c)

    assert count(check_one_tile(blackwell, explicit), "tcgen05.mma")


@pytest.mark.parametrize("arch", ["8.0", "9.0"])
def test_metadata_in_cutlass_order(hopper, arch):
    a, b, c = sparse_integers(128, 128, "float16"), integers(128, 16, dtype=torch.half), torch.zeros(128, 16)
    kept, words = compress(a, transposed=False, arch=arch, block_k=64)
    word, width = T.dtype(words.dtype), words.shape[1] // 2

    @T.prim_func
    def program(
        A: T.Tensor((128, 64), "float16"),
        E: T.Tensor(tuple(words.shape), word),
        B: T.Tensor((128, 16), "float16"),
        C: T.Tensor((128, 16), "float32"),
    ):
        with T.Kernel(2) as bx:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 16), "float16")
            e, c = T.alloc_shared((64, width), word), T.alloc_fragment((64, 16), "float32")
            T.annotate_layout({x: make_cutlass_metadata_layout(x, arch=arch, block_k=64) for x in (E, e)})
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(E[bx * 64, k * width], e)
                T.copy(A[bx * 64, k * 32], a)
                T.copy(B[k * 64, 0], b)
                T.gemm_sp(a, e, b, c)
            T.copy(c, C[bx * 64, 0])

    hopper(program, kept, words, b, c)
    assert_equal(c, a.double() @ b.double())


def test_simulator_refuses_positions_that_do_not_ascend(monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    program = one_tile(lambda *operands: T.gemm_sp(*operands, clear_accum=True))
    a, e = torch.ones(128, 64).half(), torch.full((128, 8), 0x4454, dtype=torch.int16)
    with pytest.raises(SimulationError, match="metadata 0b0101 does not give two ascending positions"):
        Runner("sm_90a", "cpu")(program, a, e, torch.ones(128, 32).half(), torch.zeros(128, 32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda a, e, b, c: T.gemm_sp(a[:, :32], e, b, c), "`a` stands for 64 and `b` has 128"),
        (lambda a, e, b, c: T.gemm_sp(a, e[:, :4], b, c), r"needs it of shape \(128, 8\)"),
        (lambda a, e, b, c: T.gemm_sp(a, e, b, c, transpose_E=True), "check transpose_E"),
        (lambda a, e, b, c: T.gemm_sp(a, a, b, c), "must be integers of 8, 16 or 32 bits"),
        (
            lambda a, e, b, c: T.gemm_sp(a[:, :4], e, b[:8, :], c),
            "covers 16 of K, but T.gemm_sp has a K of 8",
        ),
        (lambda a, e, b, c: T.gemm_sp(a, e, b, c, False, False, T.GemmWarpPolicy.FullRow), "name them"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(TilecError, match=message) as refusal:
        tilec.compile(one_tile(body))
    assert "test_sparse_gemm.py" in str(refusal.value)
