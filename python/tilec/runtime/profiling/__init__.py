"""Checks a kernel's results, and measures it.

| Module | Holds |
|---|---|
| `profiler` | `Profiler`, the user's interface to the next three rows |
| `supply` | Making up inputs |
| `checking`, `comparison` | Running a kernel beside its reference, and comparing the tensors |
| `timing` | `do_bench` |
| `sampling` | Counting bank conflicts for `kernel.report()` |

It may import `launch` and what lies below that.
"""
