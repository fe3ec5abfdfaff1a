"""Finds races, missing fences, and uninitialised values that reach an output.

| module | holds |
|---|---|
| `agents` | who makes accesses, and the record of one |
| `clocks`, `flags` | what each thread has heard of, through barriers and through atomics |
| `shadows`, `tensors` | the records of each byte of shared and global memory |
| `races` | the checks of an access against those records |
| `garbage`, `fresh`, `replays` | uninitialised values, and outputs that are not written |
| `bounds` | accesses outside a tensor, which have a switch of their own |
| `sanitizer`, `trace` | what instructions call in each block, and what a launch keeps |
"""

from tilec.sim.sanitizer.clocks import Clock, join
from tilec.sim.sanitizer.sanitizer import Effect, Sanitizer
from tilec.sim.sanitizer.trace import Trace

__all__ = ["Clock", "Effect", "Sanitizer", "Trace", "join"]
