"""Refuses IR that verifies, but is not a program as the other passes expect one, or is past a limit.

The dialect spans all the stages, so its verifiers accept much that a trace never has. This pass is what
lets the others assume that:

1. A module holds functions of one block, whose arguments are pointers and scalars.
2. Ops are of the tile level, or are scalar arithmetic and structured control flow. None is a pass's work.
3. Each op is on its side of `tile.kernel`.
4. Values are of the language's types. Buffers and pointers are not chosen at run time.
"""

from __future__ import annotations

import functools
import math
from typing import NoReturn

from tilec import limits
from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS
from tilec.analysis.indices import trip_count
from tilec.analysis.lookahead import DEPTH
from tilec.dtypes import scalar_dtypes
from tilec.errors import CompileError
from tilec.ir.buffers import (
    EVICTION,
    FRAGMENT,
    GLOBAL,
    LOCAL,
    SHARED,
    UNSET,
    scope_of,
    shape_of,
    storage_bits,
)
from tilec.ir.context import diagnostics_as, source_line
from tilec.ir.layouts import STATED
from tilec.ir.scalars import constant_value, is_narrow_float
from tilec.ir.walk import (
    LOOPS,
    blocks,
    body,
    enclosing,
    has_unroll_hint,
    integer_attribute,
    parents,
    thread_count,
)
from tilec.passes.settings import Settings

_CONTROL = ("scf.if", "scf.for", "scf.while", "scf.condition", "scf.yield", "func.return", "ub.poison")
_ON_HOST = ("tile.kernel", "tile.scratch", "tile.cache_window")
_ON_EITHER = (
    "tile.tensor",
    "tile.remap",
    "tile.yield",
    "tile.assert",
    "tile.assume",
    "tile.narrow",
    "tile.widen",
)
_MADE_BY_PASSES = {
    f"tile.{name}"
    for name in (
        *("channel", "slot", "acquire", "send", "receive", "release", "bulk_load"),
        *("inlined_call", "launch", "memref_at", "address_of", "pointer_to_int", "assumed"),
        *("scheduler", "piece", "add_pieces", "schedule_barrier"),
        *("convert_layout", "send_loads", "expect_loads"),
        *("warp_specialize", "partition", "replica_id", "take_turn", "pass_turn"),
    )
}
_SET_BY_PASSES = {
    "tile.kernel": ("shared_bytes", "resident_blocks", "persistent"),
    "tile.scratch": ("zeroed",),
    "tile.alloc": ("stages", "offset", "band", "staging"),
    "tile.copy": ("skip_first_fence", "skip_last_fence", "skip_wait"),
    "tile.pipeline": ("manual",),
    "tile.mbarriers": ("offset",),
    "tile.parallel": ("async", "in_order", "no_bulk"),
    "tile.gemm": (
        *("instruction", "warps", "async", "chained", "rounded_a", "rounded_b"),
        *("starts_sum", "ping_pong_wait", "ping_pong_signal", "transpose_c"),
    ),
    "tile.wgmma": ("chained",),
    "tile.copy_to_block": ("bulk",),
    "tile.reduce": ("partial", "finish", "joined"),
}
_NOTES_OF_PASSES = (DEPTH, EVICTION, UNSET)
#: They only move bits, so they may have operands that LLVM cannot compute with.
_MOVES = ("arith.constant", "arith.select", "arith.bitcast")
_ELEMENTS = {each.mlir for each in scalar_dtypes()}


def check_program(module: ir.OpView, settings: Settings) -> None:
    checker = _Checker()
    for function in body(module).operations:
        if function.operation.name != "func.func" or len(blocks(function)) != 1:
            _refuse(function, "cannot be in a program, which has only functions of one block")
        checker.visit(function, kernel=None, depth=0, loops=0)


def _refuse(op: ir.OpView, problem: str) -> NoReturn:
    raise CompileError(f"{op.operation.name} {problem}", source_line(op.location))


class _Checker:
    def __init__(self) -> None:
        self._ops = 0
        self._kind_of = functools.cache(_kind_of)

    def visit(self, op: ir.OpView, kernel: ir.OpView | None, depth: int, loops: int) -> None:
        name = op.operation.name
        self._ops, loops = self._ops + 1, loops + (name in LOOPS)
        if op.regions or self._ops > limits.OPS.most:
            where = functools.partial(source_line, op.location)
            limits.OPS.check(self._ops, where)
            limits.BLOCK_DEPTH.check(depth, where)
            limits.LOOP_DEPTH.check(loops, where)
        if depth:
            _check_place(op, name, kernel)
        self._check_types(op, name)
        _check_attributes(op, name)
        if check := _CHECKS.get(name):
            check(op)
        for block in blocks(op):
            for inner in block.operations:
                self.visit(inner, op if name == "tile.kernel" else kernel, depth + 1, loops)

    def _check_types(self, op: ir.OpView, name: str) -> None:
        allowed: tuple[str, ...] = ("scalar", "narrow")
        values = [*op.results, *(argument for block in blocks(op) for argument in block.arguments)]
        if name.startswith("tile."):
            allowed += ("buffer", "pointer", "handle")
        elif name == "func.func":
            allowed += ("pointer",)
        elif name not in _CONTROL and name not in _MOVES:
            allowed, values = ("scalar",), [*values, *op.operands]
        for value in values:
            if (kind := self._kind_of(value.type)) not in allowed:
                _refuse(op, f"cannot have a value of type {value.type} here{_HINTS.get(kind, '')}")


_HINTS = {
    "narrow": "; tile.widen gives an f32 to compute with",
    "buffer": "; a buffer comes straight from a tile op, such as tile.tensor or tile.alloc",
    "unknown": f"; the element types are {', '.join(sorted(_ELEMENTS))}",
}


def _kind_of(type: ir.Type) -> str:
    if isinstance(type, ir.MemRefType):
        return "buffer" if str(type.element_type) in _ELEMENTS else "unknown"
    if (text := str(type)).startswith("!tile."):
        return "pointer" if text == "!tile.ptr" else "handle"
    if text not in _ELEMENTS or text.startswith("u"):
        return "unknown"
    return "narrow" if is_narrow_float(type) else "scalar"


def _check_place(op: ir.OpView, name: str, kernel: ir.OpView | None) -> None:
    if name in _MADE_BY_PASSES or (name == "tile.bulk_store" and "manual" not in op.attributes):
        _refuse_as_made(op, "is")
    if not name.startswith("tile."):
        if not name.startswith(("arith.", "math.")) and name not in _CONTROL:
            _refuse(op, "cannot be in a program, which has only tile, arith, math and structured scf ops")
    elif name not in _ON_EITHER and (name in _ON_HOST) != (kernel is None):
        _refuse(op, f"must be {'outside' if name in _ON_HOST else 'inside'} a tile.kernel")


def _refuse_as_made(op: ir.OpView, subject: str) -> NoReturn:
    _refuse(op, f"{subject} made by a pass; IR from the middle of the pipeline needs its `tile.last_pass`")


def _check_attributes(op: ir.OpView, name: str) -> None:
    for key, value in op.attributes.items():
        if key in _SET_BY_PASSES.get(name, ()) or key in _NOTES_OF_PASSES:
            _refuse_as_made(op, f"has `{key}`, which is")
        if key == STATED and not isinstance(value, ir.StringAttr):
            is_shared = name == "tile.alloc" and scope_of(op.result) == SHARED
            kinds = ("#tile.swizzled", "#tile.mapped") if is_shared else "#tile.distributed"
            if not str(value).startswith(kinds):
                _refuse(op, f"has an invalid `{key}`: {value}")


def _check_buffer(op: ir.OpView) -> None:
    where, buffer = functools.partial(source_line, op.location), op.result
    size, scope = math.prod(shape_of(buffer)), scope_of(buffer)
    if scope != GLOBAL or op.name == "tile.slice":
        limits.RANK.check(len(shape_of(buffer)), where)
    if scope == FRAGMENT:
        limits.ELEMENTS_PER_THREAD.check(-(-size // thread_count(op)), where)
    if scope == LOCAL:
        limits.LOCAL_BYTES.check(size * storage_bits(buffer.type.element_type) // 8, where)
    if STATED in op.attributes and not isinstance(op.attributes[STATED], ir.StringAttr):
        _check_stated_layout(op)


def _check_stated_layout(buffer: ir.OpView) -> None:
    """It must be one that the verifier would allow the buffer to have."""
    trial = buffer.operation.clone(ir.InsertionPoint(buffer))
    trial.attributes["layout"] = buffer.attributes[STATED]
    try:
        with diagnostics_as(CompileError):
            trial.verify()
    finally:
        trial.erase()


def _check_access(op: ir.OpView) -> None:
    if "order" in op.attributes and scope_of(op.buffer) not in (GLOBAL, SHARED):
        _refuse(op, "can have a memory order only in global or shared memory")


def _check_count(op: ir.OpView) -> None:
    """Of a barrier's threads, or of a thread's registers."""
    count, unit = integer_attribute(op, "count"), 8 if op.name == "tile.set_registers" else 32
    if count % unit or count > 1024:
        _refuse(op, f"needs a count up to 1024 that is a multiple of {unit}, but has {count}")


def _check_barrier(op: ir.OpView) -> None:
    _check_count(op)
    if "warp" not in op.attributes and enclosing(op, "tile.parallel"):
        _refuse(op, "cannot be inside a tile.parallel, unless it is for a warp")


def _check_gemm(op: ir.OpView) -> None:
    if op.scale_a is not None and FRAGMENT in map(scope_of, (op.a, op.b, op.scale_a, op.scale_b)):
        _refuse(op, "with scales cannot take them or its operands from fragments")


def _check_loop(op: ir.OpView) -> None:
    if (step := constant_value(op.step)) is not None and step <= 0:
        _refuse(op, f"needs a positive step, but has {step}")
    if op.induction_variable.type.width < 32:
        _refuse(op, "must count in i32 or i64")
    if has_unroll_hint(op):
        loops = (loop for loop in (op, *parents(op)) if loop.name == "scf.for" and has_unroll_hint(loop))
        trips = (trip_count(loop) or 1 for loop in loops)
        limits.UNROLL.check(math.prod(trips), lambda: source_line(op.location))


def _check_parallel(op: ir.OpView) -> None:
    if not op.operands:
        _refuse(op, "needs at least one extent")
    if "layout" in op.attributes and None in map(constant_value, op.operands):
        _refuse(op, "needs constant extents to go with its layout")
    limits.RANK.check(len(op.operands), lambda: source_line(op.location))


def _check_pipeline(op: ir.OpView) -> None:
    stated = op.statement_stages if "statement_stages" in op.attributes else ()
    limits.STAGES.check(max([integer_attribute(op, "stages"), *stated]), lambda: source_line(op.location))


_CHECKS = {
    **dict.fromkeys(("tile.alloc", "tile.view", "tile.slice"), _check_buffer),
    **dict.fromkeys(ELEMENT_OPS, _check_access),
    **dict.fromkeys(("tile.barrier_arrive", "tile.set_registers"), _check_count),
    "tile.barrier": _check_barrier,
    "scf.for": _check_loop,
    "tile.gemm": _check_gemm,
    "tile.parallel": _check_parallel,
    "tile.pipeline": _check_pipeline,
}
