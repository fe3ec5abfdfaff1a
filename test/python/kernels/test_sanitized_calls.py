"""What the sanitizer says of the memory that a call allocates, and of accesses outside a tensor."""

import inspect

import pytest
import torch

import tilec
import tilec.language as T

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"])


@pytest.fixture
def build(target):
    return lambda program, **options: tilec.compile(
        program, target=target, execution_backend="sim", **options
    )


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def halves(rows, dtype):
    """Two kernels write an output between them."""

    @T.prim_func
    def main(A: T.Tensor((8, 32), dtype), B: T.StridedTensor((8, 32), (48, 1), dtype)):
        with T.Kernel(1, threads=64):
            T.copy(A[:4, :], B[:4, :])
        with T.Kernel(rows - 4, threads=64) as row:
            T.copy(A[4 + row, :], B[4 + row, :])

    return main


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_output_must_be_wholly_written_by_the_end_of_the_call(build, dtype, monkeypatch):
    a = torch.full((8, 32), -1).to(getattr(torch, dtype))
    assert torch.equal(build(halves(8, dtype), out_idx=1)(a), a)
    partial = build(halves(7, dtype), out_idx=1)
    with pytest.raises(tilec.SimulationError, match=r"nothing writes 32 of the 256 .* `B`\[7, 0\]"):
        partial(a)
    build(halves(7, dtype))(a, torch.empty_strided((8, 32), (48, 1), dtype=a.dtype))
    monkeypatch.delenv("TILEC_SANITIZE")
    assert (partial(0 * a)[7].view(torch.uint8) == 0xFF).all()


def histogram(place, is_cleared):
    @T.prim_func
    def main(Which: T.Tensor((64,), "int32"), Out: T.Tensor((8,), "int32")):
        scratch = T.alloc_global((8,), "int32")
        with T.Kernel(1, threads=64):
            if is_cleared:
                T.clear(Out if place == "Out" else scratch)
        with T.Kernel(1, threads=64):
            shared = T.alloc_shared((8,), "int32")
            counts = {"Out": Out, "scratch": scratch, "shared": shared}[place]
            if is_cleared and place == "shared":
                T.clear(shared)
            for i in T.Parallel(64):
                T.atomic_add(counts[Which[i]], 1)
            if place != "Out":
                T.sync_threads()
                T.copy(counts, Out)

    return main


@pytest.mark.parametrize("place", ["Out", "scratch", "shared"])
def test_an_atomic_needs_initialised_memory(build, place):
    which = torch.arange(64, dtype=torch.int32) % 5
    assert torch.equal(build(histogram(place, True), out_idx=1)(which), which.bincount(minlength=8).int())
    with pytest.raises(
        tilec.SimulationError, match=f"atomic on uninitialised memory: .* `{place}`"
    ) as caught:
        build(histogram(place, False), out_idx=1)(which)
    assert caught.value.line == line_of(histogram, "T.atomic_add")


def through_scratch(used):
    @T.prim_func
    def main(A: T.Tensor((48, 64), "float16"), B: T.Tensor((used, 64), "float16")):
        scratch = T.alloc_global((64, 64), "float16")
        with T.Kernel(1, threads=128):
            T.copy(A, scratch[:48, :])
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((32, 64), "float16")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(scratch[k * 32, 0], tile)
                T.copy(tile, B[k * 32, 0])

    return main


def test_unwritten_scratch_may_be_read_but_not_reach_an_output(build):
    a = torch.randn(48, 64).half()
    assert torch.equal(build(through_scratch(48), out_idx=1)(a), a)
    with pytest.raises(
        tilec.SimulationError, match=r"uninitialised read: .*`scratch`.* reaches `B`\[48, 0\]"
    ):
        build(through_scratch(49), out_idx=1)(a)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_output_may_not_be_updated_before_it_is_written(build, dtype):
    @T.prim_func
    def main(A: T.Tensor((64,), dtype), B: T.Tensor((64,), dtype), C: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                B[i] += A[i]
                T.atomic_max(C[i], A[i])

    a = torch.ones(64, dtype=getattr(torch, dtype))
    for out_idx, name in ((1, "B"), (2, "C")):
        with pytest.raises(tilec.SimulationError, match=rf"uninitialised .* `{name}`\[0\]"):
            build(main, out_idx=out_idx)(a, a.clone())


# Accesses outside a tensor


def paged(way):
    """The last page is only partly copied, since `Out` has 40 rows."""

    @T.prim_func
    def main(
        Pages: T.Tensor((3,), "int32"), K: T.Tensor((64, 64), "float16"), Out: T.Tensor((40, 64), "float16")
    ):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 64), "float16")
            if way == "tiles":
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(K[Pages[k] * 16, 0], tile)
                    T.copy(tile, Out[k * 16, 0])
            else:
                for i, j in T.Parallel(48, 64):
                    Out[i, j] += K[Pages[i // 16] * 16 + i % 16, j]

    return main


@pytest.mark.parametrize(
    ("way", "index", "text"), [("tiles", "64:80, 0:64", "T.copy(K"), ("elements", "64, 0", "+= K")]
)
def test_a_bad_page_number_is_stray_and_a_last_tile_is_not(build, way, index, text, monkeypatch):
    kernel, k, pages = (
        build(paged(way)),
        torch.randn(64, 64).half(),
        torch.tensor([2, 0, 3], dtype=torch.int32),
    )

    def call(pages):
        kernel(pages, k, out := torch.zeros(40, 64).half())
        return out

    assert not call(pages + 1)[32:].any()
    monkeypatch.setenv("TILEC_SANITIZE_BOUNDS", "stray")
    assert torch.equal(call(pages), k.view(4, 16, 64)[pages].flatten(0, 1)[:40])
    with pytest.raises(
        tilec.SimulationError, match=rf"reads `K`\[{index}\], but `K` has shape \[64, 64\]"
    ) as caught:
        call(pages + 1)
    assert caught.value.line == line_of(paged, text)
    monkeypatch.setenv("TILEC_SANITIZE_BOUNDS", "1")
    with pytest.raises(tilec.SimulationError, match=r"block \(0,\) (writes `Out`\[32:48|reads `Out`\[40)"):
        call(pages)


def test_a_copy_that_stops_at_its_slice_stays_inside(build, monkeypatch):
    @T.prim_func
    def main(Ends: T.Tensor((4,), "int32"), X: T.Tensor((40,)), Y: T.Tensor((40,))):
        with T.Kernel(3, threads=64) as b:
            tile = T.alloc_fragment((32,), "float32")
            T.copy(X[Ends[b] : Ends[b + 1]], tile)
            T.copy(tile, Y[Ends[b] : Ends[b + 1]])

    monkeypatch.setenv("TILEC_SANITIZE_BOUNDS", "1")
    kernel, x, y = build(main), torch.randn(40), torch.zeros(40)
    kernel(torch.tensor([0, 30, 40, 40], dtype=torch.int32), x, y)
    assert torch.equal(x, y)
    with pytest.raises(
        tilec.SimulationError, match=r"block \(2,\) reads `X`\[40:43\], but `X` has shape \[40\]"
    ):
        kernel(torch.tensor([0, 30, 40, 43], dtype=torch.int32), x, y)
