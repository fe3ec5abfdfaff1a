"""Changes that only the generic form can spell. They parse, and so test the verifiers."""

from __future__ import annotations

import contextlib
from random import Random

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.ir.context import parse
from tilec.ir.walk import block_of, blocks, walk


def mutate(text: str, donor: str, random: Random) -> str:
    """A verifier may look at an op that has not had its own turn, so several neighbours are changed."""
    try:
        module = parse(text)
    except CompileError:
        return text
    with module.context, ir.Location.unknown():
        ops = walk(module.operation)[1:]
        for _ in range(random.choice([1, 1, 2, 3]) if ops else 0):
            op = random.choice(ops)
            with contextlib.suppress(IndexError):  # There was nothing to choose.
                random.choice(_CHANGES)(op, ops, random)
                if random.random() < 0.3:
                    _put_last(op)
    return str(module.operation.get_asm(print_generic_op_form=True, assume_verified=True))


def _values(ops: list[ir.OpView]) -> list[ir.Value]:
    arguments = [argument for op in ops for block in blocks(op) for argument in block.arguments]
    return [*arguments, *(result for op in ops for result in op.results)]


def _drop_attribute(op: ir.OpView, ops: list[ir.OpView], random: Random) -> None:
    del op.attributes[random.choice(list(op.attributes))]


def _rewire(op: ir.OpView, ops: list[ir.OpView], random: Random) -> None:
    op.operands[random.choice(range(len(op.operands)))] = random.choice(_values([op, *ops]))


def _retype(op: ir.OpView, ops: list[ir.OpView], random: Random) -> None:
    random.choice(_values([op])).set_type(random.choice(_values(ops)).type)


def _add_argument(op: ir.OpView, ops: list[ir.OpView], random: Random) -> None:
    random.choice(blocks(op)).add_argument(random.choice(_values(ops)).type, ir.Location.unknown())


def _add_misshapen_twin(op: ir.OpView, ops: list[ir.OpView], random: Random) -> None:
    """It has an operand more or fewer, and empty regions. It takes over the uses of `op`."""
    operands, types = list(op.operands), [result.type for result in op.results]
    operands = random.choice([operands[1:], operands[:-1], [*operands, random.choice(_values([op, *ops]))]])
    name, attributes = op.operation.name, dict(op.attributes.items())
    with ir.InsertionPoint(op):
        twin = ir.Operation.create(name, types, operands, attributes, regions=len(op.regions))
    for old, new in zip(op.results, twin.results, strict=True):
        old.replace_all_uses_with(new)


def _put_last(op: ir.OpView) -> None:
    """Its users are then verified before it is."""
    if (last := block_of(op).operations[-1]) != op:
        op.move_before(last)


_CHANGES = [_drop_attribute, _drop_attribute, _rewire, _retype, _add_argument, _add_misshapen_twin]
