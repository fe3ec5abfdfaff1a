"""Hopper's explicit operations, in place of the plain statements that mean the same.

Each is one line with its own wait, so that shrinking never separates the two.
"""

from __future__ import annotations

from tools.fuzz.generator.buffers import Tile
from tools.fuzz.generator.writer import Writer

_BARRIER = "bar, phase = T.alloc_barrier(T.get_thread_extent()), T.alloc_var('int32')"


def bulk_copy(w: Writer, source: Tile, target: Tile) -> str | None:
    scopes = {source.scope, target.scope}
    is_possible = w.has_tma and scopes == {"global", "shared"} and source.dtype == target.dtype
    is_fixed = all(map(str.isdigit, (source if source.scope == "shared" else target).origin))
    if not (is_possible and is_fixed and max(source.shape) > 1 and w.chance(w.explicitness)):
        return None
    call = f"T.tma_copy({source.region}, {target.region}"
    if target.scope == "global":
        return f"{call}); T.tma_store_wait(0, read=False)"
    if w.has_groups:
        return None  # With an mbarrier in the kernel, the compiler would no longer order its groups.
    if ("bar", _BARRIER) not in w.declarations:
        w.declarations.append(("bar", _BARRIER))
    return f"{call}, barrier=bar); T.barrier_arrive(bar); T.barrier_wait(bar, phase); phase ^= 1"


def wgmma(w: Writer, a: Tile, b: Tile, c: Tile, arguments: str) -> str | None:
    """Without a wait, the compiler has to add one."""
    (rows, columns), operands = c.shape, (a, b, c)
    is_possible = (
        w.target.name == "sm_90a"
        and not w.has_groups
        and all(each.is_whole and each.shape[0] % 16 == each.shape[1] % 16 == 0 for each in operands)
        and (a.dtype, b.scope) in (("float16", "shared"), ("bfloat16", "shared"))
        and w.threads % 128 == 0 == rows % (w.threads // 2)
        and columns <= 128
    )
    if not (is_possible and w.chance(w.explicitness)):
        return None
    return f"T.wgmma_gemm({arguments}){w.pick('', '; T.wait_wgmma(0)', '; T.wait_wgmma(1)')}"
