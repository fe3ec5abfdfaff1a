"""CUDA's device functions, written in the language. Importing a module registers its families of names."""

from tilec.language.extern.cuda import conversions, halves, integers, memory, reals, simd, threads  # noqa: F401
from tilec.language.extern.cuda.families import Function, find, names

__all__ = ["Function", "find", "names"]
