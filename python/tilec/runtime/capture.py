"""Notices when PyTorch traces a call to a kernel, without importing PyTorch."""

from __future__ import annotations

import sys
import weakref
from typing import Any, Self

#: Dynamo can hand an object's `id` to code that it does not trace, but not the object.
_BY_ID: weakref.WeakValueDictionary[int, Capturable] = weakref.WeakValueDictionary()


class Capturable:
    """A callable that `torch.compile` may meet. Copies are registered too, as they skip only `__init__`."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        _BY_ID[id(made)] = made
        return made

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """What `__call__` does while `is_capturing`. It asks that itself, to save a launch one more call."""
        from tilec.runtime import dynamo

        return dynamo.call(self, arguments, keywords)


def with_id(number: int) -> Any:
    return _BY_ID[number]


def is_capturing() -> bool:
    """Whether Dynamo is reading this call."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def is_fake(value: Any) -> bool:
    """Whether `value` stands for a tensor during tracing, and has no memory."""
    fakes = sys.modules.get("torch._subclasses.fake_tensor")
    return fakes is not None and type(value) is not sys.modules["torch"].Tensor and fakes.is_fake(value)
