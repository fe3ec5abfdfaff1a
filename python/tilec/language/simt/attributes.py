"""`T.attr`, by which TileLang's authors attach one of TVM's attributes to a block of statements."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilec._mlir import ir
from tilec.analysis.moves import ASYNC
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import SHARED, scope_of
from tilec.ir.walk import walk
from tilec.language.simt.allreduce import reducing_with
from tilec.language.simt.warp_instructions import ptx_commit_group, ptx_wait_group

__all__ = ["attr"]

#: The keys that would change what the body does, and what to write instead.
_REMEDIES = {
    "thread_extent": "give T.Kernel the grid and the threads",
    "virtual_thread": "use a T.serial loop",
    "volatile_scope": "use T.atomic_load and T.atomic_store",
    "tl.volatile_scope": "use T.atomic_load and T.atomic_store",
    "buffer_bind_scope": "use T.view, or a slice",
    "pragma_import_c": "use T.import_source",
    "pragma_import_llvm": "use T.import_source or T.inline_asm",
}


def attr(node: Any, attr_key: str, value: Any = None) -> contextlib.AbstractContextManager[None]:
    """A scope for `with`. Any key but these, and those that are refused, is a hint that tilec does without.

    - `reduce_scope` gives the all-reduces in the body their function, which is `node`.
    - `async_scope` lets the body's moves from tensors to shared memory finish at the author's next wait.
    - `async_commit_queue_scope` ends with `T.ptx_commit_group()`.
    - `async_wait_inflight_count` starts with `T.ptx_wait_group(value)`.
    """
    if not isinstance(attr_key, str):
        raise error(f"T.attr takes a node, a key and a value, but its key is {attr_key!r}")
    if attr_key in _REMEDIES:
        raise unsupported(f"T.attr has no {attr_key!r}: {_REMEDIES[attr_key]}")
    match attr_key:
        case "reduce_scope":
            return reducing_with(node)
        case "async_scope":
            return _asynchronous()
        case "async_commit_queue_scope":
            return _committed()
        case "async_wait_inflight_count":
            ptx_wait_group(value)
    return contextlib.nullcontext()


@contextlib.contextmanager
def _asynchronous() -> Iterator[None]:
    tracer = current()
    tracer.require_kernel('T.attr with "async_scope"')
    holder = tracer.scope.block.owner
    earlier = set(walk(holder, "tile.store"))
    yield
    for store in walk(holder, "tile.store"):
        if store not in earlier and scope_of(store.buffer) == SHARED:
            store.attributes[ASYNC] = ir.UnitAttr.get()


@contextlib.contextmanager
def _committed() -> Iterator[None]:
    yield
    ptx_commit_group()
