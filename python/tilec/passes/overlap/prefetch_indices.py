"""Loads the indices and conditions of a pipeline's loads an iteration before those need them.

    for k:  load(K[T[k]])          ->          t = T[0]
                                               for k:  load(K[t]);  t = T[min(k + 1, last)]

An index that no iteration changes is loaded once, and one that leads to another is loaded earlier still.
The indices of a parallel loop wait in a fragment that has only the dimensions along which they differ.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, is_ordered, is_written, own_accesses
from tilec.analysis.dataflow import branches_around, inputs_of
from tilec.analysis.facts import conjuncts
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Scope
from tilec.analysis.views import accessors, base_of, label_of, locate_element
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, scope_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.partitions import PRODUCER, role_of
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import (
    LOOPS,
    blocks,
    body,
    enclosing,
    in_program_order,
    is_defined_in,
    parents,
    producer,
    statement_in,
    statements,
    walk,
)
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, Variable, variables_of
from tilec.passes.settings import Settings

#: A producer has 40 or 56 in all.
_MOST_REGISTERS = 16
#: Tables of tables go no deeper than this.
_MOST_LEVELS = 3
_Mapping = dict[ir.Value, ir.Value]


@dataclass
class _Index:
    """A load of an element, and what it takes to make it elsewhere."""

    load: ir.OpView
    #: The conditions that it runs under, outermost first, each with the outcome that leads to it.
    conditions: list[tuple[ir.Value, bool]]
    #: The variables of the parallel loop around it that it depends on, and the layout along those.
    variables: list[ir.Value]
    layout: Distributed | None
    is_invariant: bool
    #: Whether it may be loaded for an iteration that does not exist.
    is_safe: bool
    #: The other loads that give the same values.
    twins: list[_Index] = field(default_factory=list)

    @property
    def registers(self) -> int:
        return (self.layout.register_count if self.layout else 1) * -(-self.load.result.type.width // 32)


def prefetch_indices(loop: ir.OpView, loads: Sequence[ir.OpView], settings: Settings) -> None:
    """Those of `loads`, which are ops of the pipeline that read tensors. A clean-up has to follow."""
    spare = _MOST_REGISTERS
    for _ in range(_MOST_LEVELS if settings.options.batched_loads else 0):
        scope = Scope(loop)
        if not (chosen := _choose(_last_level(loads, scope, settings.options.bounds_checks), scope, spare)):
            return
        spare -= sum(each.registers for each in chosen)
        # A producer does too little after the last use to hide the next load, so that starts at once.
        copies = sum(each.registers for each in chosen if not each.is_invariant)
        has_copies = role_of(loop) == PRODUCER and copies <= spare
        loads, spare = [*loads, *_prefetch(chosen, loop, has_copies)], spare - copies * has_copies


def prefetch_elements(loop: ir.OpView, loads: Sequence[ir.OpView], spare: int) -> list[ir.Value]:
    """Does the same for those of the `tile.load`s that vary by step and fit in `spare` registers.

    Each gets a second register, so that its next load starts before its use. Returns the tensors read.
    """
    scope = Scope(loop)
    found = [each for op in loads if (each := _plan(op, scope, False)) and not each.is_invariant]
    _prefetch(chosen := _choose(found, scope, spare // 2), loop, has_copies=True)
    return [*dict.fromkeys(base_of(each.load.buffer) for each in chosen)]


def _choose(found: Sequence[_Index], scope: Scope, spare: int) -> list[_Index]:
    """One of each set of twins, as far as the registers go."""
    if not found or scope.fences or scope.acquires or scope.has_signals:
        return []
    indices, chosen = Indices(enclosing(scope.op, "tile.kernel")), dict[Hashable, _Index]()
    for index in found:
        if (key := _identity(index, indices)) in chosen:
            chosen[key].twins.append(index)
        elif index.registers <= spare:
            chosen[key], spare = index, spare - index.registers
    return [*chosen.values()]


def _last_level(loads: Sequence[ir.OpView], scope: Scope, may_speculate: bool) -> list[_Index]:
    """The indices of `loads` that can be loaded early, apart from those that only lead to others."""
    loop, values = scope.op, list[ir.Value]()
    for load in loads:
        values += (value for op in parents(load, loop) for value in op.operands)
        values += (op.condition for op in walk(load, "scf.if", "arith.select"))
        values += (value for each in accesses(load) if each.scope == GLOBAL for value in each.op.operands)
    inputs = inputs_of(values, loop)
    ops = (op for op in walk(loop, "tile.load") if op.result in inputs and scope_of(op.buffer) == GLOBAL)
    integers = (op for op in ops if isinstance(op.result.type, ir.IntegerType))
    found = [index for op in integers if (index := _plan(op, scope, may_speculate))]
    earlier = inputs_of((value for each in found for value in _operands(each.load, each.conditions)), loop)
    return [each for each in found if each.load.result not in earlier]


def _operands(load: ir.OpView, conditions: Iterable[tuple[ir.Value, bool]]) -> list[ir.Value]:
    return [*load.operands, *(value for value, _ in conditions)]


def _plan(load: ir.OpView, scope: Scope, may_speculate: bool) -> _Index | None:
    loop, parallel = scope.op, enclosing(load, "tile.parallel")
    if enclosing(load, *LOOPS) != loop:
        return None
    counters = {body(loop).arguments[0], *(body(parallel).arguments if parallel else ())}
    conditions, address = _conditions(load, loop), inputs_of([load.result], loop)
    makers = _makers(inputs_of(_operands(load, conditions), loop) | address, loop)
    if is_safe := may_speculate and all(_is_safe_anywhere(inner) for op in makers for inner in walk(op)):
        # A condition that changes more often than the address would only repeat the load.
        conditions = [each for each in conditions if inputs_of([each[0]], loop) & counters <= address]
        # And testing one for each page would take a producer longer than loading its number.
        conditions = conditions if parallel or role_of(loop) != PRODUCER else []
    inputs = inputs_of([load.result, *_operands(load, conditions)], loop)
    if not all(_is_repeatable(inner, scope) for op in _makers(inputs, loop) for inner in walk(op)):
        return None
    variables = [each for each in (body(parallel).arguments if parallel else ()) if each in inputs]
    if variables and not conditions:
        variables = _without_idle(variables, load)
    layout = _layout_along(variables, parallel, load) if variables else None
    if variables and layout is None:
        return None
    return _Index(load, conditions, variables, layout, body(loop).arguments[0] not in inputs, is_safe)


def _without_idle(variables: list[ir.Value], load: ir.OpView) -> list[ir.Value]:
    """Leaves out those that do not move the element, as `j` does not move `j // 128` in a loop to 128."""
    indices, parallel = Indices(enclosing(load, "tile.kernel")), enclosing(load, "tile.parallel")
    location = locate_element(load, indices)
    sources = [each.source for each in variables_of((*location.coordinates, location.bit, *location.clips))]
    if any(each not in variables and is_defined_in(each, parallel) for each in sources):
        return variables
    return [each for each in variables if each in sources]


def _conditions(op: ir.OpView, loop: ir.OpView) -> list[tuple[ir.Value, bool]]:
    around = branches_around(op, loop)
    return [
        (each, outcome) for value, outcome in around for each in (conjuncts(value) if outcome else [value])
    ]


def _makers(values: Iterable[ir.Value], loop: ir.OpView) -> Iterator[ir.OpView]:
    return (op for value in values if is_defined_in(value, loop) and (op := producer(value)) is not None)


def _is_safe_anywhere(op: ir.OpView) -> bool:
    """A tensor's bounds are checked, but those of one that the kernel describes may be a guess."""
    if op.name == "tile.load":
        tensor = base_of(op.buffer)
        is_argument = scope_of(tensor) == GLOBAL and enclosing(tensor.owner, "tile.kernel") is None
        # Reading more than the program does could race with another block.
        return is_argument and not any(is_written(tensor, own_accesses(each)) for each in accessors(tensor))
    return op.name != "tile.assumed" or constant_value(op.condition) is not None


def _is_repeatable(op: ir.OpView, scope: Scope) -> bool:
    """Whether it gives the same in an earlier iteration."""
    if op.name == "tile.load":
        return scope_of(op.buffer) == GLOBAL and not is_ordered(op) and not scope.changes(base_of(op.buffer))
    return op.name == "scf.if" or (
        not op.regions and native.is_effect_free(op) and op.name != "tile.thread_id"
    )


def _layout_along(variables: Sequence[ir.Value], parallel: ir.OpView, load: ir.OpView) -> Distributed | None:
    """None for an integer if the loop's vectors run along one of them: it would hide that indices agree."""
    layout, kept = distributed_layout(parallel), [each.arg_number for each in variables]
    axes = layout and layout.axes()
    is_index = isinstance(load.result.type, ir.IntegerType)
    if not axes or (is_index and any(axis.dim in kept and axis.step == 1 for axis in axes[1][:1])):
        return None
    for dim in reversed(range(len(parallel.operands))):
        layout = layout if layout is None or dim in kept else layout.without(dim)
    return layout


def _identity(index: _Index, indices: Indices) -> Hashable:
    """Equal for loads that give each thread the same values."""
    same = {indices.variable(each): Index.of(_DIMENSIONS[n]) for n, each in enumerate(index.variables)}
    location = locate_element(index.load, indices)
    guards = (bound for value, _ in index.conditions for bound in indices.condition(value))
    place = tuple(
        each.substitute(same) for each in (*location.coordinates, location.bit, *location.clips, *guards)
    )
    shape = tuple((len(indices.condition(value)), outcome) for value, outcome in index.conditions)
    extents = tuple(indices.variable(each).high for each in index.variables)
    is_plain = location.remap is None
    return (
        location.base if is_plain else index.load.result,
        index.load.result.type,
        place,
        shape,
        extents,
        index.layout,
    )


#: They stand for the variables of any parallel loop.
_DIMENSIONS = [Variable(f"dimension {n}", 0, 2**31 - 1) for n in range(32)]


def _prefetch(found: Sequence[_Index], loop: ir.OpView, has_copies: bool = False) -> list[ir.OpView]:
    """Returns the loads that the loop now makes for the next iteration."""
    counter, reloads, held = body(loop).arguments[0], list[ir.OpView](), list[ir.Value]()
    for index in found:
        with build.before(loop, index.load.location):
            held.append(_allocate(index))
            # The loop's end may be loaded too, and the first index need not wait for that.
            has_steps = arith.cmpi(arith.CmpIPredicate.slt, loop.start, loop.stop)
            with contextlib.nullcontext() if index.is_safe else build.when(has_steps):
                _load_into(held[-1], index, loop, {counter: loop.start})
        if not index.is_invariant:
            uses = (statement_in(body(loop), each.load) for each in (index, *index.twins))
            first, *_, last = in_program_order(uses) * 2
            first = statements(body(loop))[0] if role_of(loop) == PRODUCER else first
            with build.before(first) if has_copies else build.after(last), index.load.location:
                ahead = held[-1]
                held[-1] = _copy(ahead, index) if has_copies else ahead
                following = arith.minsi(arith.addi(counter, i32(1)), arith.subi(loop.stop, i32(1)))
                reloads.append(_load_into(ahead, index, loop, {counter: following}))
    for index, registers in zip(found, held, strict=True):
        for each in (index, *index.twins):
            # Outside any mask, so that addresses do not depend on it.
            parallel = enclosing(each.load, "tile.parallel")
            with build.before(statement_in(body(parallel), each.load) if parallel else each.load):
                each.load.result.replace_all_uses_with(build.load(registers, each.variables))
    return reloads


def _extents(index: _Index) -> list[int]:
    return [int(constant_value(each.owner.owner.operands[each.arg_number]) or 0) for each in index.variables]


def _allocate(index: _Index) -> ir.Value:
    element, scope = index.load.buffer.type.element_type, FRAGMENT if index.layout else LOCAL
    registers = build.alloc(label_of(index.load.buffer), _extents(index), element, scope)
    if index.layout:
        set_distributed_layout(registers.owner, index.layout)
    return registers


def _copy(registers: ir.Value, index: _Index) -> ir.Value:
    copy = _allocate(index)
    if index.layout:
        set_distributed_layout(build.copy_loop(registers, copy), index.layout)
    else:
        tile.StoreOp(build.load(registers, []), copy, [])
    return copy


def _load_into(registers: ir.Value, index: _Index, loop: ir.OpView, mapping: _Mapping) -> ir.OpView:
    if around := enclosing(index.load, "tile.parallel"):
        mapping.update(dict.fromkeys(body(around).arguments, i32(0)))
    with contextlib.ExitStack() as stack:
        if index.layout:
            parallel, variables = stack.enter_context(build.parallel(_extents(index)))
            set_distributed_layout(parallel, index.layout)
            mapping.update(zip(index.variables, variables, strict=True))
        for condition, outcome in index.conditions:
            branch = build.branch(build.recompute(condition, loop, mapping))
            stack.enter_context(ir.InsertionPoint.at_block_terminator(blocks(branch)[not outcome]))
        value = build.recompute(index.load.result, loop, mapping)
        tile.StoreOp(value, registers, [mapping[each] for each in index.variables])
    return value.owner
