"""How many waves share a SIMD, from which LLVM takes each wave's share of the registers."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.pressure import Pressure, fragments_only
from tilec.ir.walk import integer_attribute
from tilec.targets.amd.chips import WAVE, Chip

_SIMDS = 4
_MOST_WAVES = 8
#: For each lane of a SIMD.
_REGISTERS = 512
#: Once it has to spill, LLVM's allocator takes time with the square of the registers that it may use: minutes
#: for all of them. A kernel with fragments too large for them spills little more with a quarter.
_WAVES_THAT_SPILL = 4


def most_registers(threads: int) -> int:
    """What each thread can have, if a compute unit runs one block."""
    return _REGISTERS // -(-threads // (WAVE * _SIMDS))


def waves_per_simd(kernel: ir.OpView, threads: int, chip: Chip) -> range | None:
    """What to tell LLVM, unless it would assume the same."""
    # LLVM cannot see dynamic LDS. Unless told how few waves fit, it saves registers in vain.
    blocks = chip.lds_bytes // max(integer_attribute(kernel, "shared_bytes"), 1)
    fewest, most = (-(-count * threads // (WAVE * _SIMDS)) for count in (1, blocks))
    if Pressure(kernel).peak(registers=fragments_only) >= most_registers(threads):
        return range(max(fewest, _WAVES_THAT_SPILL), _MOST_WAVES + 1)
    return range(fewest, most + 1) if most < _MOST_WAVES else None
