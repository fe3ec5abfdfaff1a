"""Atomics, loads and stores through a pointer. The names with a capital are those of TileLang's headers."""

from __future__ import annotations

import functools
from typing import Any

from tilec.frontend.tracing.buffers import Region
from tilec.language.extern.cuda.families import ANY, POINTER, Function, define, family, store
from tilec.language.simt import atomics

#: An atomic of the language covers the whole system, so it serves for each of CUDA's scopes.
_SCOPES = "{,_block,_system}"


@family("atomic{Add,Max,Min,And,Or,Xor}" + _SCOPES, "Atomic{Add,Max,Min,And,Or,Xor}{,Ret}")
def _update(name: str, suffix: str) -> Function:
    scope = "system" if suffix == "_system" else None
    update = getattr(atomics, f"atomic_{name.lower()}")
    return Function([POINTER, ANY], functools.partial(update, return_prev=True, scope=scope))


@family("atomic{Inc,Dec}" + _SCOPES)
def _step(name: str, suffix: str) -> Function:
    return Function([POINTER, ANY], functools.partial(atomics.step, f"{name.lower()}rement"))


def _subtract(cell: Region, value: Any) -> Any:
    return atomics.atomic_add(cell, -value, return_prev=True)


define("atomicSub" + _SCOPES, [POINTER, ANY], _subtract)
define("atomicExch" + _SCOPES, [POINTER, ANY], atomics.exchange)
define("atomicCAS" + _SCOPES, [POINTER, ANY, ANY], atomics.compare_and_swap)
define("AtomicAddx2", [POINTER] * 2, atomics.atomic_addx2)
define("AtomicAddx4", [POINTER] * 2, atomics.atomic_addx4)

define("__ld{g,ca,cs,lu}", [POINTER], lambda cell: cell.buffer.read(cell.origin))
define("__st{wb,cg,cs}", [POINTER, ANY], store)
# These pass the caches that other blocks or the host cannot see, which programs rely on to exchange data.
define("__ldcg", [POINTER], functools.partial(atomics.atomic_load, memory_order="relaxed", scope="device"))
define("__ldcv", [POINTER], functools.partial(atomics.atomic_load, memory_order="relaxed"))
define("__stwt", [POINTER, ANY], functools.partial(atomics.atomic_store, memory_order="relaxed"))
