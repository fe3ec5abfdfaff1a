"""A thread's loads and stores of 4 to 32 bytes as 32-bit words, and its prefetches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import bitcasts, conversions, messages
from tilec.frontend.expressions.values import UINT32
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region, is_place, new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, enum_attribute
from tilec.language.core.views import view
from tilec.language.simt.pointers import pointer, run_at

__all__ = [
    "__ldg", "ldg32", "ldg64", "ldg128", "ldg256", "lds32", "lds64", "lds128", "prefetch_l1", "prefetch_l2",
    "prefetchu_l1", "stg32", "stg64", "stg128", "stg256", "sts32", "sts64", "sts128",
]  # fmt: skip


def _start(operand: Any, space: str, bits: int, what: str) -> tuple[Pointer, int]:
    """The first element of an access, and how many it has."""
    current().require_kernel(what)
    start = pointer(operand, f"the operand of {what}")
    buffer, element = start.buffer, start.buffer.dtype.element
    if buffer.space != space:
        raise error(f"{what} is for {space} memory, but `{buffer.name}` is {buffer.space}")
    width = 8 if element.bits == 1 else element.bits
    if width > bits or (width < bits and not start.indices):
        raise error(f"{what} moves {bits} bits, which are not whole elements of {buffer}")
    return start, bits // width


def _move_run(start: Pointer, count: int, move: Callable[[Any, tuple[Any, ...]], None]) -> None:
    """Calls `move` in a vectorised loop, with each element's number and its indices in the buffer.

    The author promises an aligned run. Rounding its index down says so to the compiler, which then needs no
    proof. A run that is not aligned within its row, and so may go on into the next, has code of its own.
    """
    *outer, last = start.indices or (0,)
    is_in_row = (last % count == 0) & ((start.buffer.sizes or (1,))[-1] % count == 0 if outer else True)
    branch = control.Branch(is_in_row)
    if branch.enter_then():
        with control.serial(0, count, hint="tile.vectorize") as number:
            move(number, (*outer, last // count * count + number)[: len(start.indices)])
    if branch.enter_else():
        with control.serial(0, count, hint="tile.vectorize") as number:
            move(number, _later(start, number))
    branch.close()


def _later(start: Pointer, offset: Any) -> tuple[Any, ...]:
    indices = list(start.indices)
    for dim in range(len(indices) - 1, 0, -1):
        offset, indices[dim] = divmod(indices[dim] + offset, start.buffer.sizes[dim])
    return (indices[0] + offset, *indices[1:])


def _staging(start: Pointer, count: int, bits: int, what: str) -> tuple[Buffer, Buffer]:
    """Registers as the buffer's elements, and the same as one vector of words."""
    element = start.buffer.dtype.element
    elements = new_buffer(count, "uint8" if element.bits == 1 else element, LOCAL, what)
    return elements, view(elements, 1, UINT32.with_lanes(bits // 32))


def _load(space: str, bits: int, what: str, src: Any, pred: Any) -> Any:
    start, count = _start(src, space, bits, what)
    elements, words = _staging(start, count, bits, what)
    if pred is not None:
        words[0] = 0
    with control.when(True if pred is None else pred):
        _move_run(start, count, lambda number, place: elements.write([number], start.buffer.read(place)))
    return words[0]


def _store(space: str, bits: int, what: str, dst: Any, value: Any, pred: Any) -> None:
    start, count = _start(dst, space, bits, what)
    elements, words = _staging(start, count, bits, what)
    value = value.vector() if isinstance(value, Region) else value
    # As in C, a scalar converts to the one word.
    is_word = bits == 32 and getattr(getattr(value, "dtype", UINT32), "lanes", 1) == 1
    words[0] = conversions.cast(value, UINT32) if is_word else bitcasts.reinterpret(value, words.dtype)
    with control.when(True if pred is None else pred):
        _move_run(start, count, lambda number, place: start.buffer.write(place, elements.read([number])))


def _global_load(bits: int) -> Callable[..., Any]:
    def apply(src: Any, pred: Any = None) -> Any:
        """The bits of a tensor from the element `src` on, as uint32 words; or zeros, if `pred` is false."""
        return _load(GLOBAL, bits, f"T.ldg{bits}", src, pred)

    return apply


def _global_store(bits: int) -> Callable[..., None]:
    def apply(dst: Any, value: Any, pred: Any = None) -> None:
        """Stores the bits of `value` to a tensor from the element `dst` on, unless `pred` is false."""
        _store(GLOBAL, bits, f"T.stg{bits}", dst, value, pred)

    return apply


def _shared_load(bits: int) -> Callable[..., Any]:
    def apply(src: Any) -> Any:
        """The bits of a shared buffer from the element `src` on, as uint32 words."""
        return _load(SHARED, bits, f"T.lds{bits}", src, None)

    return apply


def _shared_store(bits: int) -> Callable[..., None]:
    def apply(dst: Any, value: Any) -> None:
        """Stores the bits of `value` to a shared buffer from the element `dst` on."""
        _store(SHARED, bits, f"T.sts{bits}", dst, value, None)

    return apply


ldg32, ldg64, ldg128, ldg256 = map(_global_load, (32, 64, 128, 256))
stg32, stg64, stg128, stg256 = map(_global_store, (32, 64, 128, 256))
lds32, lds64, lds128 = map(_shared_load, (32, 64, 128))
sts32, sts64, sts128 = map(_shared_store, (32, 64, 128))


def __ldg(load_or_buf: Any, index: Any = None) -> Any:
    """The element. The compiler reads through the read-only cache whatever the kernel does not write."""
    if isinstance(load_or_buf, Buffer) and index is not None:
        return load_or_buf[index]
    if isinstance(load_or_buf, Buffer) or not is_place(load_or_buf):
        raise error(
            f"T.__ldg takes an element, or a buffer and an index, but got {messages.describe(load_or_buf)}"
        )
    return load_or_buf.vector() if isinstance(load_or_buf, Region) else load_or_buf


def _prefetch(what: str, address: Any, **attributes: Any) -> None:
    current().require_kernel(what)
    start = pointer(address, f"the operand of {what}")
    # A local buffer is in registers, or soon will be.
    if start.buffer.space != LOCAL and start.indices:
        element = run_at(start, 1, start.buffer.dtype.element, GLOBAL, f"the operand of {what}")
        current().effect("tile.prefetch", [element], [], attributes)


def prefetch_l1(addr: Any) -> None:
    """Asks for the line that holds a tensor's element to be brought to the L1 cache."""
    _prefetch("T.prefetch_l1", addr, level=1)


def prefetchu_l1(addr: Any) -> None:
    """Likewise to the uniform cache."""
    _prefetch("T.prefetchu_l1", addr, level=1, uniform=True)


def prefetch_l2(addr: Any, eviction_policy: str | None = None) -> None:
    """Likewise to the L2 cache, where `"evict_last"` asks for it to stay."""
    if eviction_policy not in (None, "evict_normal", "evict_last"):
        raise error(f'a prefetch\'s policy is "evict_normal" or "evict_last", but got {eviction_policy!r}')
    hint = enum_attribute("eviction", "last") if eviction_policy == "evict_last" else None
    _prefetch("T.prefetch_l2", addr, level=2, eviction=hint)
