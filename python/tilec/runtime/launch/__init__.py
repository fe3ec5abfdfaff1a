"""Runs a call: in Python the first time, and in C++ for later calls that are like it.

| Module | Holds |
|---|---|
| `kernel` | `BaseKernel`, which binds the arguments, chooses a variant and allocates the outputs |
| `backends` | Running on a GPU, in the simulator, or in the reference interpreter |
| `recording`, `fast_path` | Turning a call into a plan for C++, and keeping those plans |
| `foreign` | Calls with the arrays of CuPy, JAX and other libraries |

It may import `compile` and what lies below that.
"""
