"""The suites in which memory or the host sets the pace."""

from __future__ import annotations

from functools import partial

import torch
from checks import check
from options import Options
from report import Report
from timing import compare, host_microseconds

import tilec
import tilec.language as T
from tilec import kernels

ELEMENTS = 2**27
EPSILON = 1e-6


def bandwidth(options: Options) -> Report:
    report = Report(f"Rows of {ELEMENTS} bf16 numbers in all, GB/s read and written")
    for columns in (128, 8192, 131072):
        x, weight = _random(ELEMENTS // columns, columns), _random(columns)
        cases = {
            "rms_norm": (partial(kernels.rms_norm, eps=EPSILON), _rms_norm, (x, weight)),
            "softmax": (kernels.softmax, partial(torch.softmax, dim=-1), (x,)),
        }
        copy = partial(torch.empty_like(x).copy_, x)
        for name, (ours, theirs, inputs) in cases.items():
            expected = theirs(*(tensor.double() for tensor in inputs))
            error = check(f"{name} of {columns}", partial(ours, *inputs), expected)
            contenders = {"tilec": partial(ours, *inputs), "PyTorch": partial(theirs, *inputs), "copy": copy}
            times = compare(contenders, options.rounds)
            report.add_race({"kernel": name, "row": columns}, times, 2 * x.nbytes / 1e9, error=error)
    return report


def launch(options: Options) -> Report:
    size = 1024

    @T.prim_func
    def add(
        A: T.Tensor((size,), "bfloat16"), B: T.Tensor((size,), "bfloat16"), C: T.Tensor((size,), "bfloat16")
    ):
        with T.Kernel(1):
            for i in T.Parallel(size):
                C[i] = A[i] + B[i]

    a, b, c, matrix = _random(size), _random(size), _random(size), _random(64, 64)
    in_place, allocating = tilec.compile(add), tilec.compile(add, out_idx=-1)
    check("add", partial(allocating, a, b), a.double() + b.double())
    check("matmul", partial(kernels.matmul, matrix, matrix), matrix.double() @ matrix.double())
    cases = {
        "add into an output": (partial(in_place, a, b, c), partial(torch.add, a, b, out=c)),
        "add": (partial(allocating, a, b), partial(torch.add, a, b)),
        "matmul": (partial(kernels.matmul, matrix, matrix), partial(torch.matmul, matrix, matrix)),
    }
    report = Report("Host time of a call, microseconds")
    for call, functions in cases.items():
        ours, theirs = (host_microseconds(function, rounds=options.rounds) for function in functions)
        report.rows.append({"call": call, "tilec": ours, "PyTorch": theirs})
    return report


def _rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")
