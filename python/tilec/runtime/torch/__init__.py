"""Makes a kernel's calls visible to `torch.compile`, PyTorch's other tracers, and autograd.

| Module | Holds |
|---|---|
| `capturable` | The base class of whatever `torch.compile` may call |
| `dynamo` | What Dynamo traces in place of such a call |
| `operators` | The PyTorch operator that stands for a kernel in a graph |
| `autograd` | The errors for a derivative that a kernel does not have |

All but `capturable` import PyTorch, so `jit` imports them only inside functions. They may import `launch` and
what lies below that.
"""
