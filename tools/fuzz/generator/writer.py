"""The kernel that is being written: its text so far, and what is in scope at its end."""

from __future__ import annotations

import contextlib
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tools.fuzz.generator.buffers import Buffer, Item, Shape, Tile
from tools.fuzz.generator.layouts import fragment_layouts, shared_layouts
from tools.fuzz.generator.numbers import EXACT, INT32_MAX, Index
from tools.fuzz.harness import Tensor
from tools.fuzz.program import Parameter, Statement

import tilec.language as T
from tilec.passes.target import Target
from tilec.targets import availability

#: How much of the shared memory programs declare. The compiler passes data through the rest.
_SHARED_FRACTION = 0.6


@dataclass(frozen=True)
class Loop:
    variable: Index
    #: The most iterations that it can have, and at least 1.
    trips: int
    stages: int = 0


class Writer:
    def __init__(self, seed: int, target: Target) -> None:
        self.random, self.target = random.Random(seed), target
        #: Whether shapes, types and threads are mostly those that the fast paths want.
        self.has_tma = target.name in availability.TMA
        self.is_aligned = self.chance(0.7 if self.has_tma else 0.45)
        #: How often they are not. A fast path with many conditions needs them all at once.
        self.oddity = self.pick(0, 0.5, 1.5) if self.is_aligned else 3
        #: How often a load overwrites a tile that is in use, which makes hazards.
        self.thrift = self.pick(0, 0.2, 0.7)
        #: How often a copy or a gemm is written with Hopper's own operations, where it can be.
        self.explicitness = self.pick(0, 0, 0, 0.3, 0.8)
        #: How often a buffer is allocated where it is first needed, and not at the top.
        self.locality = self.pick(0, 0, 0.7)
        #: How often a copy's slice ends before its tile does.
        self.raggedness = self.pick(0, 0, 0.1, 0.4)
        #: How often a loop loads a shared buffer through a table.
        self.irregularity = self.pick(0, 0, 0.3, 0.9)
        #: How often a size, a loop or a condition is written with numbers near the end of int32.
        self.farness = self.pick(0, 0, 0.1, 0.4)
        #: Extents come from a few, so that the results of statements fit each other.
        self.extents: list[int] = []
        self.threads = 0
        #: The weight of each function that writes a statement.
        self.kinds: dict[Callable[[Writer], object], float] = {}
        #: Whether statements may be for groups of threads.
        self.has_groups = self.chance(0.3)
        self.may_return = not self.has_groups
        #: The threads that run the statements now being written, if they are not the whole block.
        self.group: range | None = None
        self.blocks: list[Index] = []
        self.loops: list[Loop] = []
        #: The tiles that hold values and that this block may write, and the numbers that threads agree on.
        self.tiles: list[Tile] = []
        self.uniforms: list[Index] = []
        self.variables: list[Index] = []
        self.inputs: list[Buffer] = []
        self.parameters: dict[str, Parameter] = {}
        self.declarations: list[tuple[str, str]] = []
        self.statements: list[Statement] = []
        self._buffers: list[Buffer] = []
        #: The buffers whose values have gone out of scope.
        self._spare: list[Buffer] = []
        self._names: Counter[str] = Counter()
        self._shared_room = _SHARED_FRACTION * target.shared_bytes

    # Choices

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def oddly(self, probability: float) -> bool:
        """A chance of something that a fast path may decline."""
        return self.chance(probability * self.oddity)

    def pick(self, *options: Item) -> Item:
        return self.random.choice(options)

    def weighted(self, weights: dict[Item, float]) -> Item:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def shape(self, rank: int | None = None) -> Shape:
        rank = rank or self.weighted({1: 2, 2: 10, 3: 1})
        shape = tuple(self.random.sample(self.extents, min(rank, 2)))
        return (self.pick(2, 3), *shape) if rank == 3 and math.prod(shape) <= 1024 else shape

    def dtype(self) -> str:
        return self.pick(*EXACT) if self.chance(0.4) else self.pick("float16", "float32", "float32", "int32")

    def find(self, fits: Callable[[Tile], bool] = lambda tile: True) -> Tile | None:
        """A tile in scope, most likely one that nothing has read yet."""
        found = {tile: 1.0 if tile.buffer.is_seen else 4 for tile in self.tiles if fits(tile)}
        return self.weighted(found) if found else None

    # Names

    def name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"

    def size(self, value: int, dynamic: float) -> str:
        """A constant or, with probability `dynamic`, a parameter."""
        if not self.chance(dynamic):
            return str(value)
        if value > 0 and self.chance(self.farness / 2):
            total = INT32_MAX - self.pick(0, 1, 15)
            return f"T.ceildiv({self.scalar(total)}, {-(-total // value)})"
        if value >= 0 and self.chance(0.4):
            # The compiler knows that a tensor's size is not negative.
            name = self.name("n")
            annotation = f'T.Tensor((T.dynamic("size_of_{name}"),), "int8")'
            self.parameters[name] = Parameter(annotation, Tensor("int8", (value,), (1,), bound=0, seed=0))
            return f"{name}.shape[0]"
        return self.scalar(value, self.pick("int32", "int32", "int32", "int64"))

    def scalar(self, value: int, dtype: str = "int32") -> str:
        name = self.name("n")
        self.parameters[name] = Parameter(f"T.{dtype}", value)
        return name

    @property
    def block(self) -> Index:
        """The block's number in the whole grid."""
        number = self.blocks[0]
        for each in self.blocks[1:]:
            number = Index(f"({number.text} * {each.extent} + {each.text})", number.extent * each.extent)
        return number

    def buffer(self, prefix: str, shape: Shape, dtype: str, scope: str) -> Buffer:
        depth = 0 if scope == "global" else len(self.loops)
        self._buffers.append(Buffer(self.name(prefix), shape, dtype, scope, depth, home=self.group))
        return self._buffers[-1]

    def has_shared_room(self, shape: Shape, dtype: str) -> bool:
        return self._shared_cost(shape, dtype) <= self._shared_room

    def _shared_cost(self, shape: Shape, dtype: str) -> int:
        return math.prod(shape) * T.dtype(dtype).bytes * max([1, *(loop.stages for loop in self.loops)])

    def allocate(self, shape: Shape, dtype: str, scope: str | None = None) -> Tile:
        """Its first `write` must be of all of it. It is a fragment if shared memory is full."""
        scope = scope or self.pick("shared", "fragment", "fragment")
        spare = [
            x for x in self._spare if (x.shape, x.dtype, x.scope) == (shape, dtype, scope) and not x.home
        ]
        if spare and not self.group and self.chance(0.7):
            # With a new name, the shrinker can tell the uses of its new values from those of the old.
            self._spare.remove(spare[0])
            buffer = self.buffer(scope[0], shape, dtype, scope)
            self.declarations.append((buffer.name, f"{buffer.name} = {spare[0].name}"))
            return Tile.whole(buffer)
        if scope == "shared" and self.has_shared_room(shape, dtype):
            self._shared_room -= self._shared_cost(shape, dtype)
        else:
            scope = "fragment"
        buffer = self.buffer(scope[0], shape, dtype, scope)
        line = f'{buffer.name} = T.alloc_{scope}({shape}, "{dtype}")'
        if not self.group and self.chance(self.locality):
            self.emit(line, is_needed=True)
            return Tile.whole(buffer)
        self.declarations.append((buffer.name, line))
        if len(shape) == 2 and self.oddly(0.05) and (scope == "shared" or not self.has_groups):
            is_shared, name = scope == "shared", buffer.name
            if layouts := shared_layouts(name, shape) if is_shared else fragment_layouts(shape, self.threads):
                self.declarations.append((name, f"T.annotate_layout({{{name}: {self.pick(*layouts)}}})"))
        return Tile.whole(buffer)

    # Bounds

    def read(self, tile: Tile) -> Tile:
        tile.buffer.is_seen = True
        tile.buffer.is_sealed |= len(self.loops) > tile.buffer.depth
        return tile

    def add(self, tile: Tile, amount: int, **limits: int) -> bool:
        """Makes room for a statement here that adds up to `amount` to each element, if there is any."""
        return tile.buffer.add(
            amount * math.prod(loop.trips for loop in self.loops[tile.buffer.depth :]), **limits
        )

    # Text

    def emit(self, text: str, **details: Any) -> None:
        self.statements.append(Statement(text, **details))

    def write(self, tile: Tile, text: str, **details: Any) -> None:
        """Emits a statement that writes `tile`, which is in scope from then on."""
        is_new = tile.scope != "global" and not any(each.buffer is tile.buffer for each in self.tiles)
        self.emit(text, defines=tile.buffer.name if is_new else None, **details)
        if is_new:
            self.tiles.append(tile)

    def write_either(self, tile: Tile, special: str | None, plain: str) -> None:
        """Prefers the `special` form of a statement, which shrinks to the `plain` one."""
        self.write(tile, special or plain, simpler=(plain,) if special else ())

    @contextlib.contextmanager
    def collect(self) -> Iterator[list[Statement]]:
        """Statements go to the list, and not to the enclosing block."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextlib.contextmanager
    def under(self, header: str, **details: Any) -> Iterator[None]:
        with self.collect() as body:
            yield
        if body:
            self.emit(header, body=tuple(body), **details)

    @contextlib.contextmanager
    def scope(self, loop: Loop | None = None) -> Iterator[None]:
        """What is defined within may never have run, so it is forgotten at the end."""
        tiles, loops = list(self.tiles), list(self.loops)
        numbers = list(self.uniforms), list(self.variables)
        if loop:
            self.loops.append(loop)
            self.uniforms.append(loop.variable)
        yield
        declared = {name for name, _ in self.declarations}
        ended = (tile.buffer for tile in self.tiles if tile not in tiles and tile.scope != "global")
        self._spare += (buffer for buffer in ended if buffer.name in declared)
        self.tiles, self.loops, (self.uniforms, self.variables) = tiles, loops, numbers
        for buffer in self._buffers:
            buffer.is_sealed &= len(self.loops) > buffer.depth
