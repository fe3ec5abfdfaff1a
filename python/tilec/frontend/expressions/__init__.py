"""Run-time scalars as immutable expressions, and the arithmetic that builds them. Nothing here makes IR.

`values` has the nodes, and `ranges` bounds them. `lifting`, `folding`, `fusion`, `conversions`, `arithmetic`
and `rounding` build them, each upon the ones before. Of `frontend` it may import only `source`.
"""

# Every `Value` needs its operators, whichever module its maker imported.
from tilec.frontend.expressions import operators  # noqa: F401
