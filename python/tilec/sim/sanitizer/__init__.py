"""Finds races, missing fences, and uninitialised values that reach an output.

Instructions report their accesses and synchronisation to their block's `Sanitizer`, which raises
`SimulationError` on a fault. This package may import `reference`, `hardware` and `arithmetic`.

| module | holds |
|---|---|
| `agents` | the threads and asynchronous units that make accesses, and the record of one access |
| `clocks`, `flags` | the happens-before order, through barriers and through atomics |
| `shadows`, `tensors` | shadow memory: the records for each byte of shared and global memory |
| `races` | the checks of an access against those records |
| `garbage`, `fresh`, `replays` | uninitialised values, and outputs that are not written |
| `bounds` | accesses outside a tensor, which have a switch of their own |
| `sanitizer`, `trace` | the state of one block, and of a whole launch |
"""

from tilec.sim.sanitizer.clocks import Clock, join
from tilec.sim.sanitizer.sanitizer import Effect, Sanitizer
from tilec.sim.sanitizer.trace import Trace

__all__ = ["Clock", "Effect", "Sanitizer", "Trace", "join"]
