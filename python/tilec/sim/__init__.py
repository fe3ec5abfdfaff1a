"""Runs kernels on a CPU: lowered ones in `Simulator`, and traced ones in `reference.Interpreter`.

The instructions are written from the ISA's rules. No layout or table here is shared with the
compiler, so that one mistake cannot sit in both.
"""

from tilec.sim.simulator import RESIDENT_BLOCKS, Simulator, machine_of

__all__ = ["RESIDENT_BLOCKS", "Simulator", "machine_of"]
