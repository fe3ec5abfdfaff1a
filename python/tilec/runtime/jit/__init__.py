"""The functions and objects through which users make kernels.

| Module | Holds |
|---|---|
| `decorator` | `@jit` |
| `functions`, `eager` | What it returns: a factory of kernels, or a function that is itself the kernel |
| `kernel`, `parallel` | `compile`, `JITKernel` and `par_compile` |
| `loaded` | `load`, for a kernel that was saved |
| `custom_op` | `custom_op`, the only module here that imports PyTorch |

It may import all of the runtime but `tuning`.
"""
