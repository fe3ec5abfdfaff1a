"""The base class of whatever `torch.compile` may find a call to. It does not import PyTorch."""

from __future__ import annotations

import weakref
from typing import Any, Self

#: Dynamo can hand an object's `id` to code that it does not trace, but not the object.
_BY_ID: weakref.WeakValueDictionary[int, Capturable] = weakref.WeakValueDictionary()


class Capturable:
    """Each instance can be found by its `id`. `__new__` registers it, because a copy skips `__init__`."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        _BY_ID[id(made)] = made
        return made

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """What Dynamo traces in place of `__call__`: one of the `call_*` functions of `dynamo`.

        Each `__call__` tests `is_capturing()` itself, since a shared wrapper would slow every launch.
        """
        raise NotImplementedError


def with_id(number: int) -> Any:
    return _BY_ID[number]
