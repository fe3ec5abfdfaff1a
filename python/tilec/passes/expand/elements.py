"""Expands the ops that read, write and convert single elements."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.moves import Move, move_into
from tilec.analysis.views import VIEWS, Location, base_of, locate_element
from tilec.ir.buffers import EVICTION, FRAGMENT, GLOBAL, LOCAL, scope_of, shape_of
from tilec.ir.walk import body, enclosing, statements, users, walk
from tilec.layout.index import ALWAYS, Guard, within
from tilec.passes.expand import slow_accesses, vectors
from tilec.passes.expand.atomics import access_atomically
from tilec.passes.expand.covering import Element, as_one_access, cover, elements_of, find_ragged
from tilec.passes.expand.iterations import first_copy_only
from tilec.passes.expand.kernel import Arm, Frame, Kernel, group_by, lowered_type, rule
from tilec.passes.expand.memory import Memory, padding_of
from tilec.passes.expand.registers import Registers, from_storage, storage_type, to_storage


@rule("tile.tensor", *VIEWS)
def _view(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """Accesses look through these."""


@rule("tile.pointer_to_int")
def _pointer_to_int(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    for frame in frames:
        frame.bind(op.result, llvm.PtrToIntOp(op.result.type, frame.value(op.pointer)).result)


@rule("tile.narrow")
def _narrow(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    _bind_each(
        op, frames, kernel.instructions.narrow([frame.value(op.value) for frame in frames], op.result.type)
    )


@rule("tile.widen")
def _widen(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    _bind_each(
        op, frames, kernel.instructions.widen([frame.value(op.value) for frame in frames], op.value.type)
    )


@rule("tile.rounded", "tile.rounded_cast", "tile.libdevice")
def _function(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """The target lowers these last, so that the simulator sees them."""
    attributes = dict(op.attributes.items())
    for frame in frames:
        operands = [*map(frame.value, op.operands)]
        frame.bind(op.result, kernel.builder.pure(op.name, operands, op.result.type, **attributes))


@rule("tile.clock")
def _clock(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    for frame in frames:
        frame.bind(
            op.result, llvm.CallIntrinsicOp(op.result.type, "llvm.readcyclecounter", [], [], []).result
        )


def _bind_each(op: ir.OpView, frames: list[Frame], values: Sequence[ir.Value]) -> None:
    for frame, value in zip(frames, values, strict=True):
        frame.bind(op.result, value)


def load_elements(
    kernel: Kernel,
    location: Location,
    element: ir.Type,
    frames: Sequence[Frame],
    condition: Guard = ALWAYS,
    may_speculate: bool = False,
) -> list[ir.Value]:
    """Each frame's element at `location`, or zero where `condition` fails."""
    builder, type = kernel.builder, storage_type(element)
    if scope_of(location.base) not in (FRAGMENT, LOCAL):
        memory, padding = Memory.at(kernel, location, type), padding_of(kernel, location, element)
        values = vectors.load(memory, frames, condition, padding, may_speculate)
    else:
        values = _load_registers(kernel, location, type, frames)
        for number, frame in enumerate(frames):
            if when := frame.guard(condition):
                values[number] = builder.select(builder.test(when), values[number], 0)
    return [from_storage(builder, value, element) for value in values]


def _load_registers(
    kernel: Kernel, location: Location, type: ir.Type, frames: Sequence[Frame]
) -> list[ir.Value]:
    """Frames that read one register get one value, so that what they derive from it is known to be equal."""
    place = (*location.coordinates, location.bit)
    groups = group_by((frame.value(location.base), *map(frame.index, place)) for frame in frames).values()
    readers, registers = [frames[members[0]] for members in groups], Registers(kernel, location, type)
    if any(limits := [_range_if_masked(location, frame) for frame in readers]):
        zero = [kernel.builder.constant(0, type)]
        loaded = [
            kernel.builder.choose(limit, [type], functools.partial(registers.load_all, [frame]), zero.copy)[0]
            for frame, limit in zip(readers, limits, strict=True)
        ]
    else:
        loaded = registers.load_all(readers)
    values = {number: value for members, value in zip(groups, loaded, strict=True) for number in members}
    return [values[number] for number in range(len(frames))]


def _range_if_masked(location: Location, frame: Frame) -> Guard:
    """The condition that an index into a local buffer is in range, which only a mask may have ensured."""
    if not frame.mask or scope_of(location.base) != LOCAL:
        return ALWAYS
    return within([*map(frame.index, location.coordinates)], shape_of(location.base))


def _store_registers(
    kernel: Kernel, location: Location, type: ir.Type, frames: Sequence[Frame], values: Sequence[ir.Value]
) -> None:
    """Where its mask fails, a frame puts the old value back."""
    builder, registers = kernel.builder, Registers(kernel, location, type)
    if not any(frame.mask for frame in frames):
        return registers.store_all(frames, values)
    places = [(frame.value(location.base), registers.number(frame)) for frame in frames]
    are_distinct = len(set(places)) == len(frames) and all(number.is_constant for _, number in places)
    if are_distinct and not any(_range_if_masked(location, frame) for frame in frames):
        choices = zip(frames, values, registers.load_all(frames), strict=True)
        chosen = [builder.select(builder.test(frame.mask), new, old) for frame, new, old in choices]
        return registers.store_all(frames, chosen)
    for frame, value in zip(frames, values, strict=True):
        with builder.when(frame.mask):
            registers.store_all([frame], [value])


def _asynchronous_move(op: ir.OpView) -> Move | None:
    """The move that `op` is part of, if it is in an asynchronous loop."""
    loop = enclosing(op, "tile.parallel")
    if loop is None or "async" not in loop.attributes:
        return None
    # A moved value has one use, and passes through at most a choice on its way to the store.
    store = op
    while store.name != "tile.store":
        holder = store.parent.opview if store.name == "scf.yield" else store
        is_on_the_way = holder == op or holder.name in ("arith.select", "scf.if")
        if not is_on_the_way or len(holder.results) != 1 or len(following := users(holder.results[0])) != 1:
            return None
        (store,) = following
    move = move_into(store)
    return move if move and op in (store, move.load) else None


def _may_speculate(kernel: Kernel, load: ir.OpView) -> bool:
    """Whether a masked load may read more than it needs, wherever that is known to be in range."""
    if not kernel.arms or (scope := scope_of(load.buffer)) in (FRAGMENT, LOCAL):
        return False
    has_range = (
        kernel.settings.options.bounds_checks if scope == GLOBAL else not base_of(load.buffer).owner.sizes
    )
    return has_range and all(map(kernel.speculation.is_free_of_races, kernel.bundled_with(load)))


@rule("tile.load")
def _load(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    element = op.buffer.type.element_type
    if _asynchronous_move(op):
        # The store does the work. A placeholder serves any choice that lies between the two.
        _bind_each(op, frames, [kernel.builder.constant(0, lowered_type(element))] * len(frames))
    elif "order" in op.attributes:
        _bind_each(op, frames, [access_atomically(kernel, op, frame) for frame in frames])
    elif op not in kernel.preloads or not kernel.preloads[op].bind(frames):
        location, readers = as_one_access(kernel, op, frames)
        with _hinted(op):
            values = load_elements(kernel, location, element, readers, ALWAYS, _may_speculate(kernel, op))
        for number, load in enumerate(kernel.bundled_with(op)):
            _bind_each(load, frames, values[number * len(frames) :][: len(frames)])


@rule("tile.store")
def _store(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (location, writers), type = as_one_access(kernel, op, frames), storage_type(op.buffer.type.element_type)
    if move := _asynchronous_move(op):
        _move(kernel, move, Memory.at(kernel, location, type), frames)
    elif "order" in op.attributes:
        for frame in frames:
            access_atomically(kernel, op, frame)
    else:
        stored = [frame.value(store.value) for store in kernel.bundled_with(op) for frame in frames]
        values = [to_storage(kernel.builder, value) for value in stored]
        if scope_of(location.base) in (FRAGMENT, LOCAL):
            _store_registers(kernel, location, type, frames, values)
        else:
            with _hinted(op):
                vectors.store(Memory.at(kernel, location, type), writers, values, first_copy_only(op))


@contextlib.contextmanager
def _hinted(op: ir.OpView) -> Iterator[None]:
    """Passes the `eviction` of a load or store on to the accesses that are emitted for it."""
    if op.eviction is None:
        yield
        return
    block = ir.InsertionPoint.current.block
    earlier = set(block.operations)
    yield
    kind = op.name.removeprefix("tile.")
    for emitted in (each for each in block.operations if each not in earlier):
        for access in walk(emitted, f"vector.{kind}", f"memref.{kind}"):
            if access.operands[-2].type.memory_space is not None:
                access.attributes[EVICTION] = op.eviction


def _move(kernel: Kernel, move: Move, target: Memory, frames: list[Frame]) -> None:
    """Moves each run that is contiguous on both sides without using registers, if the target can."""
    source = Memory.at(kernel, locate_element(move.load, kernel.indices), target.type)
    with contextlib.ExitStack() as stack:
        for choice, side in move.masks:
            stack.enter_context(kernel.masked([Arm(kernel.indices.condition(choice.condition), not side)]))
            for op in statements(body(choice, side)) if choice.regions else ():
                if op not in (move.load, *(mask.choice for mask in move.masks)):
                    kernel.run_op(op, frames)
        wanted = elements_of(source, frames, ALWAYS)

    def move_each(source: Memory, elements: Sequence[Element]) -> None:
        if rest := _start_moves(source, target, frames, elements):
            values = vectors.load_loose(source, rest, kernel.builder.constant(0, target.type))
            places = elements_of(target, [frames[each.number] for each in rest], ALWAYS)
            vectors.store_each(target, [values[each.number] for each in rest], places)

    def move_from(source: Memory) -> None:
        others, groups = find_ragged(source, wanted)
        vectors.in_versions(source, others, groups, functools.partial(move_each, source))

    vectors.by_alignment(source, frames, wanted, move_from)


def start_moves(source: Memory, target: Memory, frames: list[Frame], condition: Guard) -> list[Frame]:
    """Starts the asynchronous copies that provably fit, and returns the frames whose elements are left."""
    left = _start_moves(source, target, frames, elements_of(source, frames, condition))
    return [frames[each.number] for each in left]


def _start_moves(
    source: Memory, target: Memory, frames: list[Frame], elements: Sequence[Element]
) -> list[Element]:
    offsets, array = (
        {each.number: target.offset(frames[each.number]) for each in elements},
        target.array(frames[0]),
    )
    per_unit, copy_async = target.unit.width // target.type.width, target.kernel.instructions.copy_async

    left: set[int] = set()
    slow_accesses.note(source, "loaded", covered := cover(source, elements))
    for when, runs in covered.items():
        for run in runs:
            start, count = offsets[run.members[0][0]], len(run.members)
            if any(frames[each].exists for each in run.numbers):
                # Where its guard fails, an asynchronous copy still writes zeros.
                left.update(run.numbers)
                continue
            is_contiguous = [[offsets[each] for each in members] for members in run.members] == [
                [start + number] for number in range(count)
            ]
            arguments = (run.array, run.offset // per_unit, array, start // per_unit, count // per_unit, when)
            if not (is_contiguous and start.is_multiple_of(count) and copy_async(*arguments)):
                left.update(run.numbers)
    return [each for each in elements if each.number in left]


@rule("tile.print", "tile.assert")
def _diagnostic(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    for frame in frames:
        operands = [frame.value(operand) for operand in op.operands]
        with kernel.builder.when(frame.guard(first_copy_only(op))):
            ir.Operation.create(op.name, [], operands, dict(op.attributes.items()))
