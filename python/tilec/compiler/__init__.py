"""Takes a traced program through the passes to machine code."""

from tilec.compiler.lowered import CompiledKernel, Lowered, lower
from tilec.passes.settings import Options

__all__ = ["CompiledKernel", "Lowered", "Options", "lower"]
