"""Special registers, and a warp's collective instructions, such as shuffles and votes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic.values import Value, case_of
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import describe, mask_of, round_up

WARP, WARPGROUP = 32, 128


def require_whole_warps(strand: Strand, name: str) -> None:
    """For instructions in which each of a warp's 32 lanes has a part."""
    if absent := round_up(strand.active, WARP) & ~strand.active:
        raise SimulationError(f"{name} needs whole warps, but runs without {describe(absent)}")


def require_whole_warpgroups(strand: Strand, name: str) -> None:
    require_whole_warps(strand, name)
    # Warps in another strand come to the instruction in their own time.
    if absent := round_up(strand.active, WARPGROUP) & ~strand.active & ~strand.elsewhere:
        raise SimulationError(f"{name} needs whole warpgroups, but runs without {describe(absent)}")


def predicated(builder: Builder, predicate: ir.Value | None) -> Callable[[Strand], int]:
    """Finds the threads that run an instruction with an optional predicate."""
    slot = builder.slot_or(predicate, np.True_)
    return lambda strand: strand.active & mask_of(strand.values[slot])


_SREG = "nvvm.read.ptx.sreg."
_THREAD_REGISTERS: dict[str, Callable[[np.ndarray], Value]] = {
    "tid.x": lambda threads: threads,
    "laneid": lambda threads: threads % WARP,
    "warpid": lambda threads: threads // WARP,
    "ntid.x": lambda threads: np.int32(len(threads)),
    "warpsize": lambda threads: np.int32(WARP),
    **dict.fromkeys(("tid.y", "tid.z"), lambda threads: np.int32(0)),
    **dict.fromkeys(("ntid.y", "ntid.z"), lambda threads: np.int32(1)),
}


@instruction(*(_SREG + name for name in _THREAD_REGISTERS))
def _thread_register(builder: Builder, op: ir.Operation) -> None:
    threads = np.arange(builder.program.threads, dtype=np.int32)
    builder.define(op.result, _THREAD_REGISTERS[op.name.removeprefix(_SREG)](threads))


@instruction(*(f"{_SREG}{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"))
def _block_register(builder: Builder, op: ir.Operation) -> None:
    is_size, axis, result = "nctaid" in op.name, "xyz".index(op.name[-1]), builder.define(op.result)

    def step(strand: Strand) -> None:
        block = strand.block
        strand.values[result] = np.int32((block.launch.grid if is_size else block.index)[axis])

    builder.emit(step)


@instruction(f"{_SREG}envreg1", f"{_SREG}envreg2")
def _workspace_register(builder: Builder, op: ir.Operation) -> None:
    """The high and the low half of the address of a cooperative launch's workspace."""
    shift, result = 32 if op.name.endswith("1") else 0, builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = np.int64(strand.block.launch.workspace >> shift).astype(np.int32)

    builder.emit(step)


@instruction("nvvm.exit")
def _exit(builder: Builder, op: ir.Operation) -> None:
    builder.emit(Strand.exit)


@instruction("nvvm.setmaxregister")
def _set_register_limit(builder: Builder, op: ir.Operation) -> None:
    builder.emit(lambda strand: require_whole_warpgroups(strand, "setmaxnreg"))


def _warp_words(threads: int, block: Block) -> np.ndarray:
    """For each thread, the bits of `threads` that belong to its warp."""
    words = np.frombuffer(threads.to_bytes(-(-block.threads // WARP) * 4, "little"), np.int32)
    return words.repeat(WARP)[: block.threads]


def _members(strand: Strand, mask: Value, name: str) -> np.ndarray:
    """The lanes that each thread meets. All that its `mask` names must be here, or have exited."""
    block = strand.block
    here, lane = _warp_words(strand.active, block), np.arange(block.threads, dtype=np.int32) % WARP
    if unnamed := strand.active & mask_of(mask >> lane & 1 == 0):
        raise SimulationError(f"{name} runs in {describe(unnamed)}, which its mask leaves out")
    if strand.active != strand.alive:
        absent = mask & _warp_words(strand.alive, block) & ~here
        if waiting := strand.active & mask_of(absent != 0):
            raise SimulationError(f"{name} in {describe(waiting)} waits for lanes that do not reach it")
    return mask & here


@instruction("nvvm.bar.warp.sync")
def _synchronise(builder: Builder, op: ir.Operation) -> None:
    mask = builder.slot(op.operands[0])

    def step(strand: Strand) -> None:
        _members(strand, strand.values[mask], "a warp barrier")
        if strand.block.sanitizer:
            for threads, _ in strand.lanes.by_value(strand.values[mask]):
                strand.block.sanitizer.converge(threads)

    builder.emit(step)


@instruction("nvvm.shfl.sync")
def _shuffle(builder: Builder, op: ir.Operation) -> None:
    mask, source, distance, control = builder.slots(op.operands)
    kind, result = case_of(op.attributes["kind"]), builder.define(op.result)
    returns_validity = "return_value_and_is_valid" in op.attributes
    thread = np.arange(builder.program.threads, dtype=np.int32)
    lane = thread % WARP

    def step(strand: Strand) -> None:
        values = strand.values
        members = _members(strand, values[mask], "a shuffle")
        b, segment = values[distance] & 31, values[control] >> 8 & 31
        bound = lane & segment | values[control] & 31 & ~segment
        if kind == "idx":
            other = lane & segment | b & ~segment
        else:
            other = lane - b if kind == "up" else lane + b if kind == "down" else lane ^ b
        is_valid = other >= bound if kind == "up" else other <= bound
        other = np.where(is_valid, other, lane)
        value = np.take(values[source], thread - lane + other, mode="clip")
        value.view(np.int32)[members >> other & 1 == 0] = -1  # An absent lane gives garbage.
        values[result] = (value, is_valid) if returns_validity else value

    builder.emit(step)


_REDUCTIONS: dict[str, tuple[np.ufunc, type]] = {
    "add": (np.add, np.int32),
    "and": (np.bitwise_and, np.int32),
    "or": (np.bitwise_or, np.int32),
    "xor": (np.bitwise_xor, np.int32),
    "min": (np.minimum, np.int32),
    "max": (np.maximum, np.int32),
    "umin": (np.minimum, np.uint32),
    "umax": (np.maximum, np.uint32),
}


@instruction("nvvm.redux.sync")
def _reduce(builder: Builder, op: ir.Operation) -> None:
    value, mask = builder.slots(op.operands)
    (combine, type), result = _REDUCTIONS[case_of(op.attributes["kind"])], builder.define(op.result)
    thread = np.arange(builder.program.threads)

    def step(strand: Strand) -> None:
        members = _members(strand, strand.values[mask], "a warp's reduction")
        own: np.ndarray = np.broadcast_to(strand.values[value], thread.shape).astype(type)
        is_member = members[:, None] >> np.arange(WARP) & 1 == 1
        others = own.take(thread[:, None] // WARP * WARP + np.arange(WARP), mode="clip")
        # An absent lane counts as the identity, or for a minimum or a maximum as the thread itself.
        neutral = own[:, None] if combine.identity is None else np.int32(combine.identity)
        totals = combine.reduce(np.where(is_member, others, neutral), axis=1, dtype=type)
        strand.values[result] = totals.view(np.int32)

    builder.emit(step)


@instruction("nvvm.vote.sync")
def _vote(builder: Builder, op: ir.Operation) -> None:
    mask, predicate = builder.slots(op.operands)
    kind, result = case_of(op.attributes["kind"]), builder.define(op.result)
    tallies: dict[str, Callable[[Value, Value], Value]] = {
        "ballot": lambda votes, members: votes,
        "any": lambda votes, members: votes != 0,
        "all": lambda votes, members: votes == members,
        "uni": lambda votes, members: (votes == 0) | (votes == members),
    }
    if kind not in tallies:
        raise InternalError(f"the simulator does not know the vote {kind}")

    def step(strand: Strand) -> None:
        members = _members(strand, strand.values[mask], "a vote")
        votes = _warp_words(strand.active & mask_of(strand.values[predicate]), strand.block)
        strand.values[result] = tallies[kind](votes & members, members)

    builder.emit(step)


@instruction("nvvm.match.sync")
def _match(builder: Builder, op: ir.Operation) -> None:
    mask, value = builder.slots(op.operands)
    needs_all, result = case_of(op.attributes["kind"]) == "all", builder.define(op.result)
    threads = builder.program.threads
    in_warp = np.arange(threads)[:, None] // WARP * WARP + np.arange(WARP)

    def step(strand: Strand) -> None:
        members = _members(strand, strand.values[mask], "a match")
        own = np.broadcast_to(strand.values[value], threads)
        is_equal = own.take(in_warp, mode="clip") == own[:, None]
        peers = np.packbits(is_equal, axis=1, bitorder="little").view(np.int32).ravel() & members
        agree = peers == members
        strand.values[result] = (peers * agree, agree) if needs_all else peers

    builder.emit(step)


@instruction("llvm.nvvm.activemask")
def _active_mask(builder: Builder, op: ir.Operation) -> None:
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = _warp_words(strand.active, strand.block)

    builder.emit(step)


@instruction("nvvm.elect.sync")
def _elect(builder: Builder, op: ir.Operation) -> None:
    mask, result = builder.slot_or(op.opview.membermask, np.int32(-1)), builder.define(op.result)
    own_bit = 1 << np.arange(builder.program.threads, dtype=np.int32) % WARP

    def step(strand: Strand) -> None:
        members = _members(strand, strand.values[mask], "an election")
        strand.values[result] = members & -members == own_bit

    builder.emit(step)


@instruction("nvvm.pmevent")
def _performance_event(builder: Builder, op: ir.Operation) -> None:
    """There are no counters to trigger."""
