"""Takes a traced program through the passes to machine code. `lower` is the entry point.

It may import `targets`, `passes` and what lies below them, but not `runtime` or `sim`. Importing this package
loads neither the passes nor the native module, since a stage that comes from the cache needs neither.
"""

from tilec.compiler.assumptions import Assumptions
from tilec.compiler.lowered import CompiledKernel, Lowered, lower
from tilec.passes.options import Options

__all__ = ["Assumptions", "CompiledKernel", "Lowered", "Options", "lower"]
