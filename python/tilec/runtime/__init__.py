"""Compiles traced programs, checks a call's arguments, and runs the code on a GPU or in the simulator.

Each row imports only the rows below it, also inside functions.

| Part | Holds |
|---|---|
| `tuning` | The autotuner |
| `jit` | What users call: `@jit`, `compile`, `load`, `custom_op`, and `JITKernel` |
| `export`, `profiling`, `torch` | Saving a kernel; checking and timing it; showing it to PyTorch's tracers |
| `launch` | `BaseKernel`, which launches a call, and the recordings that C++ replays |
| `compile` | Compiled variants, their caches, and the processes that compile |
| `guards`, `storage`, `target` | Whether a trace still holds; files on disk; which GPU to compile for |
| `driver` | CUDA's and HIP's drivers |
| `arguments` | Checking a call's arguments against the program's parameters |
| `log`, `options`, `torch_state` | The logger; `pass_configs`; whether PyTorch is tracing a call |

PyTorch is imported only when it is needed.
"""
