"""TMA: `cp.async.bulk.tensor`, which copies a box between a tensor and shared memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.plan import TensorMap
from tilec.sim.arithmetic.values import GARBAGE_BYTE, attribute, case_of
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.execution.queues import Queue
from tilec.sim.hardware.descriptors import MapAddress
from tilec.sim.hardware.lanes import lanes_of, lowest
from tilec.sim.hardware.memory import GlobalMemory
from tilec.sim.nvidia.chips import group_of
from tilec.sim.nvidia.clusters import receivers
from tilec.sim.nvidia.mbarrier import MBarriers, Transfer, barrier_addresses
from tilec.sim.nvidia.remote import cluster_place
from tilec.sim.nvidia.swizzle import CHUNK_BYTES, swizzle
from tilec.sim.nvidia.tf32 import round_to_tf32
from tilec.sim.nvidia.warps import predicated
from tilec.sim.ops.access import pointer_place

_SHARED_ALIGNMENT = 128


def _bytes(map: TensorMap, count: int) -> int:
    """The size in global memory of that much of the last dimension."""
    return count // 2 if map.nibbles else count * map.element_bytes


def _shared_row_bytes(map: TensorMap) -> int:
    return _bytes(map, map.box[-1]) * (2 if map.nibbles == "padded" else 1)


@functools.lru_cache(maxsize=256)
def _check_map(map: TensorMap) -> None:
    """The rules of `cuTensorMapEncodeTiled`."""
    row_bytes = _shared_row_bytes(map)
    rules = {
        "1 to 5 dimensions": 1 <= len(map.box) <= 5,
        "elements of 1, 2, 4 or 8 bytes": map.element_bytes in (1, 2, 4, 8),
        "elements of 4 bytes for TF32": map.element_bytes == 4 or not map.is_tf32,
        "an address that is a multiple of 16": map.address % 16 == 0,
        "sizes from 1 to 2^32": all(1 <= size <= 2**32 for size in map.sizes),
        "a contiguous last dimension": map.strides_bytes[-1] == map.element_bytes,
        "strides that are multiples of 16 bytes below 2^40": all(
            0 <= stride < 2**40 and stride % 16 == 0 for stride in map.strides_bytes[:-1]
        ),
        "box extents from 1 to 256": all(1 <= extent <= 256 for extent in map.box),
        "box rows that are a multiple of 16 bytes": row_bytes % 16 == 0,
        "a swizzle of 0, 32, 64 or 128 bytes": map.swizzle_bytes in (0, 32, 64, 128),
        "box rows no wider than the swizzle": row_bytes <= (map.swizzle_bytes or row_bytes),
        "swizzle atoms of 16 bytes, or of 32 in a swizzle of 128": map.swizzle_atom_bytes == 16
        or (map.swizzle_atom_bytes, map.swizzle_bytes) == (32, 128),
    }
    if map.nibbles:
        rules["4-bit values that fill whole bytes"] = (
            map.element_bytes == 1 and not (map.sizes[-1] | map.box[-1]) % 2
        )
    if map.nibbles == "padded":
        rules |= {
            "box rows of 128 padded values": map.box[-1] == 128,
            "rows of a multiple of 128 padded values": map.sizes[-1] % 128 == 0,
            "an address and strides that are multiples of 32 bytes for padded values": not any(
                size % 32 for size in (map.address, *map.strides_bytes[:-1])
            ),
            "no swizzle, or one of 128 bytes, for padded values": map.swizzle_bytes in (0, 128),
        }
    for rule, holds in rules.items():
        if not holds:
            raise SimulationError(f"a tensor map needs {rule}, but this is {map}")


@functools.lru_cache(maxsize=1024)
def _shared_chunks(
    address: int, rows: int, row_bytes: int, swizzle_bytes: int, atom_bytes: int
) -> np.ndarray:
    """Where each 16 bytes of a box lie. With a swizzle, a narrower row still takes its whole width."""
    starts = address + np.arange(rows)[:, None] * (swizzle_bytes or row_bytes)
    return swizzle(starts + np.arange(0, row_bytes, CHUNK_BYTES), swizzle_bytes, atom_bytes).ravel()


class _Box:
    """One copy's box: `chunks` in shared memory, and the part of it that is within the tensor."""

    def __init__(
        self, map: TensorMap, origin: list[int], buffer: str, address: int, memory: GlobalMemory
    ) -> None:
        self.buffer, self.map = buffer, map
        alignment = 64 if map.nibbles == "padded" else 16
        if _bytes(map, 2 * origin[-1]) % (2 * alignment):
            raise SimulationError(
                f"a TMA copy of {memory.name_at(map.address)} starts at element {origin[-1]} of a row, "
                f"which is not a multiple of {alignment} bytes"
            )
        self._shape, self._is_padded = (*map.box[:-1], _bytes(map, map.box[-1])), map.nibbles == "padded"
        self.chunks = _shared_chunks(
            address,
            math.prod(map.box[:-1]),
            _shared_row_bytes(map),
            map.swizzle_bytes,
            map.swizzle_atom_bytes,
        )
        #: What a barrier counts, which leaves out padding.
        self.size_bytes = math.prod(self._shape)
        self._memory = memory

        # From here on the last dimension counts bytes.
        origin = [*origin[:-1], _bytes(map, origin[-1])]
        sizes, strides = (*map.sizes[:-1], _bytes(map, map.sizes[-1])), (*map.strides_bytes[:-1], 1)
        firsts = [max(start, 0) for start in origin]
        counts = [
            max(min(o + n, size) - f, 0)
            for o, n, size, f in zip(origin, self._shape, sizes, firsts, strict=True)
        ]
        self._inside = tuple(slice(f - o, f - o + n) for f, o, n in zip(firsts, origin, counts, strict=True))
        self._tensor: np.ndarray | None = None
        if all(counts):
            start = sum(first * stride for first, stride in zip(firsts, strides, strict=True))
            reach = start + 1 + sum((n - 1) * stride for n, stride in zip(counts, strides, strict=True))
            if reach > (room := memory.room(np.int64(map.address))):
                raise SimulationError(
                    f"out of bounds: a TMA copy reaches byte {reach - 1} of "
                    f"{memory.name_at(map.address)}, which has {room}"
                )
            self._tensor = np.ndarray(
                counts, np.uint8, memory.bytes, map.address + start - memory.base, strides
            )

    def pieces(self) -> tuple[np.ndarray, int] | None:
        """The addresses of equal pieces of what is within the tensor, if anything is, and their size."""
        if self._tensor is None:
            return None
        *counts, row_bytes = self._tensor.shape
        size = math.gcd(row_bytes, CHUNK_BYTES)
        steps = [
            np.arange(count) * stride for count, stride in zip(counts, self._tensor.strides, strict=False)
        ]
        return np.ravel(sum(np.ix_(*steps, np.arange(0, row_bytes, size)), self._tensor.ctypes.data)), size

    def inside(self, chunks: np.ndarray) -> np.ndarray:
        return chunks.reshape(self._shape)[self._inside]

    def read_tensor(self) -> np.ndarray:
        """The box's chunks, with zeros outside the tensor."""
        data = np.zeros(self._shape, np.uint8)
        if self._tensor is not None:
            data[self._inside] = self._tensor
        if self.map.is_tf32:
            data = round_to_tf32(data.view(np.float32)).view(np.uint8)
        if self._is_padded:
            return np.pad(data.reshape(-1, 8), ((0, 0), (0, 8)), constant_values=GARBAGE_BYTE)
        return data.reshape(-1, CHUNK_BYTES)

    def write_tensor(self, chunks: np.ndarray) -> None:
        if self._tensor is not None:
            self._tensor[...] = self.inside(chunks)
            self._memory.writes += 1


def _boxes(
    builder: Builder, op: ir.Operation, pointer: ir.Value, verb: str
) -> Callable[[Strand], Iterator[tuple[int, _Box]]]:
    """Finds the box of each thread that issues the copy `op`."""
    view = op.opview
    mode = case_of(op.attributes["mode"]) if "mode" in op.attributes else "tile"
    if mode not in ("tile", "tile_gather4", "tile_scatter4"):
        raise InternalError(f"the simulator does not know the {mode} mode of {op.name}")
    rank = len(view.coordinates) if mode == "tile" else 2
    place, descriptor = pointer_place(builder, pointer), builder.slot(view.tmaDescriptor)
    coordinates, issuers = builder.slots(view.coordinates)[::-1], predicated(builder, view.predicate)

    def boxes(strand: Strand) -> Iterator[tuple[int, _Box]]:
        block, parameter = strand.block, strand.values[descriptor]
        if not isinstance(parameter, MapAddress) or len(parameter.map.box) != rank:
            raise SimulationError(f"a TMA copy needs a tensor map of {rank} dimensions")
        _check_map(map := parameter.map)
        if mode != "tile" and map.box[0] != 1:
            raise SimulationError(f"a TMA copy of four rows needs a box of one, but this is {map}")
        size = math.prod(map.box[:-1]) * (map.swizzle_bytes or _shared_row_bytes(map))
        count = 1 if mode == "tile" else 4
        if verb == "reads" and map.nibbles == "padded":
            raise SimulationError("a TMA store cannot take padded 4-bit values")
        (buffer, offset), threads = place(strand), issuers(strand)
        while threads:
            lanes = lanes_of(1 << lowest(threads), block.threads)
            threads &= ~lanes.mask
            address = int(buffer.locate(lanes, offset, count * size, _SHARED_ALIGNMENT, verb)[0])
            origin = [int(lanes.take(strand.values[slot])[0]) for slot in coordinates]
            if verb == "reads" and min(origin) < 0:
                raise SimulationError(f"a TMA store cannot start at negative coordinates, as {origin} are")
            origins = [origin] if mode == "tile" else [[row, origin[-1]] for row in origin[-2::-1]]
            for number, each in enumerate(origins):
                yield lanes.mask, _Box(map, each, buffer.name, address + number * size, block.launch.memory)

    return boxes


@instruction("nvvm.cp.async.bulk.tensor.shared.cluster.global")
def _load(builder: Builder, op: ir.Operation) -> None:
    boxes, (place, home) = (
        _boxes(builder, op, op.opview.dstMem, "writes"),
        cluster_place(builder, op.opview.mbar),
    )
    is_paired = "group" in op.attributes and group_of(op) == 2
    line = functools.partial(builder.program.line, len(builder.program.steps))
    mask = None if op.opview.multicastMask is None else builder.slot(op.opview.multicastMask)

    def deliver(strand: Strand, thread: int, box: _Box, block: Block, owner: Block, address: int) -> None:
        """The data goes to `block`, and is counted by a barrier of `owner`."""
        barrier, clock = owner.unit(MBarriers).at(address, strand.block, thread), None
        if sanitizer := block.sanitizer:
            engine = sanitizer.engine("a TMA load", barrier)
            clock = sanitizer.engine_write(strand, thread, engine, box.chunks, buffer=box.buffer)
            if not sanitizer.is_input(box.map.address) and (pieces := box.pieces()):
                clock = sanitizer.engine_read(strand, thread, engine, *pieces)
        # The old bytes may go at once, and the new ones may come as late as the wait.
        data = box.read_tensor()
        block.shared.write(box.chunks, np.full_like(data, GARBAGE_BYTE), CHUNK_BYTES)
        complete = functools.partial(block.shared.write, box.chunks, data, CHUNK_BYTES)
        barrier.transfers.append(Transfer(box.size_bytes, complete, clock, line))

    def step(strand: Strand) -> None:
        block = strand.block
        for thread, box in boxes(strand):
            lanes = lanes_of(thread, block.threads)
            address = int(lanes.take(barrier_addresses(strand, thread, place))[0])
            rank = int(lanes.take(home(strand))[0])
            if rank != block.rank and not (is_paired and rank == block.rank ^ 1):
                raise SimulationError(
                    "a TMA copy signals a barrier of its own block, or with cta_group 2 of its pair, "
                    f"but this one's has rank {rank}"
                )
            ranks = 1 << block.rank if mask is None else int(lanes.take(strand.values[mask])[0])
            for target in receivers(block, ranks):
                owner = block.peer(target.rank & ~1 | rank & 1) if is_paired else target
                deliver(strand, thread, box, target, owner, address)

    builder.emit(step)


class _StoreReads(Queue):
    """TMA stores that may still be reading shared memory."""

    def finish(self) -> None:
        self.drain()


class _StoreWrites(Queue):
    """TMA stores that have not reached their tensor."""

    def finish(self) -> None:
        self.drain()


@instruction("nvvm.cp.async.bulk.tensor.global.shared.cta")
def _store(builder: Builder, op: ir.Operation) -> None:
    boxes = _boxes(builder, op, op.opview.srcMem, "reads")
    line = functools.partial(builder.program.line, len(builder.program.steps))

    def start(strand: Strand, block: Block, thread: int, box: _Box) -> None:
        sanitizer, read, written = block.sanitizer, None, None
        if sanitizer:
            engine = sanitizer.engine("a TMA store", (thread, "reads"))
            read = sanitizer.engine_read(strand, thread, engine, box.chunks, buffer=box.buffer)
        data = block.shared.read(box.chunks, CHUNK_BYTES, CHUNK_BYTES)
        if sanitizer and (pieces := box.pieces()):
            engine = sanitizer.engine("a TMA store", (thread, "writes"))
            written = sanitizer.engine_write(
                strand, thread, engine, pieces[0], box.inside(data).reshape(-1, pieces[1])
            )
            # Another store may race with this one if it brings the same bytes, so those have to be there.
            box.write_tensor(data)

        def finish_reading(threads: int) -> None:
            name = block.shared.name_at(box.chunks[0])
            if not block.alive:
                raise SimulationError(f"the block ends while this copy may still be reading {name}", line())
            if block.shared.read(box.chunks, CHUNK_BYTES, CHUNK_BYTES).tobytes() != data.tobytes():
                raise SimulationError(f"{name} is overwritten before the wait for this copy of it", line())
            if sanitizer:
                sanitizer.acquire(threads, read)

        def finish_writing(threads: int) -> None:
            if sanitizer:
                sanitizer.acquire(threads, written)
            else:
                box.write_tensor(data)

        block.unit(_StoreReads).start(thread, finish_reading)
        block.unit(_StoreWrites).start(thread, finish_writing)

    def step(strand: Strand) -> None:
        for thread, box in boxes(strand):
            start(strand, strand.block, thread, box)

    builder.emit(step)


@instruction("nvvm.cp.async.bulk.commit.group")
def _commit(builder: Builder, op: ir.Operation) -> None:
    def step(strand: Strand) -> None:
        strand.block.unit(_StoreReads).commit(strand.active)
        strand.block.unit(_StoreWrites).commit(strand.active)

    builder.emit(step)


@instruction("nvvm.cp.async.bulk.wait_group")
def _wait(builder: Builder, op: ir.Operation) -> None:
    pending, only_reads = attribute(op, "group"), "read" in op.attributes

    def step(strand: Strand) -> None:
        strand.block.unit(_StoreReads).wait(strand.active, pending)
        if not only_reads:
            strand.block.unit(_StoreWrites).wait(strand.active, pending)

    builder.emit(step)


@instruction("nvvm.prefetch")
def _prefetch(builder: Builder, op: ir.Operation) -> None:
    """There is no cache to warm."""
