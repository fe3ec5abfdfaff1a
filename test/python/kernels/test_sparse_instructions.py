"""`T.ptx_mma_sp`, the sparse emitter, and the calls that clear and store a warp's sums."""

import pytest
import torch
from harness import Runner, assert_equal, integers

import tilec
import tilec.language as T
from tilec.errors import UnsupportedError
from tilec.intrinsics import SparseTensorCoreIntrinEmitter, TensorCoreIntrinEmitter, holders
from tilec.utils.sparse import compress, randint_semi_sparse


@pytest.mark.parametrize(
    ("dtype", "word", "total", "transposes"),
    [
        ("float16", "uint8", "float16", ""),
        ("bfloat16", "int16", "float32", "aeb"),
        ("float32", "int16", "float32", "b"),
        ("int8", "int32", "int32", "b"),
        ("float8_e4m3fn", "uint8", "float32", "eb"),
    ],
)
def test_emitter(device, dtype, word, total, transposes):
    M, N, K = 64, 32, 64
    a, b = randint_semi_sparse(M, K, -2, 3, dtype, "cpu"), integers(K, N, dtype=T.dtype(dtype).as_torch())
    operands = zip("aeb", (*compress(a, word), b), strict=True)
    stored = [each.T.contiguous() if name in transposes else each for name, each in operands]
    shapes = [tuple(each.shape) for each in stored]
    warp = SparseTensorCoreIntrinEmitter(
        dtype, word, dtype, total, *(name in transposes for name in "abe"), 2, 2, 32, 16, K
    )

    @T.prim_func
    def program(
        A: T.Tensor(shapes[0], dtype),
        E: T.Tensor(shapes[1], word),
        B: T.Tensor(shapes[2], dtype),
        C: T.Tensor((M, N), total),
    ):
        with T.Kernel(1, threads=128):
            a, e, b = (T.alloc_shared(each.shape, each.dtype) for each in (A, E, B))
            left = T.alloc_local(warp.warp_rows * warp.local_size_a, dtype)
            positions = T.alloc_local(warp.warp_rows * warp.local_size_e, word)
            right = T.alloc_local(warp.warp_cols * warp.local_size_b, dtype)
            sums = T.alloc_local(warp.warp_rows * warp.warp_cols * warp.local_size_out, total)
            T.copy(A, a)
            T.copy(E, e)
            T.copy(B, b)
            T.clear(sums)
            for step in T.serial(K // warp.micro_size_k):
                warp.ldmatrix_a(left, a, step)
                warp.ldmatrix_e(positions, e, step)
                warp.ldmatrix_b(right, b, step)
                warp.mma_sp(left, positions, right, sums)
            warp.stmatrix(sums, C)

    c = torch.zeros(M, N, dtype=T.dtype(total).as_torch())
    assert Runner("sm_89", device)(program, *stored, c).asm["cubin"]
    assert_equal(c, a.double() @ b.double())


def one_instruction(dtype, bits, k, selector):
    """The tensors hold each lane's registers."""
    total = "int32" if "int" in dtype else "float32"
    words = k * bits // 128

    @T.prim_func
    def program(
        A: T.Tensor((32, words), "int32"),
        E: T.Tensor((32,), "int32"),
        B: T.Tensor((32, words), "int32"),
        C: T.Tensor((32, 4), total),
    ):
        with T.Kernel(1, threads=32):
            lane, e, c = T.get_thread_binding(), T.alloc_local(2, "int32"), T.alloc_local(4, total)
            a, b = T.alloc_local(words, "int32"), T.alloc_local(words, "int32")
            T.copy(A[lane, :], a)
            T.copy(B[lane, :], b)
            e[1] = E[lane]
            T.mma_fill(total, 4, c.data, 0)
            T.ptx_mma_sp(
                total, f"m16n8k{k}", "row", "col", dtype, dtype, total,
                a.data, 0, b.data, 0, c.data, 0, e.data, 1, selector, False,
            )  # fmt: skip
            T.copy(c, C[lane, :])

    return program


def in_lanes(rows):
    """Each lane's words of a matrix of bytes: down the pieces of 8 rows, and then along K."""
    words = rows.contiguous().view(torch.int32)
    return words.view(len(rows) // 8, 8, -1, 4).permute(1, 3, 2, 0).reshape(32, -1).contiguous()


@pytest.mark.parametrize(
    ("dtype", "k", "selector"),
    [("float16", 16, 3), ("float32", 8, 2), ("int8", 32, 1), ("int4", 64, 1), ("int4", 128, 0)],
)
def test_other_shapes_and_selectors(device, dtype, k, selector):
    bits = T.dtype(dtype).bits
    if bits == 4:
        # Pairs of elements are kept or dropped together, so they compress as bytes do.
        kept_pairs = randint_semi_sparse(16, k // 2, 1, 2, "int8", "cpu").repeat_interleave(2, 1)
        a, b = integers(16, k, dtype=torch.int8) * kept_pairs, integers(8, k, dtype=torch.int8)
        left, right = (each[:, ::2] & 15 | each[:, 1::2] << 4 for each in (a, b))
    else:
        left = a = randint_semi_sparse(16, k, -2, 3, dtype, "cpu")
        right = b = integers(8, k, dtype=a.dtype)
    kept, rows = compress(left, "int16" if bits > 8 else "int32")
    given = torch.stack([rows[:8], rows[8:]], -1).view(8, -1).view(torch.int32)
    metadata = torch.zeros(8, 4, dtype=torch.int32)
    metadata.view(8, -1, given.shape[1])[:, selector] = given

    c = torch.zeros(32, 4, dtype=torch.int32 if "int" in dtype else torch.float32)
    program = one_instruction(dtype, bits, k, selector)
    assert Runner("sm_80", device)(program, in_lanes(kept), metadata.view(32), in_lanes(right), c).asm[
        "cubin"
    ]
    assert_equal(c.view(8, 4, 2, 2).permute(2, 0, 1, 3).reshape(16, 8), a.double() @ b.double().T)


@pytest.mark.parametrize(("target", "k", "selector"), [("sm_80", 32, 2), ("sm_80", 64, 0), ("gfx942", 32, 0)])
def test_forms_that_the_target_lacks(target, k, selector):
    with pytest.raises(UnsupportedError, match=f"{target} has no mma.sp with selector {selector}"):
        _ = tilec.compile(one_instruction("float16", 16, k, selector), target=target).asm["gpu"]


def test_mma_store(hopper):
    @T.prim_func
    def program(Y: T.Tensor((16, 32), "float32")):
        with T.Kernel(1, threads=32):
            sums, tile = T.alloc_local((2, 8), "float32"), T.alloc_shared((16, 32), "float32")
            for slot in T.unroll(8):
                row, column = T.mma_store_index_map(T.get_thread_binding(), slot)
                sums[1, slot] = 16 * row + column
            T.mma_fill("float32", 8, sums.data, 0)
            T.mma_store("float32", 16, 16, tile.data, sums.data, 0, 32)
            T.mma_store("float32", 16, 16, T.address_of(tile[0, 16]), sums.data, 8, 32)
            T.copy(tile, Y)

    y = torch.ones(16, 32)
    hopper(program, y)
    assert_equal(y, torch.cat([torch.zeros(16, 16), torch.arange(256).view(16, 16)], 1))


@pytest.mark.parametrize(("dtype", "name"), [("float32", "16x8_to_mma_32x4"), ("int8", "16x32_to_mma_32x16")])
@pytest.mark.parametrize("matrix", "AB")
def test_holders_invert_the_emitters_tiles(dtype, name, matrix):
    tile = TensorCoreIntrinEmitter(dtype, dtype, chunk=32).tiles[matrix]
    holder = getattr(holders, f"shared_{name}_layout_sr_{matrix.lower()}")
    places = [(lane, slot) for lane in range(32) for slot in range(tile.size)]
    assert [holder(*tile.element(*place)) for place in places] == places
