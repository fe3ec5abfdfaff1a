"""The library under autograd, `torch.compile` and CUDA graphs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from tilec import kernels

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_transformer.py"
ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


def normal(*shape, device, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def check_gradients(ours, exact, *inputs):
    leaves, doubles = (
        [each.to(dtype or each.dtype).requires_grad_() for each in inputs] for dtype in (None, torch.double)
    )
    result = ours(*leaves)
    upstream = normal(*result.shape, device=result.device).flip(-1)
    expected = torch.autograd.grad(exact(*doubles), doubles, upstream.double())
    for actual, wanted in zip(torch.autograd.grad(result, leaves, upstream), expected, strict=True):
        assert (actual - wanted).norm() <= 1e-3 * wanted.norm()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_of_matmul(device, activation):
    check_gradients(
        lambda a, weight, bias: kernels.matmul(a, weight.T, bias, activation),
        lambda a, weight, bias: ACTIVATIONS[activation](a @ weight.T + bias),
        *(normal(*shape, device=device) / 2 for shape in ((2, 12, 16), (40, 16), (40,))),
    )


def test_gradients_along_rows(device):
    x, weight = normal(2, 3, 40, device=device), normal(40, device=device, dtype=torch.float32)
    check_gradients(kernels.rms_norm, lambda x, weight: F.rms_norm(x, (40,), weight, 1e-6), x, weight)
    check_gradients(kernels.rms_norm, lambda x: F.rms_norm(x, (40,), eps=1e-6), x)
    check_gradients(kernels.softmax, lambda x: x.softmax(-1), x)


def calls(device):
    """Each function, its arguments, and the operator's if they differ."""
    a, b, q = (
        normal(24, 16, device=device),
        normal(16, 40, device=device),
        normal(1, 2, 16, 16, device=device),
    )
    eight, one = (lambda x: x.to(torch.float8_e4m3fn)), torch.ones(1, 1, device=device)
    packed = kernels.pack_w4(torch.arange(128, device=device).view(8, 16) % 16, normal(8, 1, device=device))
    return {
        "matmul": ((a, b), (a, b, None, None, None, None, None, False)),
        "block_scaled_matmul": ((eight(a), eight(b), one.expand(24, 1), one), None),
        "w4a16_matmul": ((a, packed), (a, *packed, None)),
        "attention": ((q, q / 2, -q, True), (q, q / 2, -q, True, None)),
        "mla_decode": ((q[0], q[0] / 2, -q[0], q[0] / 4), (q[0], q[0] / 2, -q[0], q[0] / 4, None)),
        "rms_norm": ((a,), (a, None, 1e-6)),
        "softmax": ((a,), (a,)),
    }


NAMES = ["matmul", "block_scaled_matmul", "w4a16_matmul", "attention", "mla_decode", "rms_norm", "softmax"]


@pytest.mark.parametrize("name", NAMES)
def test_compiles_whole_and_passes_opcheck(device, name):
    function, (arguments, of_operator) = getattr(kernels, name), calls(device)[name]
    backend = "inductor" if device == "cuda" else "aot_eager"
    torch.compiler.reset()
    compiled = torch.compile(lambda *each: -function(*each), fullgraph=True, backend=backend)
    assert torch.equal(compiled(*arguments), -function(*arguments))
    # opcheck compares arguments with operations that 8-bit floats lack.
    if of_operator is not None:
        if name in ("matmul", "attention", "rms_norm", "softmax"):
            of_operator = [
                each.clone().requires_grad_() if torch.is_tensor(each) else each for each in of_operator
            ]
        results = torch.library.opcheck(getattr(torch.ops.tilec, name).default, of_operator)
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_captured_on_a_side_stream_and_replayed():
    """The product has so few tiles that blocks share K."""
    x, weight = normal(16, 4096, device="cuda"), normal(256, 4096, device="cuda") / 64

    def model():
        y = kernels.matmul(kernels.rms_norm(x), weight.T).view(1, 4, 16, 64)
        return kernels.attention(y, y, y, causal=True)

    graph = torch.cuda.CUDAGraph()
    model()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = model()
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(result, model())


def test_two_ranks_train_the_example_on_one_cache(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"TILEC_CACHE_DIR": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, "--nproc-per-node", "2", EXAMPLE, "--tiny"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.stdout.count("The loss follows PyTorch's") == 2, done.stderr
    assert any(path.is_file() for path in tmp_path.rglob("*"))
