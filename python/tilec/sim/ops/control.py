"""Branches and loops, whose conditions may differ between threads.

On entry, the active threads are pushed with the step after the construct. Whenever the threads of
a region run out, `Strand.resume` takes the next ones from the stack.
"""

from __future__ import annotations

import operator

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.ir import printing
from tilec.sim.arithmetic.values import Value, attribute, choose, type_of
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.execution.buffers import Registers
from tilec.sim.execution.builder import Builder, Label, instruction
from tilec.sim.hardware.lanes import describe, mask_of

#: How often a `while` loop is checked for making no progress.
_SPIN_CHECK_ITERATIONS = 64


def _translate_region(builder: Builder, region: ir.Region) -> list[int]:
    """Translates all but the terminator, and returns the slots of that one's operands."""
    *ops, terminator = region.blocks[0].operations
    builder.translate(ops)
    return builder.slots(terminator.operands)


def _assign(strand: Strand, targets: list[int], sources: list[int]) -> None:
    values = strand.values
    for target, value in zip(targets, [values[source] for source in sources], strict=True):
        values[target] = value


def _merge(strand: Strand, targets: list[int], sources: list[int]) -> None:
    """Assigns for the active threads, keeping what the construct's other threads have there."""
    if not targets or strand.active == strand.stack[-1][0] & strand.alive:
        return _assign(strand, targets, sources)
    values, flags = strand.values, strand.lanes.flags
    for target, value in zip(targets, [values[source] for source in sources], strict=True):
        values[target] = value if value is values[target] else choose(flags, value, values[target])


def _continue_if(strand: Strand, condition: Value) -> bool:
    strand.active &= mask_of(condition)
    return not strand.active and strand.resume()


@instruction("scf.if")
def _if(builder: Builder, op: ir.Operation) -> None:
    condition, results = builder.slot(op.operands[0]), builder.define_all(op.results)
    has_else, otherwise, end = len(op.regions[1].blocks) > 0, Label(), Label()

    def enter(strand: Strand) -> bool:
        strand.stack.append((strand.active, end.step))
        taken = strand.active & mask_of(strand.values[condition])
        if has_else and taken != strand.active:
            strand.stack.append((strand.active & ~taken, otherwise.step))
        strand.active = taken
        return not taken and strand.resume()

    def leave_then(strand: Strand) -> bool:
        _assign(strand, results, then_values)
        return strand.resume()

    def leave_else(strand: Strand) -> bool:
        _merge(strand, results, else_values)
        return strand.resume()

    builder.emit(enter)
    then_values = _translate_region(builder, op.regions[0])
    builder.emit(leave_then)
    if has_else:
        builder.place(otherwise)
        else_values = _translate_region(builder, op.regions[1])
        builder.emit(leave_else)
    builder.place(end)


@instruction("scf.for")
def _for(builder: Builder, op: ir.Operation) -> None:
    start, stop, step, *initial = builder.slots(op.operands)
    counter, *carried = builder.define_all(op.regions[0].blocks[0].arguments)
    results, body, end = builder.define_all(op.results), Label(), Label()
    unsigned = type_of(op.operands[0]).unsigned
    is_below = (lambda a, b: unsigned(a) < unsigned(b)) if "unsignedCmp" in op.attributes else operator.lt

    def enter(strand: Strand) -> bool:
        values = strand.values
        strand.stack.append((strand.active, end.step))
        _assign(strand, [counter, *carried], [start, *initial])
        runs = is_below(values[counter], values[stop])
        if stuck := strand.active & mask_of(runs & (values[step] <= 0)):
            raise SimulationError(f"the loop's step is not positive in {describe(stuck)}")
        return _continue_if(strand, runs)

    def repeat(strand: Strand) -> bool:
        values = strand.values
        _merge(strand, carried, yielded)
        values[counter] = values[counter] + values[step]
        strand.next = body.step
        return _continue_if(strand, is_below(values[counter], values[stop]))

    builder.emit(enter)
    builder.place(body)
    yielded = _translate_region(builder, op.regions[0])
    builder.emit(repeat)
    builder.place(end)
    if results:
        builder.emit(lambda strand: _assign(strand, results, carried))


@instruction("scf.while")
def _while(builder: Builder, op: ir.Operation) -> None:
    before, after = op.regions
    initial, results = builder.slots(op.operands), builder.define_all(op.results)
    carried, passed = (builder.define_all(region.blocks[0].arguments) for region in (before, after))
    head, end = Label(), Label()

    def enter(strand: Strand) -> None:
        strand.stack.append((strand.active, end.step))
        _assign(strand, carried, initial)
        strand.block.unit(_Spins).forget(strand, head)

    def test(strand: Strand) -> bool:
        _merge(strand, results, forwarded)
        _assign(strand, passed, forwarded)
        return _continue_if(strand, strand.values[condition])

    def repeat(strand: Strand) -> bool:
        _assign(strand, carried, yielded)
        return strand.block.unit(_Spins).pause_if_idle(strand, head, carried)

    def jump(strand: Strand) -> None:
        strand.next = head.step

    builder.emit(enter)
    builder.place(head)
    condition, *forwarded = _translate_region(builder, before)
    builder.emit(test)
    yielded = _translate_region(builder, after)
    builder.emit(repeat)
    builder.emit(jump)
    builder.place(end)


class _Spins(Unit):
    """Finds `while` loops that change nothing, and so wait for another warp or block to write."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._history: dict[tuple[Strand, int], tuple[int, object]] = {}

    def forget(self, strand: Strand, head: Label) -> None:
        self._history.pop((strand, head.step), None)

    def pause_if_idle(self, strand: Strand, head: Label, carried: list[int]) -> bool:
        iterations, last = self._history.get((strand, head.step), (0, None))
        state = last
        if is_due := iterations % _SPIN_CHECK_ITERATIONS == _SPIN_CHECK_ITERATIONS - 1:
            arrays = [value.data for value in strand.values if isinstance(value, Registers)]
            arrays += [np.asarray(strand.values[slot]) for slot in carried]
            state = strand.active, _writes(self.block), [array.tobytes() for array in arrays]
        self._history[strand, head.step] = iterations + 1, state
        return is_due and state == last and strand.pause(_Spin(strand))


def _writes(block: Block) -> int:
    return block.shared.writes + block.launch.memory.writes


class _Spin:
    polls_memory = True

    def __init__(self, strand: Strand) -> None:
        self._block, self._threads, self._writes = strand.block, strand.active, _writes(strand.block)

    def held(self) -> int:
        return self._threads if _writes(self._block) == self._writes else 0

    def reason(self) -> str:
        return "in a loop that changes nothing"


@instruction("func.return", "llvm.return")
def _return(builder: Builder, op: ir.Operation) -> None:
    def step(strand: Strand) -> bool:
        strand.block.returned |= strand.active
        return strand.exit()

    builder.emit(step)


@instruction("tile.exit")
def _exit(builder: Builder, op: ir.Operation) -> None:
    builder.emit(Strand.exit)


@instruction("tile.assert", "tile.assume")
def _assert(builder: Builder, op: ir.Operation) -> None:
    condition, message = builder.slot(op.operands[0]), attribute(op, "message")

    def step(strand: Strand) -> None:
        if failed := strand.active & ~mask_of(strand.values[condition]):
            raise SimulationError(f"assertion failed in {describe(failed)}: {message}")

    builder.emit(step)


@instruction("tile.print")
def _print(builder: Builder, op: ir.Operation) -> None:
    format, operands = attribute(op, "format"), builder.slots(op.operands)

    def step(strand: Strand) -> None:
        lanes = strand.lanes
        printing.printf(format, [lanes.take(strand.values[slot]) for slot in operands], lanes.count)

    builder.emit(step)
