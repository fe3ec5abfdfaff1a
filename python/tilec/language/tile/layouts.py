"""`T.Layout`, `T.Fragment` and `T.annotate_layout`, with which an author chooses where elements are kept.

On a global tensor a layout is part of the program's meaning. On other buffers it cannot change a result,
unless the program names a fragment's registers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import arithmetic, checks, conversions, lifting, ranges
from tilec.frontend.expressions.shapes import Extent, as_shape, format_shape, product, same_shape
from tilec.frontend.expressions.values import INT32, INT64, Constant, Operation, Result, Scalar, nodes_of
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, as_region
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current, on_stand_ins
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, TMEM
from tilec.ir.layouts import STATED
from tilec.ir.walk import users
from tilec.language.tile import stated_layouts
from tilec.layout.index import flatten, unflatten
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, PERIOD_ROWS, panel_bytes_of, swizzled

__all__ = ["Fragment", "Layout", "PartialFragment", "annotate_layout"]


class Layout:
    """Maps the indices of `shape` to those of a row-major array that is just large enough."""

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self.shape, self._function = as_shape(shape), forward_fn

    def __call__(self, *indices: Any) -> list[Any]:
        return self.map_forward_index(indices)

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        try:
            result = self._function(*indices)
        except TypeError as problem:
            raise error(
                f"a layout's function must take the {len(indices)} indices of its shape: {problem}"
            ) from None
        return list(result) if isinstance(result, (list, tuple)) else [result]

    def get_input_shape(self) -> list[Extent]:
        return list(self.shape)

    def get_output_shape(self) -> list[Extent]:
        variables = _variables(self.shape)
        last = {variable: size - 1 for variable, size in zip(variables, self.shape, strict=True)}
        with on_stand_ins():
            indices = [checks.integer(each, "an index of a layout") for each in self(*variables)]
        return [lifting.plain(_greatest(index, last) + 1) for index in indices]

    def map_linearized_forward_index(self, indices: Sequence[Any]) -> Any:
        return flatten(self.map_forward_index(indices), self.get_output_shape())

    def repeat(self, dim: Any, factor: Any) -> Layout:
        """That many of these tiles along a dimension, each stored whole."""
        if factor == 1:
            return self
        shape = list(self.shape)
        shape[dim] *= factor

        def forward(*indices: Any) -> list[Any]:
            within = list(indices)
            tile, within[dim] = divmod(indices[dim], self.shape[dim])
            return [tile, *self(*within)]

        return Layout(shape, forward)

    def expand(self, leading_shape: Any) -> Layout:
        """With further leading dimensions, which stay as they are."""
        leading = as_shape(leading_shape)
        rank = len(leading)
        return Layout([*leading, *self.shape], lambda *at: [*at[:rank], *self(*at[rank:])])

    def reshape(self, shape: Any) -> Layout:
        """The same storage, for a view with another shape."""
        extents = as_shape(shape)
        if not same_shape([product(extents)], [product(self.shape)]):
            raise error(
                f"a layout for shape {format_shape(self.shape)} cannot become {format_shape(extents)}"
            )
        return Layout(extents, lambda *at: self(*unflatten(flatten(at, extents), self.shape)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_shape(self.shape)} -> {format_shape(self.get_output_shape())})"


def _variables(shape: Sequence[Extent]) -> list[Scalar]:
    return [Result(INT32, (0, max(ranges.bounds(size)[1] - 1, 0))) for size in shape]


def _greatest(index: Scalar, last: Mapping[Scalar, Extent]) -> Extent:
    """The greatest value of `index`, given that of each variable, which may be known only at run time."""
    varying = dict(last)
    for node in nodes_of(index):
        if isinstance(node, Operation) and any(operand in varying for operand in node.operands):
            varying[node] = _greatest_result(node, varying)
    return varying.get(index, index)


def _greatest_result(node: Operation, varying: Mapping[Scalar, Extent]) -> Extent:
    """`varying` has the greatest value of each operand that depends on a variable."""
    greatest = [varying.get(operand, operand) for operand in node.operands]
    if node.name == "cast" and all(each.dtype in (INT32, INT64) for each in (node, *node.operands)):
        return conversions.cast(greatest[0], node.dtype)
    if node.name in ("min", "max"):
        return arithmetic.binary(node.name, *greatest)
    if node.name in ("add", "mul", "floordiv", "floormod"):
        a, b = node.operands
        if node.name in ("add", "mul") or (node.name == "floordiv" and b not in varying):
            if node.name == "add" or not any(isinstance(x, Constant) and x.value < 0 for x in (a, b)):
                return arithmetic.binary(node.name, *greatest)
        elif b not in varying and not isinstance(b, Constant):
            return b - 1
    return ranges.bounds(node)[1]


class Fragment(Layout):
    """Maps a tile's indices to a thread and a slot in its registers.

    With replicas, the copy's number follows. With no function for the slot, slots are in row-major order.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: int = 1,
        forward_index_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.replicate_size = checks.static_integer(replicate, "`replicate`")
        if self.replicate_size < 1:
            raise error(f"`replicate` must be positive, but is {replicate}")
        replica = [0] * (replicate > 1)
        self._thread: Callable[..., Any]
        if forward_fn is not None:
            self._thread = lambda *indices: _thread_and_slot(forward_fn(*indices))[0]
            super().__init__(shape, lambda *indices: _thread_and_slot(forward_fn(*indices, *replica))[1])
        elif forward_thread_fn is not None:
            self._thread = forward_thread_fn
            super().__init__(shape, forward_index_fn or (lambda *indices: indices))
        else:
            raise error("T.Fragment needs `forward_fn` or `forward_thread_fn`")

    def map_forward_thread(self, indices: Sequence[Any]) -> Any:
        replica = [0] * (self.replicate_size > 1 and len(indices) == len(self.shape))
        return Layout(self.shape, self._thread)(*indices, *replica)[0]

    def get_thread_size(self) -> Extent:
        replicas = [self.replicate_size] * (self.replicate_size > 1)
        return Layout([*self.shape, *replicas], self._thread).get_output_shape()[0]

    def _holder(self, indices: Sequence[Any], copy: Any) -> Any:
        return self.map_forward_thread([*indices, *[copy] * (self.replicate_size > 1)])

    def repeat(  # type: ignore[override]
        self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True
    ) -> Fragment:
        """A grid of these tiles, in further slots or further threads. By default it is row-major."""
        if len(repeats) != len(self.shape):
            raise error(f"a layout for shape {format_shape(self.shape)} cannot repeat {repeats} times")
        order, threads = slice(None, None, 1 if lower_dim_first else -1), self.get_thread_size()

        def forward(*indices: Any) -> tuple[Any, list[Any]]:
            tile, within = zip(*map(divmod, indices, self.shape), strict=False)
            number, thread = flatten(tile[order], repeats[order]), self._holder(within, indices[-1])
            slot = self.map_forward_index(within)
            return (thread + number * threads, slot) if repeat_on_thread else (thread, [number, *slot])

        shape = [extent * count for extent, count in zip(self.shape, repeats, strict=True)]
        return Fragment(shape, forward, replicate=self.replicate_size)

    def replicate(self, replicate: int) -> Fragment:
        """That many copies, in further threads."""
        threads, rank = self.get_thread_size(), len(self.shape)

        def forward(*indices: Any) -> tuple[Any, list[Any]]:
            new, old = divmod(indices[rank] if indices[rank:] else 0, self.replicate_size)
            return self._holder(indices[:rank], old) + new * threads, self.map_forward_index(indices[:rank])

        return Fragment(self.shape, forward, replicate=self.replicate_size * replicate)

    def attribute(self, shape: tuple[int, ...], name: str) -> tuple[ir.Attribute, int | None]:
        """See `stated_layouts.distributed`. Any leading dimensions of `shape` go in further slots."""
        leading = len(shape) - len(self.shape)

        def place(*indices: Any) -> list[Any]:
            own = indices[leading:-1]
            return [self._holder(own, indices[-1]), *indices[:leading], *self.map_forward_index(own)]

        return stated_layouts.distributed(place, shape, self.replicate_size, name)


class PartialFragment(Fragment):
    """A layout for a reducer's partial results. The compiler places those itself."""

    def __init__(self, *arguments: Any, combine: int | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Fragment:
    """Each of that many threads holds every element."""
    return Fragment(
        make_linear_layout(buffer).shape,
        forward_thread_fn=lambda *at: at[-1] * (threads > 1),
        replicate=threads,
    )


make_fully_replicated_partial_fragment = make_fully_replicated_layout_fragment


def make_gemm_fragment_8x8() -> Fragment:
    """The 8 x 8 matrix of `ldmatrix` and `mma.sync`: four threads to a row, with two elements each."""
    return Fragment((8, 8), lambda i, j: (4 * i + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    return Fragment((8, 8), lambda i, j: (4 * j + i // 2, i % 2))


def _thread_and_slot(result: Any) -> Sequence[Any]:
    if not isinstance(result, (list, tuple)) or len(result) != 2:
        raise error("the `forward_fn` of a T.Fragment must give a thread and a slot")
    return result


def make_linear_layout(buffer: Any, *options: Any, **keywords: Any) -> Layout:
    """Row-major order."""
    shape = (
        buffer
        if isinstance(buffer, (list, tuple))
        else as_region(buffer, "the operand of a layout").buffer.shape
    )
    return Layout(shape, lambda *indices: indices)


def _swizzle_maker(widest_bytes: int) -> Callable[..., Layout]:
    def make(buffer: Any, *options: Any, **keywords: Any) -> Layout:
        """Panels whose chunks are swizzled, as wide as the rows allow; or row-major if they allow none."""
        linear = make_linear_layout(buffer)
        if isinstance(buffer, (list, tuple)) or len(linear.shape) < 2:
            return linear
        whole = as_region(buffer, "the operand of a layout").buffer
        bits = whole.dtype.bits * whole.dtype.lanes
        if whole.space != SHARED or whole.shape[-2] % PERIOD_ROWS or bits > 8 * CHUNK_BYTES:
            return linear
        panel_bytes = min(panel_bytes_of(whole.shape[-1] * bits), widest_bytes)
        if panel_bytes <= CHUNK_BYTES:
            return linear
        return Layout(whole.shape, lambda *at: [*at[:-2], *swizzled(at[-2], at[-1], bits, panel_bytes)])

    return make


make_full_bank_swizzled_layout = _swizzle_maker(LINE_BYTES)
make_swizzled_layout = make_full_bank_swizzled_layout
make_volta_swizzled_layout = make_wgmma_swizzled_layout = make_tcgen05mma_swizzled_layout = (
    make_swizzled_layout
)
make_half_bank_swizzled_layout = _swizzle_maker(LINE_BYTES // 2)
make_quarter_bank_swizzled_layout = _swizzle_maker(LINE_BYTES // 4)


def loop_attribute(layout: Any, extents: Sequence[Extent]) -> ir.Attribute:
    """The attribute for a `loop_layout`."""
    if not isinstance(layout, Fragment):
        raise error(f"`loop_layout` must be a T.Fragment, but is {layout!r}")
    if not same_shape(extents, layout.shape) or not all(isinstance(extent, int) for extent in layout.shape):
        raise error(
            f"a layout for shape {format_shape(layout.shape)} does not fit a loop over "
            f"{format_shape(extents)}"
        )
    return layout.attribute(layout.shape, "the loop")[0]


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Gives buffers their layouts for the whole of this kernel."""
    for buffer, given in layout_map.items():
        if not isinstance(buffer, Buffer) or not callable(given):
            raise error(f"T.annotate_layout maps buffers to layouts, but got {buffer!r}: {given!r}")
        if (
            buffer.space == TMEM
            or buffer.is_dynamic
            or (buffer.space == LOCAL and isinstance(given, Fragment))
        ):
            continue  # These have one possible layout, and no program can observe it.
        layout = given if isinstance(given, Layout) else Layout(buffer.shape, given)
        if isinstance(layout, Fragment) != (buffer.space == FRAGMENT):
            kind = "T.Fragment" if buffer.space == FRAGMENT else "T.Layout"
            raise error(f"`{buffer.name}` is {buffer.space}, so its layout must be a {kind}")
        # A layout for the trailing dimensions applies to each index of the others.
        leading = len(buffer.shape) - len(layout.shape) if buffer.space != GLOBAL else 0
        if not same_shape(buffer.shape[max(leading, 0) :], layout.shape):
            raise error(f"a layout for shape {format_shape(layout.shape)} does not fit {buffer}")
        if buffer.space == GLOBAL:
            stated_layouts.check_tensor(layout, buffer.shape, f"`{buffer.name}`")
            _remap(buffer, layout, layout.get_output_shape())
        else:
            _state(buffer, layout, leading)


def _state(buffer: Buffer, layout: Layout, leading: int) -> None:
    op, name, lanes = buffer.handle().owner, f"`{buffer.name}`", buffer.dtype.lanes

    def place(*indices: Any) -> list[Any]:
        if lanes == 1:
            return [*indices[:leading], *layout(*indices[leading:])]
        *outer, last = indices
        element = [*outer, last // lanes][: len(buffer.shape)]
        return [*element[:leading], *layout(*element[leading:]), last % lanes]

    if isinstance(layout, Fragment):
        attribute, count = layout.attribute(buffer.shape, name)
    else:
        attribute, count = stated_layouts.shared_attribute(place, buffer.sizes, buffer.dtype.bits, name), None
    if op.name != "tile.alloc" or (buffer.space == FRAGMENT and lanes > 1):
        while op.name != "tile.alloc":
            op = op.operands[0].owner
        attribute, count = ir.StringAttr.get("it is for another shape or type than the one allocated"), None
    if any(user.name == "tile.registers" for user in users(op.result)) and op.attributes[STATED] != attribute:
        raise error(f"{name} cannot be given another layout once its registers have been named")
    if buffer.space != LOCAL:
        op.attributes[STATED], buffer.register_count = attribute, count


def _remap(buffer: Buffer, layout: Layout, stored_shape: Sequence[Extent]) -> None:
    tracer = current()
    kernel = tracer.require_kernel("T.annotate_layout on a tensor")
    if buffer.home is not tracer.program or buffer.value.owner.name == "tile.remap" or buffer.dtype.lanes > 1:
        raise error(
            f"`{buffer.name}` cannot be given a layout: that needs a parameter of scalars, which has none yet"
        )
    size = product(buffer.shape)
    for corner in itertools.product(*((0, extent - 1) for extent in buffer.shape)):
        if any(conversions.truth(index < 0) is True for index in layout.map_forward_index(corner)):
            raise error(
                f"the layout of `{buffer.name}` gives element {format_shape(corner)} a negative index"
            )
    is_equal = conversions.truth(product(stored_shape) == size)
    message = (
        f"a layout on a tensor only reorders it, but this one turns the {format_shape(buffer.shape)} of "
        f"`{buffer.name}` into {format_shape(stored_shape)}"
    )
    if is_equal is False:
        raise error(message)
    type = INT32 if isinstance(size, int) and size < 2**31 else INT64

    def build() -> Any:
        if is_equal is not True:
            tracer.effect("tile.assert", [tracer.value(is_equal)], [], {"message": message})
        op = tracer.create("tile.remap", [buffer.value], [buffer.value.type], regions=1)
        count = len(buffer.shape)
        block = op.regions[0].blocks.append(
            *[tracer.scalar_type(INT32)] * count, arg_locs=[op.location] * count
        )
        scope, variables = tracer.open(Kind.LAYOUT, block), _variables(buffer.shape)
        scope.values.update(zip(variables, block.arguments, strict=True))
        offset = conversions.cast(0, type)
        for index, extent in zip(layout.map_forward_index(variables), stored_shape, strict=True):
            offset = offset * extent + index
        tracer.close(scope, "tile.yield", [tracer.value(offset)])
        return op.result

    kernel.replace(buffer, tracer.on_host(build))
