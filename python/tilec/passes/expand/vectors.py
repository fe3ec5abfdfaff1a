"""Loads and stores many elements of global or shared memory with as few instructions as is provably safe."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref, vector
from tilec.analysis.views import accessors
from tilec.ir.buffers import shape_of
from tilec.ir.scalars import is_zero
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, Variable, guard, variables_of, within
from tilec.passes.expand import slow_accesses
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.covering import (
    Element,
    Ragged,
    Remainder,
    Run,
    cover,
    cover_regardless,
    elements_of,
    find_interior,
    find_ragged,
)
from tilec.passes.expand.instructions import MaskedAccess
from tilec.passes.expand.kernel import Frame
from tilec.passes.expand.memory import GlobalMemory, Memory, SharedMemory, address_of
from tilec.passes.expand.realignment import load_realigned, store_realigned


def load(
    memory: Memory,
    frames: Sequence[Frame],
    condition: Guard,
    otherwise: ir.Value,
    may_speculate: bool = False,
) -> list[ir.Value]:
    """A frame gets `otherwise` if its element is out of range or `condition` fails; if masked, anything."""
    kernel = memory.kernel
    masks = _masks_of_loads(memory, frames, may_speculate)
    if isinstance(memory, SharedMemory) and (points := _for_whole_warps(memory, frames, condition, masks)):
        addressing = functools.partial(memory.offset_of, frames[0])
        if plan := kernel.instructions.load_matrices(memory.array(frames[0]), addressing, points):
            with _ordered_within_warp(memory):
                return plan()

    elements = elements_of(memory, frames, condition, masks)

    def load_from(memory: Memory) -> dict[int, ir.Value]:
        others, groups = find_ragged(memory, elements)
        return load_loose(memory, others, otherwise) | _load_ragged(memory, groups, otherwise)

    if found := _gains_if_aligned(memory, frames, elements):
        is_aligned, aligned = found
        runs = [run for runs in cover(aligned, elements).values() for run in runs]
        values = _load_either(memory, runs, is_aligned, lambda: load_from(aligned), lambda: load_from(memory))
    else:
        values = load_from(memory)
    return [values[number] for number in range(len(frames))]


def _gains_if_aligned(
    memory: Memory, frames: Sequence[Frame], elements: Sequence[Element]
) -> tuple[Guard, Memory] | None:
    """`Memory.if_aligned`, if the elements would then take fewer accesses."""
    found = memory.if_aligned(frames)
    gains = found and len(cover_regardless(found[1], elements)) < len(cover_regardless(memory, elements))
    return found if gains else None


def by_alignment(
    memory: Memory, frames: Sequence[Frame], elements: Sequence[Element], access: Callable[[Memory], None]
) -> None:
    """Emits `access`, and another version for an address that turns out to be aligned, if that gains."""
    if found := _gains_if_aligned(memory, frames, elements):
        return memory.kernel.builder.either(found[0], lambda: access(found[1]), lambda: access(memory))
    access(memory)


def _masks_of_loads(memory: Memory, frames: Sequence[Frame], may_speculate: bool) -> list[Guard]:
    """One frame's need is enough to load an element; or its whole run, if `may_speculate`.

    A run lies within one page, so that much is safe even in a tensor whose author overstated its size.
    """
    if not any(masks := [frame.mask for frame in frames]):
        return masks
    if may_speculate and isinstance(memory, SharedMemory):
        shape = shape_of(memory.location.base)
        return [guard(frame.exists + within(memory.coordinates(frame), shape)) for frame in frames]
    for run in cover_regardless(memory, elements_of(memory, frames, ALWAYS, masks)):
        is_whole = may_speculate and len({frames[number].exists for number in run.numbers}) == 1
        for numbers in [run.numbers] if is_whole else run.members:
            is_needed = memory.kernel.builder.any_of(masks[number] for number in numbers)
            for number in numbers:
                masks[number] = is_needed
    return masks


def load_loose(memory: Memory, elements: Sequence[Element], otherwise: ir.Value) -> dict[int, ir.Value]:
    """The values, by their numbers, of elements that are in no ragged run."""
    values = load_realigned(
        memory, elements, otherwise, functools.partial(_load_each, memory, otherwise=otherwise)
    )
    others, interior = find_interior(memory, [each for each in elements if each.number not in values])
    return values | _load_each(memory, others, otherwise) | _load_ragged(memory, interior, otherwise)


def _load_ragged(memory: Memory, groups: Sequence[Ragged], otherwise: ir.Value) -> dict[int, ir.Value]:
    values: dict[int, ir.Value] = {}
    for ragged in groups:
        sides = (functools.partial(_load_each, memory, each, otherwise) for each in ragged.versions)
        values |= _load_either(memory, ragged.runs, ragged.is_even, *sides)
    return values


def _load_either(
    memory: Memory, runs: Sequence[Run], condition: Guard, *sides: Callable[[], dict[int, ir.Value]]
) -> dict[int, ir.Value]:
    """Branches between two ways to load the runs, which stay packed so that nothing waits for them there."""
    builder, values = memory.kernel.builder, dict[int, ir.Value]()

    def packed(side: Callable[[], dict[int, ir.Value]]) -> list[ir.Value]:
        loaded = side()
        return [pack(builder, [loaded[members[0]] for members in run.members]) for run in runs]

    types = [_packed_type(memory, run) for run in runs]
    results = builder.choose(condition, types, *(functools.partial(packed, side) for side in sides))
    for run, value in zip(runs, results, strict=True):
        values |= _hand_out(run, unpack(builder, value, memory.type, len(run.members)))
    return values


def _load_each(memory: Memory, elements: Sequence[Element], otherwise: ir.Value) -> dict[int, ir.Value]:
    values: dict[int, ir.Value] = {}
    slow_accesses.note(memory, "loaded", covered := cover(memory, elements, has_gaps=True))
    for when, runs in covered.items():
        for run, loaded in zip(runs, _load_runs(memory, runs, when, otherwise), strict=True):
            values |= _hand_out(run, loaded)
            if when and when != NEVER:
                memory.kernel.builder.note_default(loaded, when, otherwise)
    return values


def _hand_out(run: Run, values: Sequence[ir.Value]) -> dict[int, ir.Value]:
    return {number: value for members, value in zip(run.members, values, strict=True) for number in members}


def _load_runs(memory: Memory, runs: Sequence[Run], when: Guard, otherwise: ir.Value) -> list[list[ir.Value]]:
    builder = memory.kernel.builder
    if when == NEVER:
        return [[otherwise] * len(run.members) for run in runs]
    if is_zero(otherwise) and (accesses := _masked_accesses(memory, runs, when)):
        packed = [access.load(_packed_type(memory, run)) for run, access in zip(runs, accesses, strict=True)]
    else:
        # Values stay packed across the branch, so that they do not each take a register.
        defaults = [pack(builder, [otherwise] * len(run.members)) for run in runs] if when else []
        types = [each.type for each in defaults]
        packed = [
            *builder.choose(when, types, lambda: [_load_run(memory, r) for r in runs], lambda: defaults)
        ]
    return [
        unpack(builder, value, memory.type, len(run.members)) for run, value in zip(runs, packed, strict=True)
    ]


def store(memory: Memory, frames: Sequence[Frame], values: Sequence[ir.Value], condition: Guard) -> None:
    """Writes the elements that are in range, where `condition` and the frame's mask hold, and no others."""
    kernel, masks = memory.kernel, [frame.mask for frame in frames]
    if isinstance(memory, SharedMemory) and (points := _for_whole_warps(memory, frames, condition, masks)):
        addressing = functools.partial(memory.offset_of, frames[0])
        if plan := kernel.instructions.store_matrices(memory.array(frames[0]), addressing, points):
            with _ordered_within_warp(memory):
                return plan(values)
    elements = elements_of(memory, frames, condition, masks)

    def store_to(memory: Memory) -> None:
        access = functools.partial(store_each, memory, values)
        others, groups = find_ragged(memory, store_realigned(memory, elements, access))
        others, interior = find_interior(memory, others)
        in_versions(memory, others, groups + interior, access)

    by_alignment(memory, frames, elements, store_to)


def in_versions(
    memory: Memory,
    others: Sequence[Element],
    groups: Sequence[Ragged],
    access: Callable[[Sequence[Element]], None],
) -> None:
    """Emits `access` for the `others`, and for whichever version of each group a thread needs."""
    access(others)
    for ragged in groups:
        sides = (functools.partial(access, each) for each in ragged.versions)
        memory.kernel.builder.either(ragged.is_even, *sides)


def store_each(
    memory: Memory,
    values: Sequence[ir.Value],
    elements: Sequence[Element],
    remainder: Remainder | None = None,
) -> None:
    """`values` has an entry at the number of each element."""
    builder = memory.kernel.builder
    slow_accesses.note(memory, "stored", covered := cover(memory, elements, remainder=remainder))
    for when, runs in covered.items():
        if when == NEVER:
            continue
        stored = [[values[members[-1]] for members in run.members] for run in runs]
        if accesses := _masked_accesses(memory, runs, when):
            for access, elements_of_run in zip(accesses, stored, strict=True):
                access.store(pack(builder, elements_of_run))
        else:
            with builder.when(when):
                for run, elements_of_run in zip(runs, stored, strict=True):
                    store_run(memory, run, elements_of_run)


def _masked_accesses(memory: Memory, runs: Sequence[Run], when: Guard) -> list[MaskedAccess]:
    """One for each run if the target has them for all; else nothing."""
    per_unit, accesses = memory.unit.width // memory.type.width, []
    if not isinstance(memory, GlobalMemory) or any(len(run.members) < per_unit for run in runs):
        return []
    for run in runs:
        place = (run.array, run.offset // per_unit, len(run.members) // per_unit)
        if (access := memory.kernel.instructions.masked_access(memory, *place, when)) is None:
            return []
        accesses.append(access)
    return accesses


def _packed_type(memory: Memory, run: Run) -> ir.Type:
    units = len(run.members) * memory.type.width // memory.unit.width
    return ir.VectorType.get([units], memory.unit) if units > 1 else memory.unit


def _for_whole_warps(
    memory: SharedMemory, frames: Sequence[Frame], condition: Guard, masks: Sequence[Guard]
) -> list[tuple[Index, ...]]:
    """The frames' coordinates if one lane can compute another's from the thread number; else nothing."""
    kernel, location = memory.kernel, memory.location
    is_plain = memory.layout.element_bits == memory.type.width == memory.unit.width
    if not (kernel.is_converged and is_plain and location.coordinates) or memory.layout.mapped:
        return []
    others = (each.source for each in variables_of(location.coordinates) if not _is_parallel(each))
    if any(isinstance(source, ir.Value) and kernel.uniformity.varies(source) for source in others):
        return []
    if any(masks) or any(frame.guard(condition) for frame in frames):
        return []
    return [memory.coordinates(frame) for frame in frames]


def _is_parallel(variable: Variable) -> bool:
    source = variable.source
    return isinstance(source, ir.BlockArgument) and source.owner.owner.operation.name == "tile.parallel"


@contextlib.contextmanager
def _ordered_within_warp(memory: Memory) -> Iterator[None]:
    """No barrier separates accesses to a thread's own elements, but here its whole warp moves them."""
    is_staging = "staging" in memory.location.base.owner.attributes
    is_needed = not is_staging and any(map(_is_parallel, variables_of(memory.location.coordinates)))
    if is_needed:
        memory.kernel.instructions.warp_barrier()
    yield
    if is_needed:
        memory.kernel.instructions.warp_barrier()


def _load_run(memory: Memory, run: Run) -> ir.Value:
    builder, bits = memory.kernel.builder, len(run.members) * memory.type.width
    offset = run.offset // (memory.unit.width // memory.type.width)
    position = builder.position(offset)
    if bits > memory.unit.width:
        return vector.LoadOp(_packed_type(memory, run), run.array, [position], alignment=bits // 8).result
    if bits < memory.unit.width and any(op.name == "tile.store" for op in accessors(memory.location.base)):
        # Another thread may be updating the other half of the byte.
        relaxed = {"ordering": llvm.AtomicOrdering.monotonic, "syncscope": "device", "alignment": 1}
        value = llvm.LoadOp(memory.unit, address_of(memory.kernel, run.array, offset), **relaxed).result
    else:
        value = memref.LoadOp(run.array, [position]).result
    if bits < memory.unit.width:
        return builder.resize(builder.arithmetic("shrui", value, _nibble_shift(builder, run.offset)), bits)
    return value


def store_run(memory: Memory, run: Run, values: Sequence[ir.Value]) -> None:
    builder, bits = memory.kernel.builder, len(values) * memory.type.width
    packed, offset = pack(builder, values), run.offset // (memory.unit.width // memory.type.width)
    if bits > memory.unit.width:
        vector.StoreOp(packed, run.array, [builder.position(offset)], alignment=bits // 8)
    elif bits == memory.unit.width:
        memref.StoreOp(packed, run.array, [builder.position(offset)])
    else:
        # Another thread may own the other half of the byte.
        address, shift = address_of(memory.kernel, run.array, offset), _nibble_shift(builder, run.offset)
        others = builder.arithmetic("shrui", builder.constant(0xF0, memory.unit), shift)
        own = builder.arithmetic("shli", builder.resize(packed, 8), shift)
        for operation, operand in ((llvm.AtomicBinOp._and, others), (llvm.AtomicBinOp._or, own)):
            llvm.AtomicRMWOp(operation, address, operand, llvm.AtomicOrdering.monotonic, syncscope="device")


def _nibble_shift(builder: Builder, offset: Index) -> ir.Value:
    return builder.resize(builder.i32(offset % 2 * 4), 8)


def pack(builder: Builder, values: Sequence[ir.Value]) -> ir.Value:
    if len(values) > 1 and values[0].type.width == 4:
        wide = [builder.resize(value, 8) for value in values]
        pairs = zip(wide[::2], wide[1::2], strict=True)
        values = [builder.arithmetic("ori", low, builder.arithmetic("shli", high, 4)) for low, high in pairs]
    return builder.pack(values) if len(values) > 1 else values[0]


def unpack(builder: Builder, packed: ir.Value, type: ir.Type, count: int) -> list[ir.Value]:
    if type.width == 4 and count % 8 == 0:
        # Shifting a word takes fewer instructions than picking out a byte first.
        word = integer_type(32)
        packed = builder.bitcast(packed, ir.VectorType.get([count // 8], word) if count > 8 else word)
    values = builder.unpack(packed) if isinstance(packed.type, ir.VectorType) else [packed]
    if len(values) < count:
        shifts = range(0, values[0].type.width, type.width)
        return [
            builder.resize(builder.arithmetic("shrui", each, n), type.width)
            for each in values
            for n in shifts
        ]
    return values
