"""The examples in the dialects' documentation are valid IR, in every form that MLIR can save."""

import io
import re
import textwrap
from pathlib import Path

import pytest

from tilec._mlir import ir
from tilec._mlir.dialects import nv, tile

DIALECTS = Path(__file__).parents[2] / "dialects"

# The values that examples use without defining them. The kernel is for ops that need one around them.
PRELUDE = """
func.func @example(
    %ptr: !tile.ptr, %channel: !tile.channel, %mbarriers: !tile.mbarriers, %address: !llvm.ptr<1>,
    %true: i1, %short: i16, %i: i32, %j: i32, %m: i32, %bytes: i64, %index: index,
    %byte: f8E4M3FN, %half: f16, %float: f32, %registers: vector<4xi32>, %flat: memref<128xf32>,
    %tensor: memref<?x64xf16, #tile.scope<global>>, %window: memref<64x64xf16, #tile.scope<global>>,
    %shared: memref<64x64xf16, #tile.scope<shared>>, %fragment: memref<64x64xf32, #tile.scope<fragment>>,
    %rows: memref<64xf32, #tile.scope<fragment>>) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  EXAMPLE
  return
}"""


def find_examples():
    for path in sorted(DIALECTS.rglob("*.td")):
        for definition in re.split(r"^def ", path.read_text(), flags=re.MULTILINE):
            for example in re.findall(r"```mlir\n(.*?)```", definition, re.DOTALL):
                yield definition.split()[0], textwrap.dedent(example).strip()


EXAMPLES = list(find_examples())


def parse(example):
    if example.startswith("#"):
        return ir.Module.parse(f"module attributes {{test.example = {example}}} {{}}")
    return ir.Module.parse(PRELUDE.replace("EXAMPLE", example))


@pytest.mark.parametrize("example", [pytest.param(example, id=name) for name, example in EXAMPLES])
def test_example_survives_saving(example):
    with ir.Context():
        module = parse(example)
        bytecode = io.BytesIO()
        module.operation.write_bytecode(bytecode)
        for saved in (str(module), module.operation.get_asm(print_generic_op_form=True), bytecode.getvalue()):
            assert str(ir.Module.parse(saved)) == str(module)


@pytest.mark.parametrize("dialect", [tile, nv], ids=["tile", "nv"])
def test_every_op_has_an_example(dialect):
    ops = {value.OPERATION_NAME for name, value in vars(dialect).items() if name.endswith("Op")}
    shown = {word for _, example in EXAMPLES for word in re.findall(r"(?<![#!])\b\w+\.\w+", example)}
    assert ops
    assert ops <= shown
