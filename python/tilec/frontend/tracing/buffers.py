"""Buffers as a kernel sees them, and what indexing one gives.

`A[i, j]` is a `Load`, `A[i, 0:64]` is a `Region`, and `A[i, j] = x` emits a `tile.store`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic, checks, conversions, lifting, messages, ranges
from tilec.frontend.expressions.shapes import (
    Extent,
    as_shape,
    format_shape,
    in_lanes,
    product,
    row_major_strides,
    same_shape,
)
from tilec.frontend.expressions.values import INT64, Load, Reference, Scalar, Value, Vector, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, TMEM, buffer_type

# A slice is also a vector value, up to this length.
_MOST_LANES = 64


def _is_outside(index: Scalar, size: int) -> bool:
    """Whether an access is sure to miss. A run-time index may be under a condition that is never true."""
    if isinstance(known := lifting.plain(index), int):
        return not 0 <= known < size
    return ranges.bounds(index)[1] < 0 and not current().enclosing(Kind.BRANCH, Kind.CHOICE, Kind.REMAINDER)


class Buffer:
    """A tensor or an allocation.

    `shape` and `dtype` are the user's. The IR has no vector dtypes, so there the lanes lengthen the last
    dimension: `sizes`, every `Region` and every `Load` count single lanes.
    """

    def __init__(self, shape: Sequence[Extent], type: dtype, space: str, name: str | None = None) -> None:
        self.shape, self.dtype, self.space = tuple(shape), type, space
        self.sizes = in_lanes(self.shape, type)
        self.name, self.is_named = name or space, name is not None
        self.strides: tuple[Extent, ...] = row_major_strides(self.shape)
        #: The IR value, and the scope in which it can be used.
        self.value: ir.Value = None
        self.home = current().scope
        #: A global tensor's address.
        self.base: ir.Value = None
        #: How many elements of a fragment each thread has, once the program has stated its layout.
        self.register_count: int | None = None

    @property
    def data(self) -> Pointer:
        return Pointer(self, (0,) * len(self.sizes))

    def access_ptr(
        self,
        access_mask: Any = "rw",
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Pointer:
        return self.data.advanced(checks.integer(offset, "`offset`"))

    #: As in TVM's buffers.
    READ, WRITE, elem_offset = 1, 2, 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_dynamic(self) -> bool:
        """Whether it is a shared buffer of run-time size, which only loops over its elements can copy."""
        return self.space == SHARED and not all(isinstance(size, int) for size in self.sizes)

    def scope(self) -> str:
        """The memory's name in the language."""
        return {"shared": "shared.dyn", "fragment": "local.fragment", TMEM: "shared.tmem"}.get(
            self.space, self.space
        )

    def rename(self, name: str) -> None:
        """Gives the buffer the first name that it is assigned to."""
        if not self.is_named:
            self.name, self.is_named = name, True
            if "label" in self.value.owner.attributes:
                self.value.owner.attributes["label"] = ir.StringAttr.get(name)

    def handle(self) -> ir.Value:
        if self.home not in current().scope.outward():
            raise error(f"`{self.name}` is used outside {self.home.kind.value}, where it was declared")
        return self.value

    def clipped(self, dim: int, end: Scalar) -> Buffer:
        """The tensor as if it ended there, for use in the current scope."""
        tracer, result = current(), copy.copy(self)
        operands = [self.handle(), tracer.value(conversions.exact(end))]
        result.value = tracer.pure("tile.clip", operands, self.value.type, attributes={"dim": dim})
        result.home = tracer.scope
        return result

    def memref(self, sizes: Sequence[Extent]) -> ir.Type:
        static = [size if isinstance(size, int) else None for size in sizes]
        with current().location():
            return buffer_type(static, current().element_type(self.dtype), self.space)

    def __getitem__(self, key: Any) -> Any:
        keys = self._keys(key)
        return self._region(keys) if any(isinstance(key, slice) for key in keys) else self.load(keys)

    def __setitem__(self, key: Any, value: Any) -> None:
        keys = self._keys(key)
        if any(isinstance(key, slice) for key in keys):
            self._store_lanes(self._region(keys).lanes(), value)
        else:
            self.store(keys, value)

    def load(self, indices: Sequence[Any]) -> Scalar | Vector:
        lanes = [current().load(self, place) for place in self._places(indices)]
        return Vector(lanes) if len(lanes) > 1 else lanes[0]

    def store(self, indices: Sequence[Any], value: Any) -> None:
        self._store_lanes(self._places(indices), value)

    def _store_lanes(self, places: Sequence[Sequence[Scalar]], value: Any) -> None:
        value = value.vector() if isinstance(value, Region) else value
        converted = conversions.cast(value, self.dtype.with_lanes(len(places)))
        if len(places) == 1 and isinstance(converted, Vector):
            raise error(f"an element of `{self.name}` is a {self.dtype}, and cannot hold a {converted.dtype}")
        for place, lane in zip(places, converted.lanes if len(places) > 1 else [converted], strict=True):
            self.write(place, lane)

    def write(self, place: Sequence[Any], value: Any, **atomicity: Any) -> None:
        """Stores one lane, at indices that are taken as they are. The keywords are the op's attributes."""
        tracer = current()
        tracer.require_kernel(f"a write to `{self.name}`")
        lane = tracer.value(conversions.cast(value, self.dtype.element))
        indices = tracer.values([checks.integer(index, "an index") for index in place])
        tracer.effect("tile.store", [lane, self.handle(), *indices], [], atomicity)

    def read(self, place: Sequence[Any]) -> Scalar:
        """Loads one lane, at indices that are taken as they are."""
        return current().load(self, [checks.integer(index, "an index") for index in place])

    def _keys(self, key: Any) -> tuple[Any, ...]:
        keys = tuple(key) if isinstance(key, (tuple, list)) else (key,)
        gaps = [position for position, key in enumerate(keys) if key is Ellipsis]
        if len(gaps) == 1:
            keys = keys[: gaps[0]] + (slice(None),) * (self.ndim + 1 - len(keys)) + keys[gaps[0] + 1 :]
        if len(keys) != self.ndim:
            raise error(
                f"`{self.name}` has shape {format_shape(self.shape)}, so it needs {self.ndim} "
                f"{'index' if self.ndim == 1 else 'indices'}, but got {len(keys)}; "
                "write them all in one bracket, with `:` for a whole dimension"
            )
        return keys

    def _index(self, key: Any, dim: int) -> Scalar:
        index = checks.integer(key, f"an index of `{self.name}`")
        size = self.shape[dim]
        if lifting.scalar(size).dtype == INT64:
            index = conversions.cast(conversions.exact(index), INT64)
        return index + size if ranges.is_always_negative(index) else index

    def _places(self, keys: Sequence[Any]) -> list[list[Scalar]]:
        if keys and isinstance(keys[-1], Vector):
            return [place for lane in keys[-1].lanes for place in self._places([*keys[:-1], lane])]
        indices = [self._index(key, dim) for dim, key in enumerate(keys)]
        for index, key, size in zip(indices, keys, self.shape, strict=True):
            if self.space != GLOBAL and _is_outside(index, ranges.bounds(size)[1]):
                raise error(
                    f"index {key} is outside `{self.name}`, which has shape {format_shape(self.shape)}; "
                    "indices count from 0"
                )
        if self.dtype.lanes == 1:
            return [indices]
        *outer, last = indices or [lifting.scalar(0)]
        return [[*outer, last * self.dtype.lanes + lane] for lane in range(self.dtype.lanes)]

    def _region(self, keys: Sequence[Any]) -> Region:
        origin, extents = [], []
        for dim, key in enumerate(keys):
            if not isinstance(key, slice):
                start, extent = self._index(key, dim), 1
            elif key.step is not None and conversions.truth(key.step == 1) is not True:
                raise error(
                    f"a slice of `{self.name}` must have step 1, but has {key.step}; use a T.Parallel loop"
                )
            else:
                start = self._index(0 if key.start is None else key.start, dim)
                stop = self.shape[dim] if key.stop is None else self._index(key.stop, dim)
                extent = arithmetic.length(stop, start)
                if isinstance(extent, int) and extent <= 0:
                    raise error(f"the slice {key.start}:{key.stop} of `{self.name}` is empty")
            origin.append(start)
            extents.append(extent)
        origin[-1] *= self.dtype.lanes
        indexed = tuple(dim for dim, key in enumerate(keys) if not isinstance(key, slice))
        return Region(self, tuple(origin), in_lanes(extents, self.dtype), indexed_dims=indexed)

    def _refuse(self, *_: Any) -> NoReturn:
        raise error(
            f"`{self.name}` is a whole buffer, which operators do not apply to; index it in a T.Parallel loop"
        )

    def __matmul__(self, other: Any) -> NoReturn:
        raise error("`@` does not apply to buffers; use T.gemm(a, b, c), which adds to the fragment `c`")

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Value) or lifting.is_number(other):
            self._refuse()
        return self is other

    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Any]:
        raise error(f"`{self.name}` is a buffer, which cannot be iterated over; loop over its indices")

    def __repr__(self) -> str:
        return f"the buffer `{self.name}` of shape {format_shape(self.shape)}"


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an element."""

    buffer: Buffer
    indices: tuple[Any, ...]

    def advanced(self, offset: Scalar) -> Pointer:
        """The element that is `offset` later in row-major order."""
        indices, carry = list(self.indices), offset * self.buffer.dtype.lanes
        if ranges.bounds(carry) == (0, 0) or not indices:
            return self
        # A tensor's bounds are checked in each dimension. Elsewhere the last index may run on.
        first = 0 if self.buffer.space == GLOBAL else len(indices) - 1
        for dim in range(len(indices) - 1, first, -1):
            carry, indices[dim] = divmod(indices[dim] + carry, self.buffer.sizes[dim])
        indices[first] += carry
        return Pointer(self.buffer, tuple(indices))


@dataclass(frozen=True, eq=False)
class Region:
    """A box in a buffer, with an origin and an extent in every dimension."""

    buffer: Buffer
    origin: tuple[Any, ...]
    extents: tuple[Extent, ...]
    #: It was written as one element, so it takes its extents from the other side of a copy.
    is_point: bool = False
    #: Those that were written as one index, and not as a slice.
    indexed_dims: tuple[int, ...] = ()

    @property
    def dtype(self) -> dtype:
        return self.buffer.dtype

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.extents

    @property
    def long_dims(self) -> list[int]:
        """The dimensions whose extent is not 1."""
        return [
            dim for dim, extent in enumerate(self.extents) if not (isinstance(extent, int) and extent == 1)
        ]

    def place(self, dims: Sequence[int], offsets: Sequence[Any]) -> list[Any]:
        """The indices of the element that is `offsets` from the origin along `dims`."""
        place = list(self.origin)
        for dim, offset in zip(dims, offsets, strict=True):
            place[dim] = place[dim] + offset
        return place

    def operand(self, dims: Sequence[int]) -> ir.Value:
        """The region as an operand that has only the dimensions `dims`."""
        tracer, buffer = current(), self.buffer
        shape = [self.extents[dim] for dim in dims]
        if not all(isinstance(extent, int) for extent in shape):
            raise error(f"this needs a size that is known while tracing, but got {self}")
        origin = [checks.integer(index, "an index") for index in self.origin]
        for dim, (start, size) in enumerate(zip(origin, buffer.sizes, strict=True)):
            least, greatest = ranges.bounds(start)
            if buffer.space != GLOBAL and (
                greatest < 0 or least + self.extents[dim] > ranges.bounds(size)[1]
            ):
                raise error(f"{self} at {format_shape(origin)} leaves {buffer}")
        is_at_start = all(ranges.bounds(index) == (0, 0) for index in origin)
        if is_at_start and same_shape(shape, buffer.sizes):
            return buffer.handle()
        operands = [buffer.handle(), *tracer.values(origin)]
        attributes = {"dims": ir.DenseI64ArrayAttr.get(list(dims))}
        return tracer.pure("tile.slice", operands, buffer.memref(shape), attributes=attributes)

    def lanes(self) -> list[list[Any]]:
        """The places of a short run of elements that is used as a vector."""
        dims = self.long_dims
        count = self.extents[dims[0]] if dims else 1
        if len(dims) > 1 or not isinstance(count, int) or count > _MOST_LANES or count & (count - 1):
            raise error(
                f"{self} cannot be assigned or used as a value; use T.copy, T.fill or a T.Parallel loop"
            )
        return [self.place(dims, [lane] * len(dims)) for lane in range(count)]

    def vector(self) -> Scalar | Vector:
        lanes = [self.buffer.read(place) for place in self.lanes()]
        return Vector(lanes) if len(lanes) > 1 else lanes[0]

    def __getitem__(self, key: Any) -> Any:
        raise error(f"{self} cannot be indexed again; index `{self.name}` itself, or T.reshape the slice")

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key]

    def _refuse(self, *_: Any) -> NoReturn:
        self.buffer._refuse()

    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __bool__ = _refuse

    def __repr__(self) -> str:
        return f"a {format_shape(self.extents)} region of `{self.name}`"


class Window(Region):
    """A reshaped slice of a tensor: the trailing dimensions of `buffer`, at fixed indices in the others."""

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.buffer.shape[len(self.indexed_dims) :]

    def _key(self, key: Any) -> tuple[Any, ...]:
        return *self.origin[: len(self.indexed_dims)], *(key if isinstance(key, (tuple, list)) else [key])

    def __getitem__(self, key: Any) -> Any:
        return self.buffer[self._key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.buffer[self._key(key)] = value


def as_region(operand: Any, what: str, allows_tmem: bool = False) -> Region:
    """`what` names the operand in messages."""
    buffer = operand.buffer if isinstance(operand, Region) else operand
    if isinstance(buffer, Buffer) and buffer.space == TMEM and not allows_tmem:
        raise error(f"{what} cannot be in tensor memory, as `{buffer.name}` is; T.copy it to a fragment")
    operand = operand.load() if isinstance(operand, Reference) else operand
    if isinstance(operand, Region):
        return operand
    if isinstance(operand, Pointer):
        operand = operand.buffer.read(operand.indices)
    if isinstance(operand, Buffer):
        return Region(operand, (0,) * len(operand.sizes), operand.sizes)
    first = operand.lanes[0] if isinstance(operand, Vector) else operand
    if isinstance(first, Load) and isinstance(first.buffer, Buffer):
        ones = (1,) * len(first.operands)
        return Region(first.buffer, first.operands, in_lanes(ones, first.buffer.dtype), is_point=True)
    raise error(
        f"{what} must be a buffer, a slice or an element of one, but is {messages.describe(operand)}"
        + (messages.remedy(operand) or "; to set elements to one value, use T.fill(buffer, value)")
    )


def is_place(operand: Any) -> bool:
    first = operand.lanes[0] if isinstance(operand, Vector) else operand
    return isinstance(first, (Buffer, Region, Load, Reference))


def allocate(buffer: Buffer, at: ir.InsertionPoint | None = None, is_kernel_wide: bool = False) -> Buffer:
    """Shared buffers and fragments are always kernel-wide, wherever they are declared."""
    tracer = current()
    tracer.require_kernel("an allocation")
    fixed = [size for size in buffer.sizes if isinstance(size, int)]
    dynamic = [size for size in buffer.sizes if not isinstance(size, int)]
    is_shared = buffer.space == SHARED
    if min(fixed, default=1) <= 0 or not all(is_shared and tracer.is_known_on_host(x) for x in dynamic):
        when = "before the kernel starts" if is_shared else "while tracing"
        raise error(
            f"the sizes of a {buffer.space} buffer must be positive and known {when}, "
            f"but are {format_shape(buffer.shape)}; use a tile of fixed size, and loop over tiles"
        )
    if math.prod(fixed) > 2**31 - 1:
        raise error(
            f"a {buffer.space} buffer of shape {format_shape(buffer.shape)} is too large for any GPU; "
            "use a smaller tile, and loop over tiles"
        )
    if is_kernel_wide or buffer.space != LOCAL:
        buffer.home = tracer.enclosing(Kind.KERNEL) or tracer.scope
        at = tracer.before(buffer.home)
    type = buffer.memref(buffer.sizes)
    sizes = (
        tracer.on_host(lambda: tracer.values([arithmetic.saturated(x) for x in dynamic])) if dynamic else []
    )
    buffer.value = tracer.create("tile.alloc", sizes, [type], {"label": buffer.name}, at=at).result
    return buffer


def new_buffer(
    shape: Any, type: Any, space: str, name: str | None = None, is_kernel_wide: bool = False
) -> Buffer:
    return allocate(Buffer(as_shape(shape), as_dtype(type), space, name), is_kernel_wide=is_kernel_wide)


def describe_tensor(buffer: Buffer, base: ir.Value, padding: ir.Attribute | None = None) -> ir.Value:
    """The `tile.tensor` for a global buffer at `base`."""
    tracer, lanes = current(), buffer.dtype.lanes
    strides = list(buffer.strides)
    if lanes > 1:
        if strides and not same_shape(strides[-1:], [1]):
            raise error(f"a tensor of {buffer.dtype} must be contiguous in its last dimension")
        strides = [*(product([stride, lanes]) for stride in strides[:-1]), 1]
    numbers = tracer.values([checks.integer(x, "a size or stride") for x in (*buffer.sizes, *strides)])
    attributes = {"label": buffer.name, "padding": padding}
    return tracer.create("tile.tensor", [base, *numbers], [buffer.memref(buffer.sizes)], attributes).result


def new_tensor(
    base: ir.Value, shape: Sequence[Extent], type: dtype, strides: Sequence[Extent] | None, name: str | None
) -> Buffer:
    buffer = Buffer(shape, type, GLOBAL, name)
    if strides is not None:
        buffer.strides = tuple(strides)
    buffer.base, buffer.value = base, describe_tensor(buffer, base)
    return buffer
