"""Restores the waits that LLVM 22.1.8 loses. This can go once it has llvm-project's pull request 220357.

A fence becomes a *soft* `s_waitcnt`, which LLVM erases or weakens if nothing is in flight. It decides that on
its first pass over the code, before it has followed the back edge of any loop. So a fence or a barrier in or
after a loop may not wait for that loop's accesses.

A fence leaves no other trace in the assembly, so it gets an explicit wait, which LLVM keeps. Such waits would
change the schedule of every main loop, so a barrier gets one only where the assembly lacks it.
"""

from __future__ import annotations

import re

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec._mlir.dialects.llvm import AtomicOrdering
from tilec.ir import build
from tilec.ir.walk import integer_attribute, set_integer_attribute, walk
from tilec.passes.settings import Settings

_ALL = ("load", "store", "ds")
#: What has to finish for each scope. A block's waves share a cache, so among them it is only LDS.
_COUNTERS = {"wavefront": (), "workgroup": ("ds",), "agent": _ALL, "system": _ALL}
#: The other `ds_` instructions only exchange registers.
_LDS_ACCESS = re.compile(r"ds_(?!swizzle|b?permute)")
_LABEL = re.compile(r"\.L\w+")


def wait_at_fences(module: ir.OpView, settings: Settings) -> None:
    for access in walk(module, "llvm.load", "llvm.store"):
        if (order := _order(access)) in (AtomicOrdering.release, AtomicOrdering.seq_cst):
            with build.before(access):
                if access.name == "llvm.load":
                    _wait(access.syncscope)
                else:
                    llvm.FenceOp(order, syncscope=access.syncscope)
                    set_integer_attribute(access, "ordering", AtomicOrdering.monotonic)
    # An acquire waits and then invalidates the caches. A release writes them back and then waits.
    for fence in walk(module, "llvm.fence"):
        if _order(fence) != AtomicOrdering.release:
            with build.before(fence):
                _wait(fence.syncscope)
        if _order(fence) != AtomicOrdering.acquire:
            with build.after(fence):
                _wait(fence.syncscope)


def _order(op: ir.OpView) -> AtomicOrdering:
    return AtomicOrdering(integer_attribute(op, "ordering"))


def _wait(scope: ir.StringAttr | None) -> None:
    if counters := _COUNTERS[scope.value if scope else "system"]:
        zero = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 0)
        ir.Operation.create("amdgpu.memory_counter_wait", attributes=dict.fromkeys(counters, zero))


def wait_at_barriers(amdgcn: str) -> str:
    """Adds a wait before each `s_barrier` that some path reaches with an access to LDS in flight."""
    lines = amdgcn.split("\n")
    code = [line.partition(";")[0].strip() for line in lines]
    labels = {text[:-1]: number for number, text in enumerate(code) if text.endswith(":")}
    pending, seen = [number for number, text in enumerate(code) if _LDS_ACCESS.match(text)], set()
    while pending:
        if (number := pending.pop()) in seen or number == len(code):
            continue
        seen.add(number)
        text = code[number]
        if text == "s_barrier":
            lines[number] = f"\ts_waitcnt lgkmcnt(0)\n{lines[number]}"
        elif text != "s_endpgm" and "lgkmcnt(0)" not in text:
            # A long branch names its target in the arithmetic before it.
            pending += (labels[name] for name in _LABEL.findall(text) if name in labels)
            if not text.startswith("s_branch"):
                pending.append(number + 1)
    return "\n".join(lines)
