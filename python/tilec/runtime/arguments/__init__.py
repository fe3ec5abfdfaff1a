"""Turns a call's arguments into a value for each parameter, and into facts that the compiler may assume.

| Module | Holds |
|---|---|
| `binding` | `Binder`, which does this with the modules below |
| `arrays`, `scalars` | Reading one argument |
| `sizes` | Solving for the dynamic sizes |
| `overlap` | Finding the tensors that share memory |
| `tape` | Integers that record what is done with them, so that C++ can repeat these checks |

It imports nothing else of the runtime.
"""
