"""The program as the interpreter walks it, and the values of the instances that are running it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.ir.walk import enclosing, is_produced_by, walk
from tilec.sim.arithmetic.scalars import FUNCTIONS, Function
from tilec.sim.arithmetic.values import Value


@dataclass
class Body:
    """A region's one block. Values are known by their numbers."""

    arguments: list[int]
    nodes: list[Node]
    #: The operands of the terminator.
    yielded: list[int]
    #: In the body of a loop with a `break`, the value that says whether an earlier iteration took it.
    break_flag: int | None = None


@dataclass
class Node:
    op: ir.Operation
    name: str
    operands: list[int]
    results: list[int]
    bodies: list[Body]
    #: What computes the result, if the op is scalar arithmetic.
    function: Function | None
    #: Whether it is a load in a parallel loop, from a buffer that the rest of its block stores to.
    starts_update: bool = False


def read_body(block: ir.Block, numbers: dict[ir.Value, int]) -> Body:
    def number(values: Sequence[ir.Value]) -> list[int]:
        return [numbers.setdefault(value, len(numbers)) for value in values]

    *ops, terminator = (view.operation for view in block.operations)
    nodes = []
    for op in ops:
        bodies = [read_body(inner, numbers) for region in op.regions for inner in region.blocks]
        function = FUNCTIONS[op.name](op) if op.name in FUNCTIONS else None
        nodes.append(Node(op, op.name, number(op.operands), number(op.results), bodies, function))
    if not terminator.operands and enclosing(terminator, "tile.parallel") is not None:
        stored: set[ir.Value] = set()
        for node in reversed(nodes):
            node.starts_update = node.name == "tile.load" and node.op.operands[0] in stored
            stored.update(store.buffer for store in walk(node.op, "tile.store"))
    break_flag = nodes[0].results[0] if nodes and _loads_break_flag(ops[0]) else None
    return Body(number(block.arguments), nodes, number(terminator.operands), break_flag)


def _loads_break_flag(op: ir.Operation) -> bool:
    """The tracer names the flag with the keyword, which no buffer of the author's can have."""
    is_of_buffer = op.name == "tile.load" and is_produced_by(op.operands[0], "tile.alloc")
    return is_of_buffer and op.operands[0].owner.label.value == "break"


class Frame:
    """Instances that run a region together: threads of a block, or iterations of a `tile.parallel`.

    A value is one scalar for all of them, or an array with an entry for each. A branch or an
    iteration gets a frame with only the instances that take it, so there are no masks.
    """

    def __init__(
        self,
        ids: np.ndarray,
        threads: np.ndarray,
        parent: Frame | None = None,
        chosen: np.ndarray | None = None,
    ) -> None:
        #: The number of each instance, in increasing order, and the thread that runs it.
        self.ids, self.threads = ids, threads
        self.values: dict[int, Value] = {}
        self._parent, self._chosen = parent, chosen

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, number: int) -> Value:
        if number not in self.values:
            assert self._parent is not None
            value = self._parent[number]
            self.values[number] = value if self._chosen is None else pick(value, self._chosen)
        return self.values[number]

    def get(self, numbers: list[int]) -> list[Value]:
        return [self[number] for number in numbers]

    def set(self, numbers: list[int], values: Sequence[Value]) -> Frame:
        self.values.update(zip(numbers, values, strict=True))
        return self

    def where(self, condition: Value) -> Frame:
        """A new frame of the instances in which `condition` holds."""
        if condition.all():
            return Frame(self.ids, self.threads, self)
        chosen = np.flatnonzero(self.each(condition))
        return Frame(self.ids[chosen], self.threads[chosen], self, chosen)

    def repeat(self, count: int) -> Frame:
        """`count` new instances, dealt in turn to the present ones, whose values they see."""
        chosen = np.arange(count) % len(self)
        return Frame(np.arange(count), self.threads[chosen], self, chosen)

    def each(self, value: Value) -> np.ndarray:
        return np.broadcast_to(value, len(self))


def pick(value: Value, chosen: np.ndarray | int) -> Value:
    """A scalar or a buffer, as the `chosen` instances see it."""
    if isinstance(value, np.ndarray):
        return value[chosen] if value.ndim else value
    return value if isinstance(value, np.generic) else value.pick(chosen)


class Variables:
    """Values that outlive the frames that assign them: a branch's results, or what a loop carries."""

    def __init__(self, frame: Frame) -> None:
        self._size = frame.ids[-1] + 1
        self._arrays: list[np.ndarray] = []

    def write(self, frame: Frame, values: Sequence[Value]) -> None:
        self._arrays = self._arrays or [np.zeros(self._size, value.dtype) for value in values]
        for array, value in zip(self._arrays, values, strict=True):
            array[frame.ids] = value

    def read(self, frame: Frame) -> list[Value]:
        return [array[frame.ids] for array in self._arrays]
