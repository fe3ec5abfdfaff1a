"""Streams, graphs, threads and other libraries' arrays, on a real GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec.runtime import driver

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

#: Clock cycles for which to keep a stream busy, so that work in a wrong one overtakes it.
DELAY = 10**8
SIZE = 4096


@pytest.fixture(scope="module")
def axpy():
    n = T.dynamic("n")

    @T.prim_func
    def axpy(
        X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32"), a: T.float32, Z: T.Tensor((n,), "float32")
    ):
        with T.Kernel(T.ceildiv(n, 1024)) as block:
            for i in T.Parallel(1024):
                Z[block * 1024 + i] = a * X[block * 1024 + i] + Y[block * 1024 + i]

    return axpy


@pytest.fixture(scope="module")
def returning(axpy):
    return warmed(tilec.compile(axpy, out_idx=-1))


@pytest.fixture(scope="module")
def writing(axpy):
    return warmed(tilec.compile(axpy), integers(SIZE))


def warmed(kernel, *outputs):
    """Loading a kernel may wait for the GPU, which would hide a race."""
    kernel(integers(SIZE), integers(SIZE), 1.0, *outputs)
    torch.cuda.synchronize()
    return kernel


@pytest.fixture(scope="module")
def gemm():
    """On Hopper it has tensor maps."""
    m, stride = T.dynamic("m"), T.dynamic("stride")

    @T.prim_func
    def gemm(
        A: T.StridedTensor((m, 128), (stride, 1), "float16"),
        B: T.Tensor((128, 128), "float16"),
        C: T.Tensor((m, 128), "float32"),
    ):
        with T.Kernel(T.ceildiv(m, 128), threads=128) as block:
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[block * 128, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[block * 128, 0])

    return tilec.compile(gemm, out_idx=-1)


def integers(*shape, dtype=torch.float32, device="cuda"):
    """Every sum and product of these is exact."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def product(a, b):
    return (a.double() @ b.double()).float()


def test_sizes_and_scalars_may_change_with_each_call(axpy):
    kernel = tilec.compile(axpy, out_idx=-1)
    for step in range(1, 50):
        x, y = integers(272 * step), integers(272 * step)
        assert torch.equal(kernel(x, y, step / 2), step / 2 * x + y)
    assert len(kernel._fast) == 1


def test_a_launch_follows_the_work_of_a_side_stream_and_does_not_wait_for_it(returning):
    x, y, side = torch.zeros(SIZE, device="cuda"), integers(SIZE), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        returning(x.fill_(0), y, 2.0)  # The first allocation in a stream may wait.
        torch.cuda._sleep(DELAY)
        z = returning(x.fill_(5), y, 2.0)
        assert not side.query()
    side.synchronize()
    assert torch.equal(z, 10 + y)


@pytest.mark.parametrize("rows", [256, 304], ids=["seen", "new"])
def test_a_graph_replays_its_launches_on_new_data(gemm, rows):
    a, b = integers(rows, 128, dtype=torch.float16), integers(128, 128, dtype=torch.float16)
    gemm(integers(256, 128, dtype=torch.float16), b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first, second = gemm(a, b), gemm(a[16:], b)
    gemm(integers(128, 128, dtype=torch.float16), b.clone())
    for _ in range(2):
        a.copy_(integers(rows, 128))
        graph.replay()
        assert torch.equal(first, product(a, b)) and torch.equal(second, product(a[16:], b))


def test_views_run_at_any_offset_and_row_stride(gemm):
    memory, b = integers(400, 160, dtype=torch.float16), integers(128, 128, dtype=torch.float16)
    views = (
        memory[:256, :128],
        memory[16:272, 32:],
        memory[:256, 1:129],
        memory[::2, :128][:192],
        memory[:0, :128],
    )
    for a in views * 2:
        assert torch.equal(gemm(a, b), product(a, b))
    with pytest.raises(tilec.ArgumentError, match="`B` must have stride 128 in dimension 0"):
        gemm(views[0], b.T)


def test_threads_launch_in_their_own_streams(returning):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.ones(1024 * number, device="cuda")
            total = torch.zeros_like(x)
            for _ in range(200):
                total = returning(x, total, float(number))
            return total.unique().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 5))) == [[200 * number] for number in range(1, 5)]


def test_a_thread_that_has_never_used_the_gpu_can_launch(writing):
    x, y, z = (integers(SIZE) for _ in range(3))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(writing, x, y, 3.0, z).result()
    assert torch.equal(z, 3 * x + y)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_may_be_on_a_device_that_is_not_current(returning):
    for device in ("cuda:1", "cuda:0", "cuda:1"):
        x, y = integers(SIZE, device=device), integers(SIZE, device=device)
        assert torch.equal(returning(x, y, 2.0), 2 * x + y) and torch.cuda.current_device() == 0


@pytest.mark.parametrize("is_mixed", [False, True], ids=["alone", "with-torch"])
def test_cupy_arrays_are_ordered_in_cupys_stream(returning, writing, is_mixed):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y, z = (cupy.ones(SIZE, "float32") for _ in range(3))
        y = torch.ones(SIZE, device="cuda") if is_mixed else y
        x.fill(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY)
        x.fill(5)
        torch.cuda._sleep(2 * DELAY)
        writing(x, y, 2.0, z)
        assert (z.get() == 11).all()
        result = returning(x, y, 3.0)
        assert isinstance(result, cupy.ndarray) and (result.get() == 16).all()
    torch.cuda.synchronize()


def test_cupy_views_run_or_are_refused_by_name(returning):
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(SIZE + 1, dtype="float32")
    assert (returning(x[1:], x[:-1], 1.0).get() == 2 * np.arange(SIZE) + 1).all()
    for view in (x[::2], x[::-1]):
        with pytest.raises(tilec.ArgumentError, match=r"`X` .*stride"):
            returning(view, view.copy(), 1.0)


def test_jax_arrays_outlive_their_last_reference_until_the_kernel_has_run(returning):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")
    y = jax.numpy.arange(SIZE, dtype="float32")
    (y + 1.0).block_until_ready()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        result = returning(y + 1.0, y, 2.0)
    others = [y + 100.0 for _ in range(8)]
    assert isinstance(result, jax.Array) and (np.asarray(result) == 3 * np.arange(SIZE) + 2).all()
    assert all(float(other[0]) == 100 for other in others)


def test_code_is_unloaded_after_its_launches_but_not_from_under_a_graph(axpy, monkeypatch):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    monkeypatch.setattr(driver.interface, "UNLOAD_BATCH", 1)
    captured, running = (warmed(tilec.compile(axpy, out_idx=-1)) for _ in range(2))
    x, y, graph, device = integers(SIZE), integers(SIZE), torch.cuda.CUDAGraph(), driver.device(0)
    with torch.cuda.graph(graph):
        replayed = captured(x, y, 2.0)
    later = tilec.compile(axpy, out_idx=-1)
    torch.cuda._sleep(DELAY)
    queued, captured, running = running(x, y, 3.0), None, None
    assert device.retired
    later(x, y, 1.0)
    graph.replay()
    assert not device.retired and torch.equal(queued, 3 * x + y) and torch.equal(replayed, 2 * x + y)


@pytest.fixture(scope="module")
def split_gemm():
    """Its blocks share tiles, and count their arrivals in memory that the runtime keeps."""
    m = T.dynamic("m")

    @T.prim_func
    def split_gemm(A: T.Tensor((m, 8192), "float16"), C: T.Tensor((m, 64), "float32")):
        with T.Kernel(T.ceildiv(m, 64)) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(128, num_stages=8):
                T.copy(A[block * 64, k * 64], a)
                T.copy(A[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[block * 64, 0])

    return tilec.compile(split_gemm, out_idx=-1)


def test_shared_tiles_have_the_same_bits_in_streams_and_graphs_that_run_at_once(split_gemm, either_path):
    inputs = [torch.randn(rows, 8192, device="cuda").half() for rows in (640, 1280, 6400, 9600)]
    expected = [split_gemm(each) for each in inputs]
    for a, c in zip(inputs, expected, strict=True):
        torch.testing.assert_close(c, a.float() @ a[:64].float().T, rtol=1e-3, atol=0.05)
    assert "counters" in split_gemm.variant.host.source
    graphs, captured, results = [torch.cuda.CUDAGraph() for _ in inputs], [], []
    for graph, a in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            captured.append(split_gemm(a))
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for turn in range(20):
        for number, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(DELAY // 10 * (turn == 0))
                graphs[number].replay()
                results += [(number, split_gemm(inputs[number])), (number, captured[number].clone())]
    torch.cuda.synchronize()
    assert all(torch.equal(c, expected[number]) for number, c in results)
