"""Takes a traced program through the passes to machine code.

Importing this package loads neither the passes nor the native module: a stage that was stored needs none.
"""

from tilec.compiler.assumptions import Assumptions
from tilec.compiler.lowered import CompiledKernel, Lowered, lower
from tilec.passes.options import Options

__all__ = ["Assumptions", "CompiledKernel", "Lowered", "Options", "lower"]
