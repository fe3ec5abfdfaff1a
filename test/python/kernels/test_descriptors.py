"""TMA, wgmma and cluster launch control, one instruction at a time."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec.layout import make_swizzled_layout

FLOAT16, SWIZZLE_128B = 6, 3


def describe(tensor, box, swizzle=0, kind=FLOAT16):
    (rows, columns), size = tensor.shape, tensor.dtype.bytes
    return T.create_tma_descriptor(
        kind, 2, tensor.data, columns, rows, size, columns * size, *box[::-1], 1, 1, 0, swizzle, 2, 0
    )


def tiles(swizzle):
    """Each block loads two boxes, of which the last reaches past the tensor."""
    rows = T.dynamic("rows")

    @T.prim_func
    def program(A: T.Tensor((rows, 128), "float16"), B: T.Tensor((rows, 128), "float16")):
        with T.Kernel(T.ceildiv(rows, 16), threads=128) as bx:
            tile, loaded = T.alloc_shared((2, 16, 64), "float16"), T.alloc_barrier(128)
            if swizzle:
                T.annotate_layout({tile: make_swizzled_layout(tile)})
            if T.get_thread_binding() == 0:
                descriptor = describe(A, (16, 64), swizzle)
                T.prefetch_tma_descriptor(descriptor)
                T.mbarrier_expect_tx(loaded, 2 * 16 * 64 * 2)
                for half in T.serial(2):
                    T.tma_load(
                        descriptor, loaded[0], T.access_ptr(tile[half, 0, 0], "w"), half * 64, bx * 16, 1
                    )
            T.barrier_arrive(loaded)
            T.barrier_wait(loaded, 0)
            for i, j in T.Parallel(16, 128):
                B[bx * 16 + i, j] = tile[j // 64, i, j % 64] + 1

    return program


@pytest.mark.parametrize("swizzle", [0, SWIZZLE_128B])
def test_a_descriptor_follows_the_sizes_of_each_call(hopper, swizzle, tmp_path):
    kernel = tilec.compile(tiles(swizzle), target="sm_90a")
    kernel.save(tmp_path / "tiles.tilec")
    for function, rows in (
        (kernel, 40),
        (kernel, 40),
        (kernel, 24),
        (tilec.load(tmp_path / "tiles.tilec"), 8),
    ):
        a = integers(rows, 128, dtype=torch.float16, limit=99).to(hopper.device)
        function(a, b := torch.zeros_like(a))
        assert_equal(b, a + 1)


def test_numbered_barriers_and_a_bulk_copy(hopper):
    @T.prim_func
    def program(A: T.Tensor((4, 128), "float32"), B: T.Tensor((384,), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((384,), "float32")
            T.create_barriers(2)
            T.ptx_init_barrier_thread_count(1, 64)
            T.ptx_fence_barrier_init()
            if T.shuffle_elect(0):
                T.ptx_arrive_barrier_expect_tx(1, 1536)
                T.ptx_cp_async_bulk("float32", tile.data, 0, A.data, 64, 1536, 1)
            else:
                T.ptx_arrive_barrier(1)
            T.ptx_wait_barrier(1)
            T.copy(tile, B)

    a, b = integers(4, 128, limit=99), torch.zeros(384)
    hopper(program, a, b)
    assert_equal(b, a.ravel()[64:448])


def permute_rows(width):
    @T.prim_func
    def program(
        A: T.Tensor((9, 256), "float16"), Rows: T.Tensor((2, 4), "int32"), B: T.Tensor((9, 256), "float16")
    ):
        with T.Kernel(1, threads=128):
            tile, loaded = T.alloc_shared((4, width), "float16"), T.alloc_barrier(128)
            if T.shuffle_elect(128):
                T.mbarrier_expect_tx(loaded, T.tma_gather4_bytes(width, "float16"))
                T.tma_gather4(A, tile, 64, [Rows[0, n] for n in range(4)], barrier=loaded)
            T.barrier_arrive(loaded)
            T.barrier_wait(loaded, 0)
            for i, j in T.Parallel(4, width):
                tile[i, j] += i
            if T.shuffle_elect(128):
                T.tma_scatter4(tile, B, 8, [Rows[1, n] for n in range(4)])
                T.tma_store_arrive()
            T.tma_store_wait(0)

    return program


@pytest.mark.parametrize("width", [24, 128])
def test_gather_and_scatter(blackwell, width):
    a, b = integers(9, 256, dtype=torch.float16, limit=99), torch.zeros(9, 256, dtype=torch.float16)
    rows, expected = torch.tensor([[7, 0, 7, 3], [8, 2, 1, 5]], dtype=torch.int32), torch.zeros(9, 256)
    kernel = blackwell(permute_rows(width), a, rows, b)
    expected[rows[1], 8 : 8 + width] = a[rows[0], 64 : 64 + width].float() + torch.arange(4)[:, None]
    assert_equal(b, expected)
    assert "tile::gather4" in kernel.asm["ptx"] and "tile::scatter4" in kernel.asm["ptx"]
    with pytest.raises(tilec.UnsupportedError, match="sm_90a has no TMA for gathered rows"):
        tilec.compile(permute_rows(width), target="sm_90a").asm["gpu"]


@pytest.mark.parametrize("cluster", [1, 2])
def test_blocks_take_over_the_work_of_those_that_they_cancel(blackwell, cluster):
    request = T.clc_try_cancel_multicast if cluster > 1 else T.clc_try_cancel

    @T.prim_func
    def program(Visits: T.Tensor((3, 4), "int32"), By: T.Tensor((3, 4), "int32")):
        with T.Kernel(4, 3, threads=32, cluster_dims=cluster) as (bx, by):
            answer, answered = T.alloc_shared((4,), "uint32"), T.alloc_barrier(1)
            x, y, rank = T.alloc_var("int32", bx), T.alloc_var("int32", by), T.block_rank_in_cluster()
            for step in T.serial(12):
                if T.shuffle_elect(0):
                    T.atomic_add(Visits[y, x], 1)
                    By[y, x] = 4 * by + bx
                    T.mbarrier_arrive_expect_tx(answered, 16)
                T.fence_proxy_async()
                T.cluster_sync()
                if T.shuffle_elect(0) and rank == 0:
                    request(answer, answered)
                T.barrier_wait(answered, step % 2)
                if T.clc_is_canceled(answer) == 0:
                    break
                x, y = T.clc_get_first_ctaid_x(answer) + rank, T.clc_get_first_ctaid_y(answer)

    visits, by = torch.zeros(2, 3, 4, dtype=torch.int32)
    blackwell(program, visits, by)
    assert_equal(visits, torch.ones(3, 4))
    assert len(by.unique()) < 12


def raw_gemm(in_registers=False, waits=True):
    """64 x 32 by 128, in two halves along K that each have a group."""

    @T.prim_func
    def program(A: T.Tensor((64, 128), "float16"), B: T.Tensor((32, 128), "float16"), C: T.Tensor((64, 32))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
            T.annotate_layout({a: make_swizzled_layout(a), b: make_swizzled_layout(b)})
            own, c = T.alloc_local((32,), "float16"), T.alloc_local((16,), "float32")
            left, right, tx = T.alloc_wgmma_desc(), T.alloc_wgmma_desc(), T.get_thread_binding()
            row, column = tx // 32 * 16 + tx % 32 // 4, tx % 4 * 2
            T.fill(c, 1)
            for half in T.serial(2):
                T.copy(A[0, half * 64], a)
                T.copy(B[0, half * 64], b)
                T.initialize_wgmma_descriptor(left, a.access_ptr("r"), 1, 1, 64)
                T.initialize_wgmma_descriptor(right, b.access_ptr("r"), 1, 1, 64)
                for n in T.unroll(32):
                    own[n] = a[row + n // 2 % 2 * 8, n // 4 * 8 + column + n % 2]
                T.warpgroup_fence_operand(c, num_regs=16)
                T.warpgroup_arrive()
                for k in T.unroll(4):
                    types = "fp16", "fp16", "fp32"
                    if in_registers:
                        operands = own.data, 8 * k, right.data, 0, c.data, 0
                        T.ptx_wgmma_rs("float32", "m64n32k16", True, *types, *operands, 1, 1, 1)
                    else:
                        operands = left.data, 2 * k, right.data, 0, c.data, 0
                        T.ptx_wgmma_ss("float32", "m64n32k16", True, True, *types, *operands, 1, 1, 1)
                    T.increase_descriptor_offset(right, 32)
                T.warpgroup_commit_batch()
                T.warpgroup_wait(0)
            if not waits:
                T.ptx_wgmma_ss(
                    "float32", "m64n32k16", True, True, *["fp16"] * 2, "fp32", left, 0, left, 0, c, 0, 1
                )
            for n in T.unroll(16):
                C[row + n // 2 % 2 * 8, n // 4 * 8 + column + n % 2] = c[n]

    return program


@pytest.mark.parametrize(("in_registers", "waits"), [(False, True), (True, True), (False, False)])
def test_raw_wgmma(hopper, in_registers, waits):
    a, b, c = (
        integers(64, 128, dtype=torch.float16),
        integers(32, 128, dtype=torch.float16),
        torch.zeros(64, 32),
    )
    kernel = hopper(raw_gemm(in_registers, waits), a, b, c)
    a, b = a.float(), b.float()
    assert_equal(c, 1 + a @ b.T + (0 if waits else a[:, 64:80] @ a[:32, 64:80].T))
    assert ("a wait was added" in remarks(kernel)) == (not waits)
    assert "serialised" not in kernel.explain()


def test_an_empty_group_counts_for_a_wait(hopper):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            with T.WarpSpecialize(0):
                T.warpgroup_arrive()
                T.wgmma_gemm(a, a, c, clear_accum=True)
                T.warpgroup_commit_batch()
                T.warpgroup_wait(num_mma=1)
                T.warpgroup_fence_operand(c, num_regs=32)
                T.copy(c, C)

    a, c = integers(64, 64, dtype=torch.float16), torch.zeros(64, 64)
    kernel = hopper(program, a, c)
    assert_equal(c, a.float() @ a.float())
    assert count(kernel, "nv.wgmma_wait") == 1 and "a wait was added" not in remarks(kernel)


def initialise_late(A):
    barrier = T.alloc_barrier(1)
    T.barrier_arrive(barrier)
    T.ptx_init_barrier_thread_count(barrier, 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda A: describe(A, (8, 128), SWIZZLE_128B), "no wider than a swizzle"),
        (lambda A: describe(A, (300, 64)), "extents are 1 to 256"),
        (lambda A: T.create_tma_descriptor(FLOAT16, 2, A.data), r"7 \+ 4 \* rank arguments"),
        (
            lambda A: T.create_tma_descriptor(FLOAT16, 1, A.data, 64, 2, 64, 2, 0, 0, 0, 0),
            "step over elements",
        ),
        (
            lambda A: T.create_tma_descriptor(
                FLOAT16, 1, A.data, T.get_block_binding(), 2, 64, 1, 0, 0, 0, 0
            ),
            "host",
        ),
        (lambda A: T.tma_load(A, T.alloc_barrier(1), A.data, 0, 0, 0), "needs a T.create_tma_descriptor"),
        (lambda A: T.ptx_arrive_barrier(0), "needs a barrier from T.alloc_barrier"),
        (initialise_late, "only once, before its first use"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tilec.CompileError, match=message):

        @T.prim_func
        def program(A: T.Tensor((512, 128), "float16")):
            with T.Kernel(2, threads=128):
                mistake(A)


@T.macro
def add_rows(tile, Sums):
    for i, j in T.grid(8, 32):
        Sums[8 + i, j] += tile[i, j]


def test_assembly_adds_floats_through_a_descriptor(hopper):
    @T.prim_func
    def program(A: T.Tensor((8, 32)), Sums: T.Tensor((16, 32))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((8, 32), "float32")
            T.copy(A, tile)
            T.fence_proxy_async()
            T.sync_threads()
            if T.shuffle_elect(0):
                T.inline_asm(
                    "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [$0, {0, 8}], [$1];"
                    "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
                    describe(Sums, (8, 32), kind=7),
                    tile.data,
                    meaning=lambda *_: add_rows(tile, Sums),
                )

    a, sums = integers(8, 32, limit=99), integers(16, 32, limit=99)
    expected = sums + torch.cat([0 * a, a])
    assert hopper.like_serial_reading(program, a, sums).asm["cubin"]
    assert_equal(sums, expected)
