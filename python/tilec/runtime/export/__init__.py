"""Saves a kernel for machines without the compiler: as a file for `tilec.load`, or as a C header.

| Module | Holds |
|---|---|
| `bundle` | Choosing and compiling the variants to save |
| `container` | Writing and reading the file |
| `header`, `c_code`, `c_overlap`, `support.h` | Writing the header |

It may import `launch` and what lies below that.
"""
