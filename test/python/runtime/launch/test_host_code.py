"""Host code must compute what MLIR's own folder does, as kernels and host code share their values."""

import itertools
import math

import pytest

from tilec import ArgumentError, UnsupportedError
from tilec._mlir.passmanager import PassManager
from tilec.ir.context import parse
from tilec.ir.host.reading import host_function, read_host_code
from tilec.ir.scalars import constant_value

INTEGERS = [0, 1, -1, 3, -4, 7, 31, 2**31 - 1, -(2**31) + 1]
FLOATS = [0.0, 1.0, -2.5, 0.1, 3e38, math.inf, math.nan]


class Services:
    def scratch(self, size_bytes):
        return ("scratch", size_bytes)

    def tensor_map(self, *fields):
        return fields


def program(arguments, body):
    return parse(f"func.func @main({arguments}) {{\n{body}\nreturn }}\nfunc.func private @k()")


def launch(values="", types=""):
    operands = f"({values} : {types})" if values else ""
    attributes = "{threads = 32, shared_bytes = 0}"
    return f"%one = arith.constant 1 : i32\ntile.launch @k grid [%one] {operands} {attributes}"


def plan(module, *values):
    return [launch[:3] for launch in read_host_code(module).plan(Services(), *values)]


def literal(value, type):
    if math.isfinite(value):
        return f"{value:.17e} : {type}" if isinstance(value, float) else f"{value} : {type}"
    return f"{'0x7FC00000' if math.isnan(value) else '0x7F800000'} : {type}"


def assert_matches_the_folder(op, type, result_type, cases):
    """`op` has `{0}` and `{1}` for its operands and ends with its types."""
    lines = []
    for number, case in enumerate(cases):
        names = [f"%x{number}_{position}" for position in range(len(case))]
        lines += [
            f"{name} = arith.constant {literal(value, type)}" for name, value in zip(names, case, strict=True)
        ]
        lines.append(f"%r{number} = {op.format(*names)}")
    results = ", ".join(f"%r{number}" for number in range(len(cases)))
    module = program("", "\n".join([*lines, launch(results, ", ".join([result_type] * len(cases)))]))
    ((_, _, actual),) = plan(module)

    PassManager.parse("builtin.module(canonicalize)", module.context).run(module.operation)
    *_, folded, _ = host_function(module).regions[0].blocks[0]
    expected = [constant_value(value) for value in list(folded.operands)[1:]]
    compared = [(case, a, b) for case, a, b in zip(cases, actual, expected, strict=True) if b is not None]
    assert len(compared) > len(cases) // 3
    assert [(case, a, b) for case, a, b in compared if a != b and not (a != a and b != b)] == []


@pytest.mark.parametrize(
    "name",
    ["addi", "subi", "muli", "andi", "ori", "xori", "floordivsi"]
    + [f"{stem}{sign}i" for stem in ("div", "ceildiv", "rem", "min", "max") for sign in "su"],
)
def test_integer_arithmetic(name):
    cases = [(a, b) for a, b in itertools.product(INTEGERS, repeat=2) if b]
    assert_matches_the_folder(f"arith.{name} {{0}}, {{1}} : i32", "i32", "i32", cases)


@pytest.mark.parametrize("name", ["shli", "shrsi", "shrui"])
def test_shifts(name):
    cases = list(itertools.product(INTEGERS, [0, 1, 7, 31]))
    assert_matches_the_folder(f"arith.{name} {{0}}, {{1}} : i32", "i32", "i32", cases)


@pytest.mark.parametrize("predicate", ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])
def test_integer_comparisons(predicate):
    cases = list(itertools.product(INTEGERS[:5], repeat=2))
    assert_matches_the_folder(f"arith.cmpi {predicate}, {{0}}, {{1}} : i32", "i32", "i1", cases)


@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("order", ["o", "u"])
def test_float_comparisons(order, relation):
    cases = list(itertools.product([0.0, 1.0, math.nan], repeat=2))
    assert_matches_the_folder(f"arith.cmpf {order}{relation}, {{0}}, {{1}} : f32", "f32", "i1", cases)


@pytest.mark.parametrize("name", ["addf", "subf", "mulf", "divf", "maxnumf", "minimumf"])
def test_float_arithmetic(name):
    cases = list(itertools.product(FLOATS, repeat=2))
    assert_matches_the_folder(f"arith.{name} {{0}}, {{1}} : f32", "f32", "f32", cases)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("extsi", "i32", "i64"),
        ("extui", "i32", "i64"),
        ("trunci", "i32", "i8"),
        ("trunci", "i32", "i1"),
        ("sitofp", "i32", "f32"),
        ("uitofp", "i32", "f32"),
        ("bitcast", "i32", "f32"),
        ("bitcast", "f32", "i32"),
        ("fptosi", "f32", "i32"),
    ],
)
def test_conversions(name, source, target):
    cases = [(value,) for value in (INTEGERS if source == "i32" else FLOATS)]
    assert_matches_the_folder(f"arith.{name} {{0}} : {source} to {target}", source, target, cases)


@pytest.mark.parametrize(
    ("name", "wanted"), [("fptosi", [0, -128, -128, -2, 127, 127]), ("fptoui", [0, 0, 0, 0, -56, -1])]
)
def test_floats_saturate_as_they_do_in_a_kernel(name, wanted):
    module = program("%x: f32", f"%n = arith.{name} %x : f32 to i8\n" + launch("%n", "i8"))
    values = [math.nan, -math.inf, -200.0, -2.9, 200.0, math.inf]
    assert [plan(module, value)[0][2][0] for value in values] == wanted


def test_loops_and_branches_carry_values_and_repeat_launches():
    module = program(
        "%n: i32",
        """%c0 = arith.constant 0 : i32
        %c1 = arith.constant 1 : i32
        %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1) -> (i32, i32) : i32 {
          %odd = arith.trunci %i : i32 to i1
          scf.if %odd {
            tile.launch @k grid [%i, %b] {threads = 32, shared_bytes = 0}
          }
          %sum = arith.addi %a, %b : i32
          scf.yield %b, %sum : i32, i32
        }\n"""
        + launch("%r#0", "i32"),
    )
    assert plan(module, 5) == [(0, (1, 1, 1), ()), (0, (3, 3, 1), ()), (1, (1, 1, 1), (5,))]


def test_arguments_may_have_the_names_that_host_code_uses():
    arguments = ", ".join(
        f'%a{n}: i32 {{tile.name = "{name}"}}' for n, name in enumerate(["min", "launches", "min"])
    )
    module = program(arguments, "%low = arith.minsi %a0, %a2 : i32\n" + launch("%low, %a1", "i32, i32"))
    assert plan(module, 7, 8, 2) == [(0, (1, 1, 1), (2, 8))]


def test_a_failed_assertion_gives_its_line():
    module = program("%ok: i1", 'tile.assert %ok, "n is even" loc("kernel.py":12:0)')
    assert plan(module, 1) == []
    with pytest.raises(ArgumentError, match=r"kernel\.py:12: assertion failed: n is even"):
        plan(module, 0)


@pytest.mark.parametrize(
    ("element", "expected"),
    [("f32", (4, (5, 64), (1024, 4), (8, 32), 0)), ("i4", (1, (5, 32), (128, 1), (8, 16), 0))],
)
def test_a_tensor_map_has_the_chosen_dimensions_in_bytes(element, expected):
    type = f"memref<1x?x64x{element}, #tile.scope<global>>"
    module = program(
        "%p: !tile.ptr, %m: i32",
        f"""%c1 = arith.constant 1 : i32
        %c64 = arith.constant 64 : i32
        %c256 = arith.constant 256 : i32
        %t = tile.tensor "A" %p : !tile.ptr sizes [%c1, %m, %c64] strides [%c1, %c256, %c1] : {type}
        %map = nv.tensor_map %t dims [1, 2] box [8, 32] swizzle 0 : {type} to !llvm.ptr\n"""
        + launch("%map", "!llvm.ptr"),
    )
    assert plan(module, 4096, 5) == [(0, (1, 1, 1), ((4096, *expected),))]


def test_an_op_that_needs_the_device_is_refused_at_its_line():
    module = program("", '%id = tile.thread_id loc("kernel.py":3:0)')
    with pytest.raises(UnsupportedError, match=r"kernel\.py:3: tile\.thread_id cannot run on the host"):
        read_host_code(module)
