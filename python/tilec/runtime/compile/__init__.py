"""Gets the compiled code of a program: from memory, from the disk, or from the compiler.

| Module | Holds |
|---|---|
| `variant`, `cache` | The code for one target and one set of assumptions, and where it is kept |
| `pool`, `workers` | Compiling in other processes |
| `inspection`, `disassembly` | Showing the code |

It may import `storage`, `target`, `driver` and `arguments`. It knows nothing of kernel objects.
"""
