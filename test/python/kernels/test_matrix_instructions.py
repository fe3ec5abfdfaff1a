"""`ldmatrix`, `mma.sync` and MFMA, written out and through the emitters."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec.intrinsics import MatrixCoreIntrinEmitter, TensorCoreIntrinEmitter, legacy, mma_store_index_map


@pytest.fixture
def nvidia(run):
    if run.target not in ("sm_80", "sm_90a"):
        pytest.skip("these are NVIDIA's, and sm_89 adds nothing")
    return run


def dealt(rows, matrices, transposed):
    """What PTX says that each lane gets, from the row of 8 values that each lane points at."""
    tiles = rows[: 8 * matrices].view(matrices, 8, 8)
    return (tiles.mT if transposed else tiles).reshape(matrices, 32, 2).transpose(0, 1).reshape(32, -1)


@pytest.mark.parametrize(("matrices", "transposed"), [(1, False), (2, True), (4, False), (4, True)])
@pytest.mark.parametrize("shift", [0, 3])
def test_ldmatrix_deals_out_rows_even_if_they_are_misaligned(nvidia, matrices, transposed, shift):
    @T.prim_func
    def main(X: T.Tensor((8 * matrices, 16), "int16"), Y: T.Tensor((32, 2 * matrices), "int16")):
        with T.Kernel(1, threads=32):
            shared, own = T.alloc_shared(X.shape, "int16"), T.alloc_local(2 * matrices + 2, "int16")
            lane = T.get_thread_binding()
            T.copy(X, shared)
            T.ptx_ldmatrix("int16", transposed, matrices, ".b16", own.data, 2, shared.data, lane * 16 + shift)
            T.copy(own[2:], Y[lane, :])

    x = torch.arange(128 * matrices, dtype=torch.int16).view(-1, 16)
    y = torch.zeros(32, 2 * matrices, dtype=torch.int16)
    kernel = nvidia(main, x, y)
    assert_equal(y, dealt(x[:, shift : shift + 8].contiguous(), matrices, transposed))
    assert count(kernel, "nvgpu.ldmatrix") == (shift == 0)
    assert ("shuffles stand in" in remarks(kernel)) == (shift != 0)


def test_ldmatrix_fills_words_from_rows_that_the_author_swizzled(nvidia):
    @T.prim_func
    def main(X: T.Tensor((32, 64), "float16"), Y: T.Tensor((32, 4), "int32")):
        with T.Kernel(1, threads=32):
            shared, own = T.alloc_shared((32, 64), "float16"), T.alloc_local(4, "int32")
            lane = T.get_thread_binding()
            for i, j in T.Parallel(32, 64):
                shared[i, j ^ (i % 8 << 3)] = X[i, j]
            T.ptx_ldmatrix(False, 4, T.access_ptr(shared[lane, 16 ^ (lane % 8 << 3)]), T.access_ptr(own, "w"))
            T.copy(own, Y[lane, :])

    x, y = torch.randn(32, 64).half(), torch.zeros(32, 4, dtype=torch.int32)
    kernel = nvidia(main, x, y)
    assert_equal(y.view(torch.float16), dealt(x[:, 16:24].contiguous(), 4, False))
    assert count(kernel, "nvgpu.ldmatrix") == 1


def one_mma(shape, types, stored, saturate=False):
    """Lanes take their elements from whole matrices, by the formulas of the PTX manual."""
    m, n, k = shape
    word = max(32 // T.dtype(stored[0]).bits, 1)

    @T.prim_func
    def main(A: T.Tensor((m, k), stored[0]), B: T.Tensor((n, k), stored[1]), C: T.Tensor((m, n), stored[2])):
        with T.Kernel(1, threads=32):
            a, b = T.alloc_local(m * k // 32, stored[0]), T.alloc_local(n * k // 32, stored[1])
            c, lane = T.alloc_local(m * n // 32, stored[2]), T.get_thread_binding()
            group, along = lane // 4, lane % 4 * word
            for i in T.serial(m * k // 32):
                register = i // word
                a[i] = A[group + register % (m // 8) * 8, register // (m // 8) * 4 * word + along + i % word]
            for i in T.serial(n * k // 32):
                b[i] = B[group, i // word * 4 * word + along + i % word]
            for i in T.serial(m * n // 32):
                c[i] = C[group + i // 2 * 8, lane % 4 * 2 + i % 2]
            T.ptx_mma(
                stored[2], f"m{m}n{n}k{k}", "row", "col", *types, a.data, 0, b.data, 0, c.data, 0, saturate
            )
            for i in T.serial(m * n // 32):
                C[group + i // 2 * 8, lane % 4 * 2 + i % 2] = c[i]

    return main


STORED = {
    "fp16": "float16", "bf16": "bfloat16", "tf32": "float32", "fp32": "float32", "fp64": "float64",
    "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2",
}  # fmt: skip


@pytest.mark.parametrize(
    "form",
    [
        "16 8 16 fp16 fp16 fp32", "16 8 8 fp16 fp16 fp32", "16 8 16 fp16 fp16 fp16", "16 8 8 fp16 fp16 fp16",
        "16 8 16 bf16 bf16 fp32", "16 8 8 bf16 bf16 fp32", "16 8 8 tf32 tf32 fp32", "16 8 4 tf32 tf32 fp32",
        "8 8 4 fp64 fp64 fp64", "16 8 32 int8 int8 int32", "16 8 16 uint8 int8 int32",
        "8 8 16 uint8 uint8 int32", "16 8 64 int4 int4 int32", "8 8 32 uint4 int4 int32",
        "16 8 32 e4m3 e4m3 fp32", "16 8 32 e5m2 e4m3 fp32",
    ],
)  # fmt: skip
def test_every_form_of_mma(hopper, form):
    (m, n, k), types = map(int, form.split()[:3]), form.split()[3:]
    stored = [STORED.get(each, each) for each in types]
    values = [integers(rows, k, limit=3) for rows in (m, n)]
    values = [
        x.abs() * (80 if t == "uint8" else 5) if t[0] == "u" else x
        for x, t in zip(values, stored[:2], strict=True)
    ]

    def tensor(matrix, type):
        if T.dtype(type).bits == 4:
            matrix = matrix.int()[:, ::2] & 15 | matrix.int()[:, 1::2] << 4
        return matrix.to(T.dtype(type).as_torch())

    c = tensor(integers(m, n), stored[2])
    expected = c.double() + values[0].double() @ values[1].double().T
    kernel = hopper(one_mma((m, n, k), types, stored), *map(tensor, values, stored), c)
    assert_equal(c, expected)
    assert kernel.asm["ptx"].count(f"mma.sync.aligned.m{m}n{n}k{k}") == 1 and kernel.asm["cubin"]


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("shape", [(16, 8, 32), (8, 8, 16)])
def test_integer_sums_wrap_unless_they_saturate(hopper, shape, saturate):
    (m, n, k), types = shape, ("int8", "int8", "int32")
    c = torch.full((m, n), 2**31 - 1, dtype=torch.int32)
    ones = (torch.ones(rows, k, dtype=torch.int8) for rows in (m, n))
    hopper(one_mma(shape, types, types, saturate), *ones, c)
    assert (c == (2**31 - 1 if saturate else k - 1 - 2**31)).all()


def emitted_gemm(emitter, size, to_grid):
    """Two steps of a pipeline. The sums leave through a grid of micro tiles, or straight to the tensor."""
    (M, N), K, is_amd = size, 2 * emitter.chunk, emitter.WARP_SIZE == 64
    m, n = emitter.block_row_warps * emitter.warp_row_tiles, emitter.block_col_warps * emitter.warp_col_tiles
    x, y, pack = emitter.micro_size_x, emitter.micro_size_y, getattr(emitter, "k_pack", 1)
    of_a, of_b = (slice(None, None, -1 if t else 1) for t in (emitter.a_transposed, emitter.b_transposed))

    @T.prim_func
    def main(
        A: T.Tensor((M, K)[of_a], emitter.a_dtype),
        B: T.Tensor((K, N)[of_b], emitter.b_dtype),
        C: T.Tensor((M, N), emitter.accum_dtype),
    ):
        with T.Kernel(T.ceildiv(M, m), T.ceildiv(N, n), threads=emitter.threads) as (bx, by):
            a_shared = T.alloc_shared((m, emitter.chunk)[of_a], emitter.a_dtype)
            b_shared = T.alloc_shared((emitter.chunk, n)[of_b], emitter.b_dtype)
            a = T.alloc_local(emitter.warp_rows * emitter.local_size_a * pack, emitter.a_dtype)
            b = T.alloc_local(emitter.warp_cols * emitter.local_size_b * pack, emitter.b_dtype)
            c = T.alloc_local(emitter.warp_rows * emitter.warp_cols * emitter.local_size_out, C.dtype)
            T.clear(c)
            for ko in T.Pipelined(2, num_stages=2):
                T.copy(A[(bx * m, ko * emitter.chunk)[of_a]], a_shared)
                T.copy(B[(ko * emitter.chunk, by * n)[of_b]], b_shared)
                for ki in T.serial(emitter.chunk // (emitter.micro_size_k * pack)):
                    emitter.ldmatrix_a(a, a_shared, ki)
                    emitter.ldmatrix_b(b, b_shared, ki)
                    (emitter.mfma if is_amd else emitter.mma)(a, b, c)
            if to_grid:
                grid = T.alloc_shared((m // x, n // y, x, y), C.dtype)
                emitter.stmatrix(c, grid)
                for i, j in T.Parallel(m, n):
                    C[bx * m + i, by * n + j] = grid[i // x, j // y, i % x, j % y]
            else:
                emitter.stmatrix(c, C, bx, by)

    return main


def check_emitter(run, emitter, to_grid):
    M, N, K = 72, 80, 2 * emitter.chunk
    a, b = integers(M, K), integers(K, N)
    c = torch.zeros(M, N, dtype=emitter.accum_dtype.as_torch())
    stored_a = (a.T if emitter.a_transposed else a).contiguous().to(emitter.a_dtype.as_torch())
    stored_b = (b.T if emitter.b_transposed else b).contiguous().to(emitter.b_dtype.as_torch())
    kernel = run(emitted_gemm(emitter, (M, N), to_grid), stored_a, stored_b, c)
    assert_equal(c, a @ b)
    assert "local memory: 0 bytes" in kernel.explain()
    return kernel


@pytest.mark.parametrize(
    ("dtype", "sums", "transposed", "columns", "chunk", "uses_ldmatrix"),
    [
        ("float16", "float32", (False, True), 32, 32, True),
        ("float16", "float16", (True, False), 24, 32, True),
        ("bfloat16", "float32", (False, False), 16, 8, True),
        ("float32", "float32", (False, True), 16, 16, True),
        ("int8", "int32", (False, True), 16, 64, True),
        ("int8", "int32", (True, False), 8, 32, False),
        ("float64", "float64", (False, False), 16, 8, False),
    ],
)
def test_tensor_core_emitter(nvidia, dtype, sums, transposed, columns, chunk, uses_ldmatrix):
    emitter = TensorCoreIntrinEmitter(
        dtype, dtype, sums, *transposed, 2, 2, 32, columns, chunk, is_m_first=chunk > 16
    )
    kernel = check_emitter(nvidia, emitter, to_grid=transposed[1])
    assert (count(kernel, "nvgpu.ldmatrix") > 0) == uses_ldmatrix and "shuffles" not in remarks(kernel)


@pytest.mark.parametrize(
    ("dtype", "sums", "transposed", "options"),
    [
        ("float16", "float32", (False, True), {"k_pack": 2}),
        ("bfloat16", "float32", (True, False), {}),
        ("float16", "float32", (False, False), {"mfma_shape": (32, 32, 8)}),
        ("float32", "float32", (False, True), {}),
        ("float64", "float64", (False, True), {}),
        ("int8", "int32", (False, True), {}),
        ("float8_e4m3fnuz", "float32", (False, True), {}),
    ],
)
@pytest.mark.parametrize("target", ["gfx942"], indirect=True)
def test_matrix_core_emitter(run, dtype, sums, transposed, options):
    emitter = MatrixCoreIntrinEmitter(dtype, dtype, sums, *transposed, 2, 1, 32, 32, 32, **options)
    assert "v_mfma" in check_emitter(run, emitter, to_grid=not transposed[1]).asm["amdgcn"]


@pytest.mark.parametrize("target", ["gfx942"], indirect=True)
def test_mfma_indices_count_vectors(run):
    @T.prim_func
    def main(
        A: T.Tensor((16, 32), "float16"), B: T.Tensor((32, 16), "float16"), C: T.Tensor((16, 16), "float32")
    ):
        with T.Kernel(1, threads=64):
            a, b, c = T.alloc_local(8, "float16"), T.alloc_local(8, "float16"), T.alloc_local(8, "float32")
            lane = T.get_thread_binding()
            T.clear(c)
            for step, i in T.grid(2, 4):
                k = step * 16 + lane // 16 * 4 + i
                a[step * 4 + i], b[step * 4 + i] = A[lane % 16, k], B[k, lane % 16]
            for step in T.serial(2):
                types = "float16x4", "float16x4", "float32x4"
                T.tvm_mfma("f32_16x16x16f16", "row", "row", *types, a.data, step, b.data, step, c.data, 1)
            for i in T.serial(4):
                C[lane // 16 * 4 + i, lane % 16] = c[4 + i]

    a, b, c = (
        integers(16, 32, dtype=torch.float16),
        integers(32, 16, dtype=torch.float16),
        torch.zeros(16, 16),
    )
    run(main, a, b, c)
    assert_equal(c, a.float() @ b.float())


def test_instructions_take_a_gemms_result_and_give_a_reduction_theirs(run):
    """Fragments with the emitter's layouts are tiles to everything else."""
    kind = MatrixCoreIntrinEmitter if run.is_amd else TensorCoreIntrinEmitter
    emitter = kind("float16", "float16", "float32", False, True, 2, 2, 32, 16, 32)
    load, store, multiply = (
        getattr(emitter, name.format("mfma" if run.is_amd else "mma"))
        for name in ("make_{}_load_layout", "make_{}_store_layout", "{}")
    )

    @T.prim_func
    def main(
        A: T.Tensor((64, 32), "float16"), B: T.Tensor((32, 32), "float16"), Sums: T.Tensor((64,), "float32")
    ):
        with T.Kernel(1, threads=emitter.threads):
            a_shared, b_shared = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 32), "float16")
            a, b = T.alloc_fragment((64, 32), "float16"), T.alloc_fragment((32, 32), "float16")
            c, sums = T.alloc_fragment((64, 32), "float32"), T.alloc_fragment((64,), "float32")
            T.annotate_layout({a: load(a, "A"), b: load(b, "B"), c: store(c)})
            T.copy(A, a_shared)
            T.copy(B, b_shared)
            T.copy(B, b)
            T.gemm(a_shared, b_shared, c, clear_accum=True)
            T.copy(c, a)
            for ki in T.serial(2):
                multiply(a, b, c, ki)
            T.reduce_sum(c, sums, dim=1)
            T.copy(sums, Sums)

    a, b, sums = integers(64, 32, dtype=torch.float16), integers(32, 32, dtype=torch.float16), torch.zeros(64)
    run(main, a, b, sums)
    first = a.float() @ b.float()
    assert_equal(sums, (first + first @ b.float().T).sum(1))


def test_instructions_in_a_group_of_threads(nvidia):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=96):
            tx = T.get_thread_binding()
            emitter = TensorCoreIntrinEmitter(
                "float16", "float16", "float32", False, True, 2, 1, 16, 32, 32, thread_var=tx - 32
            )
            shared, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            a, b = T.alloc_local(8, "float16"), T.alloc_local(16, "float16")
            T.annotate_layout({c: emitter.make_mma_store_layout(c)})
            T.clear(c)
            if tx < 32:
                T.copy(A, shared)
            if tx >= 32:
                for ki in T.serial(2):
                    emitter.ldmatrix_a(a, shared, ki)
                    emitter.ldmatrix_b(b, shared, ki)
                    emitter.mma(a, b, c)
                T.copy(c, C)

    a, c = integers(32, 32, dtype=torch.float16), torch.zeros(32, 32)
    assert "shuffles" not in remarks(nvidia(main, a, c))
    assert_equal(c, a.float() @ a.float().T)


def test_a_pipeline_by_hand_over_padded_rows_and_any_depth(hopper):
    emitter, K = (
        TensorCoreIntrinEmitter("float16", "float16", "float32", False, True, 2, 2, 16, 16, 32),
        T.dynamic("K"),
    )

    @T.macro
    def fetch(A, shared, step):
        row, column = divmod(T.get_thread_binding() * 8, 32)
        T.ptx_cp_async(
            T.address_of(shared[step % 3, row, column]), T.address_of(A[row, step * 32 + column]), 8
        )
        T.ptx_commit_group()

    @T.prim_func
    def main(A: T.Tensor((32, K), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=128):
            shared, stage = T.alloc_shared((3, 32, 32), "float16"), T.alloc_var("int32")
            a, b = T.alloc_fragment((32, 32), "float16"), T.alloc_local((2, 4), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.annotate_layout({shared: T.Layout((32, 32), lambda i, j: i * 40 + j)})
            T.annotate_layout({a: emitter.make_mma_load_layout(a), c: emitter.make_mma_store_layout(c)})
            T.clear(c)
            for step in T.unroll(2):
                fetch(A, shared, step)
            for step in T.serial(T.ceildiv(K, 32)):
                T.ptx_wait_group(1)
                fetch(A, shared, step + 2)
                for ki in T.serial(2):
                    emitter.ldmatrix_a(a, shared[stage, :, :], ki)
                    emitter.ldmatrix_b(b, shared[stage, :, :], ki)
                    emitter.mma(a, b, c, ki)
                stage = (stage + 1) % 3
            emitter.stmatrix(c, C)

    for depth in (37, 16, 160):
        a, c = integers(32, depth, dtype=torch.float16), torch.zeros(32, 32)
        kernel = hopper(main, a, c)
        assert_equal(c, a.float() @ a.float().T)
    assert remarks(kernel) == "" and "local memory: 0 bytes" in kernel.explain()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            lambda X, s, own, f: T.ptx_ldmatrix(False, 4, X.data, own.data),
            "in shared memory, but `X` is global",
        ),
        (lambda X, s, own, f: T.ptx_ldmatrix(False, 4, s.data, f.data), "only after T.annotate_layout"),
        (lambda X, s, own, f: T.ptx_ldmatrix(False, 4, s.data, T.address_of(own[4])), "which leave .*`own`"),
        (lambda X, s, own, f: T.ptx_ldmatrix(False, 3, s.data, own.data), "1, 2 or 4 matrices"),
        (lambda X, s, own, f: T.ptx_ldmatrix(False, 4, s.data, own.data), "only 16 of threads 32 to 63"),
        (lambda X, s, own, f: T.ptx_cp_async(s.data, X.data, 3), "4, 8 or 16 bytes, but got 6"),
        (lambda X, s, own, f: T.tvm_thread_allreduce(1, own[0], True, own[1], 0), "inside `with T.attr"),
    ],
)
def test_bad_operands_are_refused_at_their_line(statement, message):
    def main(X: T.Tensor((16, 16), "float16")):
        with T.Kernel(1, threads=48):
            own = T.alloc_local(8, "float16")
            statement(X, T.alloc_shared(X.shape, X.dtype), own, T.alloc_fragment(X.shape, X.dtype))

    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(T.prim_func(main), target="sm_80")
    assert "lambda X" in str(caught.value)


def test_older_helpers(nvidia):
    macros = legacy.TensorCorePTXMacroGenerator(
        "float16", "float16", "float32", False, True, 1, 1, 16, 16, 128, threads=32
    )

    @T.prim_func
    def main(A: T.Tensor((16, 128), "float16"), C: T.Tensor((2, 16, 16), "float32")):
        with T.Kernel(1, threads=32):
            shared, grid = T.alloc_shared((16, 128), "float16"), T.alloc_shared((1, 1, 16, 16), "float32")
            a, b, c = T.alloc_local(8, "float16"), T.alloc_local(8, "float16"), T.alloc_local(8, "float32")
            tx = T.thread_binding(0, 32, "threadIdx.x")
            T.annotate_layout({shared: lambda i, j: legacy.get_swizzle_layout(i, j, 128, "float16")})
            T.copy(A, shared)
            T.clear(c)
            for ki in T.serial(8):
                offset = legacy.get_ldmatrix_offset("A", tx, 0, 128, "float16", False)
                T.ptx_ldmatrix(
                    "float16", False, 4, ".b16", a.data, 0, T.address_of(shared[0, ki * 16]), offset
                )
                macros.LDMATRIX_B(macros, b, shared, ki, thread_bindings=tx)
                macros.MMA(macros, a, b, c)
            macros.STMATRIX(macros, c, grid, thread_bindings=tx)
            T.copy(grid[0, 0, :, :], C[0, :, :])
            for slot in T.serial(8):
                row, column = T.meta_var(mma_store_index_map(tx, slot))
                C[1, row, column] = c[slot]

    a, c = integers(16, 128, dtype=torch.float16), torch.zeros(2, 16, 16)
    assert "shuffles" not in remarks(nvidia(main, a, c))
    assert_equal(c, (a.float() @ a.float().T).expand(2, 16, 16))


@pytest.mark.parametrize(
    ("target", "form", "message"),
    [
        ("gfx942", "fp16", "gfx942 has no mma.sync m16n8k16 .* sm_80, sm_86, sm_89, sm_90a"),
        ("sm_80", "e4m3", "sm_80 has no mma.sync m16n8k32 for e4m3 .* are sm_89, sm_90a"),
        ("sm_90a", "tf32", "sm_90a has no mma.sync m16n8k16 for tf32 .* no target has"),
    ],
)
def test_a_missing_form_is_refused_at_its_line(target, form, message):
    program = one_mma(
        (16, 8, 32 if form == "e4m3" else 16), (form, form, "fp32"), [STORED[form]] * 2 + ["float32"]
    )
    with pytest.raises(tilec.UnsupportedError, match=message) as caught:
        tilec.compile(program, target=target)
    assert "T.ptx_mma(" in str(caught.value)


def test_an_emitters_refusal_names_the_line_that_calls_it():
    emitter = MatrixCoreIntrinEmitter("float8_e4m3fnuz", "float8_e4m3fnuz", "float32", chunk=32)
    with pytest.raises(tilec.UnsupportedError, match=r"gfx950 has no MFMA 16x16x32 .* are gfx942") as caught:
        tilec.compile(emitted_gemm(emitter, (32, 32), False), target="gfx950")
    assert "emitter.mfma" in str(caught.value)
