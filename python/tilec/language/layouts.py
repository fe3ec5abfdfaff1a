"""Layouts, as a program states them.

On a global tensor a layout is part of the program's meaning. The compiler chooses the layouts of shared
buffers and fragments itself, so there a stated one is only checked.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilec.frontend import arithmetic, ranges
from tilec.frontend.buffers import Buffer, Extent, as_region, as_shape, format_shape, product, same_shape
from tilec.frontend.source import error
from tilec.frontend.tracer import Kind, current
from tilec.frontend.values import INT32, INT64, Constant, Operation, Result, Scalar, leaves
from tilec.ir.buffers import FRAGMENT, GLOBAL

__all__ = ["Fragment", "Layout", "annotate_layout"]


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
        last = {id(variable): size - 1 for variable, size in zip(variables, self.shape, strict=True)}
        indices = [
            arithmetic.integer(index, "an index of a layout") for index in self.map_forward_index(variables)
        ]
        return [arithmetic.plain(_greatest(index, last) + 1) for index in indices]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_shape(self.shape)} -> {format_shape(self.get_output_shape())})"


def _variables(shape: Sequence[Extent]) -> list[Result]:
    return [Result(INT32, (0, max(ranges.bounds(size)[1] - 1, 0))) for size in shape]


def _greatest(index: Scalar, last: Mapping[int, Extent]) -> Extent:
    """The greatest value of `index`, given that of each variable, which may be known only at run time."""
    if id(index) in last:
        return last[id(index)]
    if not any(id(leaf) in last for leaf in leaves(index)):
        return index
    if isinstance(index, Operation) and index.name in ("add", "mul", "floordiv", "floormod"):
        a, b = index.operands
        is_fixed = not any(id(leaf) in last for leaf in leaves(b))
        if index.name in ("add", "mul") or (index.name == "floordiv" and is_fixed):
            if index.name == "add" or not any(isinstance(x, Constant) and x.value < 0 for x in (a, b)):
                return arithmetic.binary(index.name, _greatest(a, last), _greatest(b, last))
        elif is_fixed and not isinstance(b, Constant):
            return b - 1
    return ranges.bounds(index)[1]


class Fragment(Layout):
    """Maps a tile's indices to a thread and a slot in its registers.

    With replicas, the copy's number follows.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: int = 1,
        forward_index_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.replicate_size = replicate
        replica = [0] * (replicate > 1)
        self._thread: Callable[..., Any]
        if forward_fn is not None:
            self._thread = lambda *indices: forward_fn(*indices)[0]
            super().__init__(shape, lambda *indices: forward_fn(*indices, *replica)[1])
        elif forward_thread_fn is not None:
            self._thread = forward_thread_fn
            super().__init__(shape, forward_index_fn or (lambda *indices: indices))
        else:
            raise error("T.Fragment needs `forward_fn` or `forward_thread_fn`")

    def map_forward_thread(self, indices: Sequence[Any]) -> Any:
        return self._thread(*indices, *[0] * (self.replicate_size > 1 and len(indices) == len(self.shape)))

    def get_thread_size(self) -> Extent:
        replicas = [self.replicate_size] * (self.replicate_size > 1)
        return Layout([*self.shape, *replicas], self._thread).get_output_shape()[0]


def make_linear_layout(buffer: Any, *options: Any, **keywords: Any) -> Layout:
    """Row-major order."""
    shape = (
        buffer
        if isinstance(buffer, (list, tuple))
        else as_region(buffer, "the operand of a layout").buffer.shape
    )
    return Layout(shape, lambda *indices: indices)


# These ask for a layout without bank conflicts, which every shared buffer gets anyway.
make_swizzled_layout = make_wgmma_swizzled_layout = make_mma_swizzle_layout = make_linear_layout
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_linear_layout
make_quarter_bank_swizzled_layout = make_linear_layout


def annotate_layout(layout_map: Mapping[Buffer, Any]) -> None:
    """Gives buffers their layouts for the whole of this kernel."""
    for buffer, given in layout_map.items():
        if not isinstance(buffer, Buffer) or not callable(given):
            raise error(f"T.annotate_layout maps buffers to layouts, but got {buffer!r}: {given!r}")
        layout = given if isinstance(given, Layout) else Layout(buffer.shape, given)
        if isinstance(layout, Fragment) != (buffer.space == FRAGMENT):
            kind = "T.Fragment" if buffer.space == FRAGMENT else "T.Layout"
            raise error(f"`{buffer.name}` is {buffer.space}, so its layout must be a {kind}")
        # A layout for the trailing dimensions applies to each index of the others.
        leading = len(buffer.shape) - len(layout.shape) if buffer.space != GLOBAL else 0
        if not same_shape(buffer.shape[max(leading, 0) :], layout.shape):
            raise error(f"a layout for shape {format_shape(layout.shape)} does not fit {buffer}")
        stored_shape = layout.get_output_shape()
        if buffer.space == GLOBAL:
            _remap(buffer, layout, stored_shape)


def _remap(buffer: Buffer, layout: Layout, stored_shape: Sequence[Extent]) -> None:
    tracer = current()
    kernel = tracer.require_kernel("T.annotate_layout on a tensor")
    if buffer.home is not tracer.program or buffer.value.owner.name == "tile.remap" or buffer.dtype.lanes > 1:
        raise error(
            f"`{buffer.name}` cannot be given a layout: that needs a parameter of scalars, which has none yet"
        )
    size = product(buffer.shape)
    for corner in itertools.product(*((0, extent - 1) for extent in buffer.shape)):
        if any(arithmetic.truth(index < 0) is True for index in layout.map_forward_index(corner)):
            raise error(
                f"the layout of `{buffer.name}` gives element {format_shape(corner)} a negative index"
            )
    is_equal = arithmetic.truth(product(stored_shape) == size)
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
        offset = arithmetic.cast(0, type)
        for index, extent in zip(layout.map_forward_index(variables), stored_shape, strict=True):
            offset = offset * extent + index
        tracer.close(scope, "tile.yield", [tracer.value(offset)])
        return op.result

    kernel.replace(buffer, tracer.on_host(build))
