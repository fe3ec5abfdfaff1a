"""A bounded table whose entries count only while their guards hold."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from tilec.runtime.guards.watching import Guards

#: The most entries that a table keeps.
CAPACITY = 256

Value = TypeVar("Value")


class Entry(NamedTuple, Generic[Value]):
    value: Value
    guards: Guards


class GuardedTable(Generic[Value]):
    """A key has an entry for each state of its guarded values. The one that was used longest ago goes."""

    def __init__(self) -> None:
        #: Each key's entries, the newest first.
        self._entries: dict[Hashable, tuple[Entry[Value], ...]] = {}
        #: The key of each entry, by the entry's identity, in the order of their last uses.
        self._uses: OrderedDict[int, Hashable] = OrderedDict()
        # Dropping a value may run any finalizer, and so come back here.
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._uses)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return GuardedTable, ()

    @property
    def is_half_full(self) -> bool:
        return 2 * len(self) >= CAPACITY

    def get(self, key: Hashable) -> Entry[Value] | None:
        for entry in self._entries.get(key, ()):
            if entry.guards.hold():
                with self._lock:
                    if id(entry) in self._uses:
                        self._uses.move_to_end(id(entry))
                return entry
        return None

    def newest(self, key: Hashable) -> Entry[Value] | None:
        """Whether or not its guards hold."""
        return next(iter(self._entries.get(key, ())), None)

    def put(self, key: Hashable, value: Value, guards: Guards) -> Entry[Value]:
        """If the key has this value already, only its guards change."""
        entry = Entry(value, guards)
        with self._lock:
            self._remove(key, lambda old: old.value is value)
            self._entries[key] = entry, *self._entries.get(key, ())
            self._uses[id(entry)] = key
            if len(self) > CAPACITY:
                oldest, its_key = next(iter(self._uses.items()))
                self._remove(its_key, lambda old: id(old) == oldest)
        return entry

    def discard(self, is_unwanted: Callable[[Value], bool]) -> None:
        with self._lock:
            for key in list(self._entries):
                self._remove(key, lambda entry: is_unwanted(entry.value))

    def _remove(self, key: Hashable, is_unwanted: Callable[[Entry[Value]], bool]) -> None:
        entries = self._entries.pop(key, ())
        if kept := tuple(entry for entry in entries if not is_unwanted(entry)):
            self._entries[key] = kept
        for number in {*map(id, entries)} - {*map(id, kept)}:
            del self._uses[number]
