"""Trains a small transformer on tilec's attention, RMSNorm and matmul, beside a twin on PyTorch's own.

Both start from the same weights and see the same batches, so their losses should stay together. Without a
GPU a tiny model runs in the simulator. Under `torchrun --nproc-per-node 2`, the ranks average gradients.
"""

import argparse
import copy
import os
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F

from tilec import kernels

PYTORCH = SimpleNamespace(
    matmul=lambda a, b, activation=None: F.gelu(a @ b) if activation else a @ b,
    rms_norm=lambda x, weight: F.rms_norm(x.float(), weight.shape, weight, 1e-6).to(x.dtype),
    attention=lambda q, k, v, causal: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
)
SMALL = SimpleNamespace(batch=16, length=256, width=256, heads=4, hidden=1024, layers=2, words=256, steps=200)
TINY = SimpleNamespace(batch=2, length=32, width=64, heads=2, hidden=64, layers=1, words=64, steps=4)


class Transformer(torch.nn.Module):
    """The weights are float32, and the arithmetic is in bfloat16. `ops` supplies the three operators."""

    def __init__(self, size):
        super().__init__()

        def matrix(rows, columns):
            return torch.randn(rows, columns) * rows**-0.5

        self.heads, width = size.heads, size.width
        self.words = torch.nn.Parameter(torch.randn(size.words, width))
        self.places = torch.nn.Parameter(torch.randn(size.length, width))
        self.layers = torch.nn.ModuleList(
            torch.nn.ParameterDict(
                {name: matrix(width, width) for name in ("query", "key", "value", "mix")}
                | {"up": matrix(width, size.hidden), "down": matrix(size.hidden, width)}
                | {"first_norm": torch.ones(width), "second_norm": torch.ones(width)}
            )
            for _ in range(size.layers)
        )
        self.norm = torch.nn.Parameter(torch.ones(width))
        self.head = torch.nn.Parameter(matrix(width, size.words))

    def forward(self, tokens, ops):
        x = (F.embedding(tokens, self.words) + self.places).bfloat16()
        for layer in self.layers:
            y = ops.rms_norm(x, layer["first_norm"])
            q, k, v = (
                ops.matmul(y, layer[name].bfloat16()).unflatten(-1, (self.heads, -1)).transpose(1, 2)
                for name in ("query", "key", "value")
            )
            y = ops.attention(q, k, v, causal=True).transpose(1, 2).flatten(2)
            x = x + ops.matmul(y, layer["mix"].bfloat16())
            y = ops.matmul(ops.rms_norm(x, layer["second_norm"]), layer["up"].bfloat16(), activation="gelu")
            x = x + ops.matmul(y, layer["down"].bfloat16())
        return ops.matmul(ops.rms_norm(x, self.norm), self.head.bfloat16())


def batches(size, seed):
    """Each sequence repeats a few random tokens, so predicting it takes attention."""
    generator, period = torch.Generator().manual_seed(seed), 8
    for _ in range(size.steps):
        start = torch.randint(size.words // 2, (size.batch, period), generator=generator)
        yield start.repeat(1, size.length // period + 1)[:, : size.length + 1]


def train(model, ops, size, device, compiles):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=2e-3), []
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    predict = torch.compile(model, fullgraph=True) if compiles else model
    for tokens in batches(size, seed=rank):
        tokens = tokens.to(device)
        loss = F.cross_entropy(predict(tokens[:, :-1], ops).float().flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters() if ranks > 1 else ():
            dist.all_reduce(parameter.grad.div_(ranks))
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="the default without a GPU")
    parser.add_argument("--compile", action="store_true", help="put tilec's model under torch.compile")
    arguments = parser.parse_args()
    device = "cpu"
    if torch.cuda.is_available():
        device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    size = TINY if arguments.tiny or device == "cpu" else SMALL
    if "RANK" in os.environ:
        dist.init_process_group("gloo")

    torch.manual_seed(0)
    model = Transformer(size).to(device)
    theirs = train(copy.deepcopy(model), PYTORCH, size, device, compiles=False)
    ours = train(model, kernels, size, device, arguments.compile)
    for step in sorted({*range(0, size.steps, max(size.steps // 10, 1)), size.steps - 1}):
        print(f"step {step:3}: tilec {ours[step]:.4f}, PyTorch {theirs[step]:.4f}")
    # Roundings differ, and training amplifies that a little.
    distance = (ours - theirs).norm() / theirs.norm()
    assert distance < 0.02, f"the two curves are {distance:.2%} apart"
    print(f"The loss follows PyTorch's, within {distance:.2%}.")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
