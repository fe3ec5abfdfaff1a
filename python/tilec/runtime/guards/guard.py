"""A place that holds a value, and the test that it still does."""

from __future__ import annotations

import ctypes
import keyword
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilec.runtime.arguments import arrays
from tilec.runtime.guards.reads import Step
from tilec.runtime.torch_state import is_fake

#: The value of a variable, an attribute or an item that does not exist.
MISSING: Any = object()

_ATOMS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
#: A GPU tensor of at most this many elements is read back to be compared. For others, its version is.
_MOST_READ_BACK = 1024


class Source(NamedTuple):
    root: Any
    steps: tuple[Step, ...]
    #: As the user would write it.
    name: str
    #: Whether it can never hold another object.
    is_fixed: bool = False

    @classmethod
    def of(cls, value: Any, name: str) -> Source:
        return cls(value, (), name, is_fixed=True)

    def then(self, step: Step, is_fixed: bool = False) -> Source:
        return Source(self.root, (*self.steps, step), f"{self.name}{step}", self.is_fixed and is_fixed)

    def read(self) -> Any:
        value = self.root
        try:
            for key, is_item in self.steps:
                # A `defaultdict` would gain the item.
                if is_item and isinstance(value, dict) and key not in value:
                    return MISSING
                value = value[key] if is_item else getattr(value, key)
        except Exception:
            return MISSING
        return value


class Guard:
    """Holds while its source has the same object, or an equal number, string or tuple of those.

    With a `view`, it is that function of the object that has to stay equal.
    """

    def __init__(self, source: Source, view: Callable[[Any], Any] | None = None) -> None:
        self.source, self._view = source, view
        self.key: Hashable = id(source.root), source.steps, view
        #: Whether tracing itself changes the value, as it does a counter or a log.
        self.is_own = False
        self.value = self._read()

    def _read(self) -> Any:
        value = self.source.read()
        try:
            return self._view(value) if self._view and value is not MISSING else value
        except (TypeError, AttributeError):
            return MISSING  # Another kind of object has taken its place.

    def accepts(self, value: Any) -> bool:
        if value is self.value or MISSING is value or MISSING is self.value:
            return value is self.value
        return bool(self.value == value) if self._view else is_same(value, self.value)

    def holds(self) -> bool:
        if is_held := self.accepts(value := self._read()):
            self.value = value
        return is_held

    def renew(self) -> None:
        self.value = self._read()

    def test(self, bind: Callable[[Any], str], module: dict[str, Any]) -> str:
        """An expression that implies `holds`, and may raise.

        Its globals are those of `module`, and `bind` gives it a name for any other object.
        """
        root, steps = self.source.root, self.source.steps
        if self.value is MISSING or not all(x.is_item or _is_name(x.key) for x in steps):
            return f"{bind(self.holds)}()"
        is_global = root is module and steps and steps[0].is_item and _is_name(steps[0].key)
        place, steps = (steps[0].key, steps[1:]) if is_global else (bind(root), steps)
        for key, is_item in steps:
            place += f"[{repr(key) if type(key) in (int, str) else bind(key)}]" if is_item else f".{key}"
        if self._view:
            return f"{bind(self.value)} == {bind(self._view)}({place})"
        # A shape, for one, is made anew each time.
        return f"{place} {'is' if self.source.read() is self.value else '=='} {bind(self.value)}"


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)


def is_atom(value: Any) -> bool:
    return isinstance(value, _ATOMS) or type(value).__module__ + type(value).__name__ == "torchdevice"


def is_same(a: Any, b: Any) -> bool:
    """Whether they trace alike, which 1 and 1.0, or 0.0 and -0.0, do not."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return is_atom(a) and (repr(a) == repr(b) if isinstance(a, (float, np.floating)) else bool(a == b))


# Views


def is_none(value: Any) -> bool:
    return value is None


class Members:
    """The objects in a collection, in order."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, collection: Iterable[Any]) -> None:
        self._members = [*collection, *(collection.values() if isinstance(collection, Mapping) else ())]

    def __eq__(self, other: Any) -> bool:
        ours, theirs = self._members, other._members
        if len(ours) != len(theirs):
            return False
        return all(map(operator.is_, ours, theirs)) or all(map(is_same, ours, theirs))


def layout(array: Any) -> Any:
    return array.dtype, array.shape, array.strides if isinstance(array, np.ndarray) else array.stride()


class Contents:
    """The elements of an array. A version alone would miss a write through `.data` or a NumPy view."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Any) -> None:
        self._layout = layout(array)
        self._version: Hashable = None
        self._data: bytes | None = None
        if isinstance(array, np.ndarray):
            self._data = array.tobytes()
        elif not (array.is_meta or is_fake(array)):
            self._read_tensor(array)

    def _read_tensor(self, tensor: Any) -> None:
        if not tensor.is_cpu:
            self._version = tensor.data_ptr(), None if tensor.is_inference() else tensor._version
            is_large = tensor.numel() > _MOST_READ_BACK and not tensor.is_inference()
            if is_large or sys.modules["torch"].cuda.is_current_stream_capturing():
                return
            tensor = tensor.cpu()
        size_bytes = arrays.span(tensor.shape, tensor.stride()) * tensor.element_size()
        self._data = bytes((ctypes.c_char * size_bytes).from_address(tensor.data_ptr()))

    def __eq__(self, other: Any) -> bool:
        if self._data is None or other._data is None:
            return (self._layout, self._version) == (other._layout, other._version)
        return (self._layout, self._data) == (other._layout, other._data)
