"""The host's time for one call. TileLang, if it is installed, takes its turns in a process of its own."""

import contextlib
import functools
import importlib
import importlib.util
import itertools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from checks import check, normal
from options import Options
from report import Report
from timing import host_microseconds, take_turns

import tilec
import tilec.language as T
from tilec import kernels

SIZE = 1024
#: Small enough for the GPU to keep up with the host.
MATRIX = 64, 64

ADD, GEMM = "add into an output", "TMA GEMM into an output"


def launch(options: Options) -> Report:
    report = Report("Host time of a call, microseconds")
    with contextlib.ExitStack() as stack:
        process = None
        if importlib.util.find_spec("tilelang") is not None:
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            # It compiles while we do.
            first_turn = process.submit(_tilelang_turn)
        cases = _cases(report)
        turns = {
            f"{call}/{name}": partial(_turn, function)
            for call, functions in cases.items()
            for name, function in zip(("tilec", "PyTorch"), functions, strict=True)
        }
        if process is not None:
            try:
                first_turn.result()
                turns["TileLang"] = lambda: process.submit(_tilelang_turn).result()
            except RuntimeError as error:
                report.failures["TileLang"] = str(error)
        times = {name: time.median_ms * 1e3 for name, time in take_turns(turns, options.rounds, 0).items()}

    for call in cases:
        report.rows.append({"call": call, **{name: times[f"{call}/{name}"] for name in ("tilec", "PyTorch")}})
    if "TileLang" in times:
        report.summary[f"TileLang's {ADD}"] = times["TileLang"]
        report.summary["tilec's over TileLang's"] = times[f"{ADD}/tilec"] / times["TileLang"]
    report.summary["tilec's GEMM over its add"] = times[f"{GEMM}/tilec"] / times[f"{ADD}/tilec"]
    return report


def _cases(report: Report) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """tilec's call and PyTorch's."""
    a, b, c = (normal(SIZE) for _ in range(3))
    x, y, z = (normal(*MATRIX) for _ in range(3))
    add, gemm = tilec.compile(_add(T, SIZE)), tilec.compile(_gemm(*MATRIX))
    allocating, dynamic = tilec.compile(_add(T, SIZE), out_idx=-1), tilec.compile(_add(T, T.dynamic("n")))
    total, product = a.double() + b.double(), x.double() @ y.double()
    for name, kernel in (("add", add), ("dynamic add", dynamic), ("eager add", _eager_add)):
        check(name, partial(_into, kernel, a, b, c), total)
    check("allocating add", partial(allocating, a, b), total)
    check("GEMM", partial(_into, gemm, x, y, z), product)
    check("matmul", partial(kernels.matmul, x, y), product)
    report.summary["the GEMM's tensor maps"] = gemm.variant.host.sites[0].argument_types.count("tensor_map")

    # More sizes than any cache of the runtime holds.
    long = normal(16 * 5000)
    views = itertools.cycle([long[:size] for size in range(16, len(long), 16)])
    return {
        ADD: (partial(add, a, b, c), partial(torch.add, a, b, out=c)),
        "the same, eager": (partial(_eager_add, a, b, c), partial(torch.add, a, b, out=c)),
        "the same, a new size each time": (
            lambda: dynamic(view := next(views), view, view),
            lambda: torch.add(view := next(views), view, out=view),
        ),
        "add": (partial(allocating, a, b), partial(torch.add, a, b)),
        GEMM: (partial(gemm, x, y, z), partial(torch.matmul, x, y, out=z)),
        "kernels.matmul": (partial(kernels.matmul, x, y), partial(torch.matmul, x, y)),
    }


def _add(T: Any, size: Any) -> Any:
    """In either compiler's language."""

    @T.prim_func
    def add(
        A: T.Tensor((size,), "bfloat16"), B: T.Tensor((size,), "bfloat16"), C: T.Tensor((size,), "bfloat16")
    ):
        with T.Kernel(T.ceildiv(size, SIZE), threads=128) as block:
            for i in T.Parallel(SIZE):
                C[block * SIZE + i] = A[block * SIZE + i] + B[block * SIZE + i]

    return add


@tilec.jit
def _eager_add(A, B, C, tile: int = SIZE):
    N = T.const("N")
    A: T.Tensor[[N], T.bfloat16]
    B: T.Tensor[[N], T.bfloat16]
    C: T.Tensor[[N], T.bfloat16]
    with T.Kernel(T.ceildiv(N, tile), threads=128) as block:
        for i in T.Parallel(tile):
            C[block * tile + i] = A[block * tile + i] + B[block * tile + i]


def _gemm(rows: int, columns: int) -> Any:
    M, matrix = T.dynamic("m"), (columns, columns)

    @T.prim_func
    def gemm(
        A: T.Tensor((M, columns), "bfloat16"),
        B: T.Tensor(matrix, "bfloat16"),
        C: T.Tensor((M, columns), "bfloat16"),
    ):
        with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
            a, b = T.alloc_shared((rows, 32), "bfloat16"), T.alloc_shared((32, columns), "bfloat16")
            c = T.alloc_fragment((rows, columns), "float32")
            T.clear(c)
            for k in T.Pipelined(columns // 32, num_stages=2):
                T.copy(A[block * rows, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[block * rows, 0])

    return gemm


def _turn(function: Callable[[], Any]) -> float:
    return host_microseconds(function) / 1e3


def _tilelang_turn() -> float:
    return _turn(_tilelang_add())


@functools.cache
def _tilelang_add() -> Callable[[], Any]:
    a, b, c = (normal(SIZE) for _ in range(3))
    try:
        program = _add(importlib.import_module("tilelang.language"), SIZE)
        add = importlib.import_module("tilelang").compile(program)
        check("TileLang's add", partial(_into, add, a, b, c), a.double() + b.double())
    except Exception as error:
        # A compiler's own exception may not survive pickling.
        raise RuntimeError(f"{type(error).__module__}.{type(error).__name__}: {error}") from None
    return partial(add, a, b, c)


def _into(kernel: Callable[..., Any], *tensors: torch.Tensor) -> torch.Tensor:
    kernel(*tensors)
    return tensors[-1]
