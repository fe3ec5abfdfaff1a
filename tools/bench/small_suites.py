"""The `bandwidth` suite: RMSNorm and softmax, which are memory-bound."""

from __future__ import annotations

from functools import partial

import torch
from checks import check, normal
from options import Options
from report import Report
from timing import compare

from tilec import kernels

ELEMENTS = 2**27
EPSILON = 1e-6


def bandwidth(options: Options) -> Report:
    report = Report(f"Rows of {ELEMENTS} bf16 numbers in all, GB/s read and written")
    for columns in (128, 8192, 131072):
        x, weight = normal(ELEMENTS // columns, columns), normal(columns)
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


def _rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)
