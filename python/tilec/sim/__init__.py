"""Runs kernels on a CPU: lowered ones in `Simulator`, and traced ones in `reference.Interpreter`.

Each row imports only the rows below it:

    simulator      launches a kernel
    nvidia, amd    each vendor's instructions
    ops            loads, stores, control flow and vectors
    execution      translates a kernel into steps, and runs a block
    sanitizer      finds races and uninitialised values
    reference      interprets traced `tile` IR
    hardware       lanes, memories and banks
    arithmetic     values, and the functions on them

The instructions are written from the ISA's rules. Of the compiler, this package imports only `ir`. It shares
no layout or table, so that one mistake cannot sit in both.
"""

from tilec.sim.simulator import RESIDENT_BLOCKS, Simulator, machine_of

__all__ = ["RESIDENT_BLOCKS", "Simulator", "machine_of"]
