"""Describes the pipeline: the steps of each warp role in order, and the ring buffers between roles."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilec._mlir import ir, native
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, own_accesses
from tilec.analysis.indices import trip_count
from tilec.analysis.views import label_of
from tilec.errors import SourceLine
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, TMEM, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.ir.layouts import shared_layout, tmem_layout
from tilec.ir.partitions import (
    CONSUMER,
    MMA,
    PRODUCER,
    partitions_of,
    replicas_of,
    role_of,
    roles,
)
from tilec.ir.walk import (
    LOOPS,
    blocks,
    body,
    integer_attribute,
    statements,
    threads_of,
    users,
    walk,
)

_ROLES = {PRODUCER: "producer", MMA: "MMA warp", CONSUMER: "consumers"}
#: The kind of each op that synchronises, and what it is called.
_SYNCHRONIZING = {
    "tile.acquire": ("wait", "wait for a free slot"),
    "tile.receive": ("wait", "wait for a full slot"),
    "tile.send": ("signal", "mark the slot full"),
    "tile.release": ("signal", "free the slot"),
    "tile.take_turn": ("wait", "wait for the turn"),
    "tile.pass_turn": ("signal", "pass the turn"),
    "tile.await": ("wait", "await"),
    "tile.commit": ("signal", "commit loads"),
    "tile.fence": ("signal", "fence"),
    "tile.arrive": ("signal", "arrive at"),
    "tile.barrier": ("wait", "barrier"),
    "tile.wait": ("wait", "wait on"),
    "tile.cluster_wait": ("wait", "wait for the cluster"),
    "tile.pdl_sync": ("wait", "wait for the previous kernel"),
}
_DECLARATIONS = ("tile.alloc", "tile.channel", "tile.mbarriers")
#: The most steps in an unrolled loop's body that is shown only once.
_MAX_PERIOD = 24


@dataclass
class Step:
    """`kind` is `load`, `store`, `gemm`, `compute`, `wait` or `signal`, or else it holds `steps`.

    Those are `loop`, `branch`, `role`, and `roles`, whose steps are the roles that run at the same time.
    """

    kind: str
    text: str
    where: SourceLine | None
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    #: The number of the channel that it uses.
    channel: int | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass
class Ring:
    """Buffers with a copy for each stage of a pipeline. Another role fills those that have a channel."""

    channel: int | None
    buffers: list[str]
    stages: int
    stage_size: str
    where: SourceLine | None


class Schedule:
    def __init__(self, kernel: ir.OpView) -> None:
        self._channels = {op.result: number for number, op in enumerate(walk(kernel, "tile.channel"))}
        scopes = {(label_of(access.base), access.scope) for access in accesses(kernel)}
        self._namesakes = Counter(label for label, _ in scopes)
        self.steps = self._steps(body(kernel))
        self.rings = list(self._rings(kernel))

    def _rings(self, kernel: ir.OpView) -> Iterator[Ring]:
        rest = [op.result for op in walk(kernel, "tile.alloc")]
        for channel, number in self._channels.items():
            passed = {a.base for op in users(channel) for a in own_accesses(op) if a.writes}
            if buffers := [buffer for buffer in rest if buffer in passed]:
                yield _ring(number, buffers)
                rest = [buffer for buffer in rest if buffer not in passed]
        yield from (_ring(None, [each]) for each in rest if integer_attribute(each.owner, "stages", 1) > 1)

    def _steps(self, block: ir.Block) -> list[Step]:
        found = (step for op in block.operations for step in self._describe(op))
        steps: list[Step] = []
        for _, run in itertools.groupby(found, lambda step: step.kind == "role"):
            alike = list(run)
            steps += [Step("roles", "", None, steps=alike)] if alike[0].kind == "role" else _merged(alike)
        return list(_folded(steps))

    def _describe(self, op: ir.OpView) -> Iterator[Step]:
        where = source_line(op.location)
        if op.name == "tile.parallel" or op.name in ELEMENT_OPS or not blocks(op):
            if op.name.startswith("tile.") and op.name not in _DECLARATIONS and not native.is_pure(op):
                yield self._statement(op, where)
            return
        if op.name == "tile.warp_specialize":
            # Tiles pass through the other roles on their way to the consumers.
            for partition in sorted(partitions_of(op), key=lambda each: role_of(each) == CONSUMER):
                yield from self._describe(partition)
            return
        if op.name == "tile.partition" and len(roles(op)) > 1:
            # It only holds the roles that share a warpgroup.
            yield from self._describe(statements(body(op))[-1])
            return
        for block, (kind, text) in zip(blocks(op), _headings(op), strict=False):
            if steps := self._steps(block):
                yield Step(kind, text, where, steps=steps)

    def _statement(self, op: ir.OpView, where: SourceLine | None) -> Step:
        touched = accesses(op) if op.name == "tile.parallel" else own_accesses(op)
        kind, text = _SYNCHRONIZING.get(op.name) or _classify(op, touched)
        channel = next((self._channels[each] for each in op.operands if each in self._channels), None)
        if op.name == "tile.await":
            queue = "gemm" if enum_case(op.queue) == TMEM else enum_case(op.queue)
            text = f"await {queue}s, leaving {integer_attribute(op, 'pending')}"
        elif "after_gemms" in op.attributes:
            text += " after the gemms"
        elif "warp" in op.attributes:
            text = "warp barrier"
        elif "async" in op.attributes:
            text = f"start {text}"
        if kind in ("wait", "signal"):
            barriers = [each.owner.label.value for each in op.operands if "mbarriers" in str(each.type)]
            return Step(kind, text, where, barriers, channel=channel)
        written = {access.base for access in touched if access.writes}
        reads = self._names(access for access in touched if access.base not in written)
        return Step(
            kind, text, where, reads, self._names(access for access in touched if access.writes), channel
        )

    def _names(self, touched: Iterable[Access]) -> list[str]:
        """The compiler names a buffer that it adds after the one that it stands in for."""
        buffers = dict.fromkeys((label_of(access.base), access.scope) for access in touched)
        tiles = [(label, scope) for label, scope in buffers if scope != LOCAL] or buffers
        return [
            f"{label} ({scope})" if self._namesakes[label] > 1 and scope in (SHARED, TMEM) else label
            for label, scope in tiles
        ]


def _ring(channel: int | None, buffers: list[ir.Value]) -> Ring:
    first = buffers[0].owner
    if scope_of(buffers[0]) == TMEM:
        size = f"{sum(tmem_layout(each).columns for each in buffers)} columns"
    else:
        size = f"{sum(shared_layout(each).size_bytes for each in buffers):,} bytes"
    stages = integer_attribute(first, "stages", 1)
    return Ring(channel, list(map(label_of, buffers)), stages, size, source_line(first.location))


def _name_of(partition: ir.OpView) -> str:
    threads, replicas = threads_of(partition), replicas_of(partition)
    if (role := role_of(partition)) is None:
        return f"threads {threads[0]}-{threads[-1]}"
    count = "1 thread" if len(threads) == 1 else f"{len(threads)} threads"
    return f"{_ROLES[role]}, {replicas} of {count}" if replicas > 1 else f"{_ROLES[role]}, {count}"


def _headings(op: ir.OpView) -> list[tuple[str, str]]:
    """The kind and the text of the step for each block of `op`."""
    if op.name == "tile.partition":
        return [("role", _name_of(op))]
    if op.name == "scf.if":
        return [("branch", "branch"), ("branch", "other branch" if statements(body(op)) else "branch")]
    if op.name == "scf.while":
        return [("loop", "loop condition"), ("loop", "loop")]
    if op.name == "tile.scheduler":
        return [("loop", "for each tile")]
    if op.name not in LOOPS:
        return []
    return [("loop", "loop" if (count := trip_count(op)) is None else f"loop of {count}")]


def _classify(op: ir.OpView, touched: list[Access]) -> tuple[str, str]:
    name = (
        op.name.partition(".")[2].replace("bulk_fetch", "bulk_load").replace("bulk", "TMA").replace("_", " ")
    )
    if op.name in ("tile.gemm", "tile.mma", "tile.mfma"):
        return "gemm", op.attributes["instruction"].value if "instruction" in op.attributes else name
    if not touched:
        return "signal", name
    kind = "compute"
    if tensors := [access for access in touched if access.scope == GLOBAL]:
        kind = "store" if any(access.writes for access in tensors) else "load"
    if op.name == "tile.reduce":
        return kind, f"reduce {enum_case(op.combiner)}"
    return kind, kind if op.name in ("tile.parallel", *ELEMENT_OPS) else name


def _merged(steps: list[Step]) -> Iterator[Step]:
    """Neighbours that do the same kind of work for one line become one step."""
    for _, run in itertools.groupby(steps, lambda s: (s.kind, s.text, s.where, s.channel, s.steps and id(s))):
        first, *rest = run
        for step in rest:
            first.writes = list(dict.fromkeys(first.writes + step.writes))
            first.reads = [
                name for name in dict.fromkeys(first.reads + step.reads) if name not in first.writes
            ]
        yield first


def _folded(steps: list[Step]) -> Iterator[Step]:
    """What unrolling repeated is shown as a loop again."""

    def repeats(period: int) -> int:
        count, unit = 1, steps[start : start + period]
        while steps[start + count * period : start + (count + 1) * period] == unit:
            count += 1
        return count

    start = 0
    while start < len(steps):
        period = next((each for each in range(1, _MAX_PERIOD + 1) if repeats(each) > 1), 1)
        count, unit = repeats(period), steps[start : start + period]
        yield Step("loop", f"{count} times, unrolled", unit[0].where, steps=unit) if count > 1 else unit[0]
        start += count * period
