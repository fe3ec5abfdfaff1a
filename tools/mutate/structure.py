"""Changes to the ops of parsed IR. Only those that verify are kept, so that they reach the passes."""

from __future__ import annotations

import contextlib
from random import Random

from tools.mutate.text import NUMBERS

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.ir.context import parse
from tilec.ir.scalars import constant
from tilec.ir.walk import block_of, blocks, is_inside, parents, statements, terminator, walk

_ATTEMPTS = 6


def mutate(text: str, donor: str, random: Random) -> str:
    """`donor` is other IR to take ops and attributes from."""
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(CompileError, ir.MLIRError, IndexError):  # There was nothing to choose.
            module = parse(text)
            with module.context, ir.Location.unknown():
                other = ir.Module.parse(donor)
                random.choice(_CHANGES)(_ops(module), _ops(other), random)
                module.operation.verify()
            return str(module)
    return text


def _ops(module: ir.Module) -> list[ir.OpView]:
    """Those within functions, but for terminators."""
    holders = walk(module.operation)[1:]
    return [op for holder in holders for block in blocks(holder) for op in statements(block)]


def _visible(op: ir.OpView, type: ir.Type) -> list[ir.Value]:
    values = []
    for each in [op, *parents(op)][:-2]:
        block = block_of(each)
        earlier = list(block.operations)
        del earlier[earlier.index(each) :]
        values += [*block.arguments, *(result for before in earlier for result in before.results)]
    return [value for value in values if value.type == type]


def _rewire(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    op = random.choice([op for op in ops if op.operands])
    number = random.randrange(len(op.operands))
    op.operands[number] = random.choice(_visible(op, op.operands[number].type))


def _make_constant(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    places = [(op, n) for op in ops for n, x in enumerate(op.operands) if str(x.type) in ("i32", "i64")]
    op, number = random.choice(places)
    with ir.InsertionPoint(op):
        op.operands[number] = constant(random.choice(NUMBERS[:-2]), op.operands[number].type)


def _erase(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    random.choice([op for op in ops if not any(list(result.uses) for result in op.results)]).erase()


def _move(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    op = random.choice([op for op in ops if op.name != "arith.constant"])
    op.move_before(random.choice([each for each in ops if each != op and not is_inside(each, op)]))


def _transplant(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    """Copies an op from either module, and gives it operands that exist where it lands."""
    place = random.choice(ops)
    op = random.choice([op for op in random.choice([ops, others]) if not op.regions])
    operands = [random.choice(_visible(place, operand.type)) for operand in op.operands]
    copy = op.operation.clone(ir.InsertionPoint(place))
    for number, operand in enumerate(operands):
        copy.operands[number] = operand


def _repeat(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    op = random.choice([op for op in ops if not op.results])
    op.operation.clone(ir.InsertionPoint(op))


def _wrap(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    op, i32 = random.choice([op for op in ops if not op.results]), ir.IntegerType.get_signless(32)
    with ir.InsertionPoint(op):
        zero, one = constant(0, i32), constant(1, i32)
        count = random.choice([constant(random.choice(NUMBERS[:-2]), i32), *_visible(op, i32)])
        predicate = {"predicate": ir.Attribute.parse("2")}
        test = ir.Operation.create("arith.cmpi", [ir.Type.parse("i1")], [count, one], predicate).result
        name, operands, attributes, variables = random.choice(
            [
                ("scf.if", [test], {}, []),
                ("scf.for", [zero, count, one], {}, [i32]),
                ("tile.parallel", [count], {}, [i32]),
                ("tile.pipeline", [zero, count], {"stages": ir.Attribute.parse("2")}, [i32]),
            ]
        )
        wrapper = ir.Operation.create(name, [], operands, attributes, regions=1 + (name == "scf.if"))
    block = wrapper.regions[0].blocks.append(*variables)
    ir.Operation.create(f"{name.partition('.')[0]}.yield", ip=ir.InsertionPoint(block))
    op.move_before(terminator(block))


def _change_attribute(ops: list[ir.OpView], others: list[ir.OpView], random: Random) -> None:
    """Drops an attribute, or takes one from another op of the same name."""
    op = random.choice([op for op in ops if op.operation.name.startswith("tile.")])
    source = random.choice([each for each in (*ops, *others) if each.operation.name == op.operation.name])
    name, value = random.choice([x for x in source.attributes.items() if x[0] != "operandSegmentSizes"])
    if name in op.attributes and op.attributes[name] == value:
        del op.attributes[name]
    else:
        op.attributes[name] = value


_CHANGES = [_rewire, _rewire, _make_constant, _erase, _move, _transplant, _repeat, _wrap, _change_attribute]
