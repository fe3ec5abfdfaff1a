import tilec.language as T
from tilec.compiler.driver import run_pass
from tilec.ir.context import parse
from tilec.passes.base import kernel_pass

BLOCKS()


@T.prim_func
def prints():
    with T.Kernel(1):
        T.print("x")


module = parse(prints.text)
run_pass(module, kernel_pass("drop-prints", drop_prints, "remove prints"))
assert "tile.print" in prints.text and "tile.print" not in str(module) and "left out" in str(module)
