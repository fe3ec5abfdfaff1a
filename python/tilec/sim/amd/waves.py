"""Special registers, and the instructions that move values between the lanes of a wave."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.amd.chips import WAVE
from tilec.sim.arithmetic.values import Value, attribute, choose, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import describe, lanes_of, mask_of, round_up

_ROW, _QUAD = 16, 4
#: Stands for a source lane that does not exist.
_NO_LANE = -1


def require_whole_waves(strand: Strand, name: str) -> None:
    """For instructions that read and write the registers of all 64 lanes, active or not."""
    if absent := round_up(strand.active, WAVE) & ~strand.active:
        raise SimulationError(f"{name} needs whole waves, but runs without {describe(absent)}")


def _lanes(builder: Builder) -> np.ndarray:
    return np.arange(builder.program.threads, dtype=np.int32) % WAVE


@instruction(*(f"rocdl.workitem.id.{axis}" for axis in "xyz"))
def _thread_number(builder: Builder, op: ir.Operation) -> None:
    numbers = np.arange(builder.program.threads) if op.name.endswith("x") else np.int64(0)
    builder.define(op.result, type_of(op.result).from_bits(numbers))


@instruction(*(f"rocdl.{name}.{axis}" for name in ("workgroup.id", "grid.dim") for axis in "xyz"))
def _block_register(builder: Builder, op: ir.Operation) -> None:
    is_size, axis = "grid" in op.name, "xyz".index(op.name[-1])
    type, result = type_of(op.result), builder.define(op.result)

    def step(strand: Strand) -> None:
        block = strand.block
        strand.values[result] = type.number((block.launch.grid if is_size else block.index)[axis])

    builder.emit(step)


@instruction("rocdl.mbcnt.lo", "rocdl.mbcnt.hi")
def _count_bits_below_lane(builder: Builder, op: ir.Operation) -> None:
    count = np.clip(_lanes(builder) - (32 if op.name.endswith("hi") else 0), 0, 32).astype(np.int64)
    below = (1 << count) - 1
    builder.compute(op.result, lambda mask, base: base + np.bitwise_count(mask & below), op.operands)


@instruction("llvm.amdgcn.endpgm")
def _end(builder: Builder, op: ir.Operation) -> None:
    """`s_endpgm` ignores EXEC, so it also ends the lanes that took another branch."""

    def step(strand: Strand) -> bool:
        strand.active = round_up(strand.active, WAVE) & strand.alive
        return strand.exit()

    builder.emit(step)


@instruction("rocdl.ballot")
def _ballot(builder: Builder, op: ir.Operation) -> None:
    predicate, type, result = builder.slot(op.operands[0]), type_of(op.result), builder.define(op.result)
    threads = builder.program.threads

    def step(strand: Strand) -> None:
        votes = strand.active & mask_of(strand.values[predicate])
        words = np.frombuffer(votes.to_bytes(-(-threads // WAVE) * 8, "little"), np.int64)
        strand.values[result] = type.from_bits(words.repeat(WAVE)[:threads])

    builder.emit(step)


# Exchanges


def _fetch(strand: Strand, value: Value, lanes: Value, otherwise: Value) -> Value:
    """What `value` is in the given lane of each thread's wave, or `otherwise` if that lane is not active."""
    threads = strand.block.threads
    sources = np.arange(threads) // WAVE * WAVE + lanes
    is_active = (lanes != _NO_LANE) & (sources < threads) & strand.lanes.flags.take(sources, mode="clip")
    every = lanes_of((1 << threads) - 1, threads).take(value)
    return choose(is_active, every.take(sources, axis=0, mode="clip"), otherwise)


def _emit_exchange(
    builder: Builder, op: ir.Operation, value: ir.Value, lanes: Callable[[Strand], Value], otherwise: Value
) -> None:
    source, result = builder.slot(value), builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = _fetch(strand, strand.values[source], lanes(strand), otherwise)

    builder.emit(step)


@instruction("rocdl.ds_bpermute")
def _permute(builder: Builder, op: ir.Operation) -> None:
    address, zero = builder.slot(op.operands[0]), type_of(op.result).zero()
    _emit_exchange(builder, op, op.operands[1], lambda strand: (strand.values[address] >> 2) % WAVE, zero)


@instruction("rocdl.ds_swizzle")
def _swizzle(builder: Builder, op: ir.Operation) -> None:
    pattern, own = builder.known(op.operands[1]), _lanes(builder)
    if pattern is None or pattern.ndim:
        raise SimulationError("the pattern of ds_swizzle must be a constant")
    if pattern >> 15 == 0:
        kept, added, flipped = (pattern >> shift & 31 for shift in (0, 5, 10))
        lanes = own & 32 | (own & kept | added) ^ flipped
    elif pattern >> 8 == 0x80:
        lanes = _within_quads(own, pattern)
    else:
        raise InternalError("the simulator does not know the rotating and FFT modes of ds_swizzle")
    _emit_exchange(builder, op, op.operands[0], lambda strand: lanes, type_of(op.result).zero())


def _within_quads(own: np.ndarray, pattern: int) -> np.ndarray:
    """Two bits of `pattern` give the source of each lane in a group of four."""
    return own - own % _QUAD + (pattern >> 2 * (own % _QUAD) & 3)


@instruction("rocdl.readfirstlane")
def _read_first_lane(builder: Builder, op: ir.Operation) -> None:
    threads = builder.program.threads

    def first_active(strand: Strand) -> Value:
        waves = np.pad(strand.lanes.flags, (0, -threads % WAVE)).reshape(-1, WAVE)
        return waves.argmax(axis=1).repeat(WAVE)[:threads]

    _emit_exchange(builder, op, op.operands[0], first_active, type_of(op.result).garbage())


@instruction("rocdl.readlane")
def _read_lane(builder: Builder, op: ir.Operation) -> None:
    lane, garbage = builder.slot(op.operands[1]), type_of(op.result).garbage()

    def chosen(strand: Strand) -> Value:
        lanes = strand.values[lane] % WAVE
        parts = [round_up(threads, WAVE) for threads, _ in strand.lanes.by_value(lanes)]
        if sum(parts) != round_up(strand.active, WAVE):
            raise SimulationError(
                "readlane takes its lane from a scalar register, so a wave must agree on it"
            )
        return lanes

    _emit_exchange(builder, op, op.operands[0], chosen, garbage)


@instruction("rocdl.update.dpp")
def _data_parallel_move(builder: Builder, op: ir.Operation) -> None:
    (old, source), result, own = builder.slots(op.operands), builder.define(op.result), _lanes(builder)
    lanes = _dpp_sources(attribute(op, "dppCtrl"), own)
    rows, banks = attribute(op, "rowMask"), attribute(op, "bankMask")
    is_written = (rows >> own // _ROW) & (banks >> own % _ROW // _QUAD) & 1 == 1
    zero = type_of(op.result).zero() if attribute(op, "boundCtrl") else None

    def step(strand: Strand) -> None:
        values = strand.values
        moved = _fetch(strand, values[source], lanes, values[old] if zero is None else zero)
        values[result] = choose(is_written, moved, values[old])

    builder.emit(step)


def _dpp_sources(control: int, own: np.ndarray) -> np.ndarray:
    """The lane that each lane reads, by the ISA's table of `DPP_CTRL`."""
    if control < 0x100:
        return _within_quads(own, control)
    row, column, distance = own - own % _ROW, own % _ROW, control % _ROW
    within_rows = {
        0x100: np.where(column + distance < _ROW, own + distance, _NO_LANE),  # row_shl
        0x110: np.where(column >= distance, own - distance, _NO_LANE),  # row_shr
        0x120: row + (column - distance) % _ROW,  # row_ror
    }
    fixed = {
        0x130: np.where(own + 1 < WAVE, own + 1, _NO_LANE),  # wave_shl
        0x134: (own + 1) % WAVE,  # wave_rol
        0x138: np.where(own > 0, own - 1, _NO_LANE),  # wave_shr
        0x13C: (own - 1) % WAVE,  # wave_ror
        0x140: own ^ 15,  # row_mirror
        0x141: own ^ 7,  # row_half_mirror
        0x142: np.where(row > 0, row - 1, _NO_LANE),  # row_bcast:15
        0x143: np.where(own > 31, 31, _NO_LANE),  # row_bcast:31
    }
    if distance and control - distance in within_rows:
        return within_rows[control - distance]
    if control - distance == 0x150:  # row_newbcast
        return row + distance
    if control not in fixed:
        raise SimulationError(f"{control:#x} is not a DPP control")
    return fixed[control]
