"""A bounded table whose entries count only while their guards hold."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tilec.runtime.guards.watching import Guards

#: The most entries that a table keeps.
CAPACITY = 256

Value = TypeVar("Value")

_clock = itertools.count()


@dataclass(eq=False, slots=True)
class Entry(Generic[Value]):
    value: Value
    guards: Guards
    last_use: int

    def use(self) -> bool:
        """False if it is stale."""
        if is_valid := self.guards.hold():
            self.last_use = next(_clock)
        return is_valid


class GuardedTable(Generic[Value]):
    """A key has an entry for each state of its guarded values. The one that was used longest ago goes."""

    def __init__(self) -> None:
        #: Each key's entries, the newest first. Readers need no lock.
        self._entries: dict[Hashable, tuple[Entry[Value], ...]] = {}
        # Dropping a value may run any finalizer, and so come back here.
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return GuardedTable, ()

    def entries(self) -> list[Entry[Value]]:
        return [entry for entries in list(self._entries.values()) for entry in entries]

    @property
    def is_half_full(self) -> bool:
        return 2 * len(self.entries()) >= CAPACITY

    def get(self, key: Hashable) -> Entry[Value] | None:
        for entry in self._entries.get(key, ()):
            if entry.use():
                return entry
        return None

    def newest(self, key: Hashable) -> Entry[Value] | None:
        """Whether or not its guards hold."""
        return next(iter(self._entries.get(key, ())), None)

    def put(self, key: Hashable, value: Value, guards: Guards) -> Entry[Value]:
        """If the key has this value already, only its guards change."""
        entry = Entry(value, guards, next(_clock))
        with self._lock:
            self._entries[key] = entry, *(old for old in self._entries.get(key, ()) if old.value is not value)
            if len(entries := self.entries()) > CAPACITY:
                oldest = min(entries, key=lambda each: each.last_use)
                self.discard(lambda each: each is oldest)
        return entry

    def discard(self, is_unwanted: Callable[[Entry[Value]], bool]) -> None:
        # A key is not looked up, since an argument in it may since have changed its hash.
        with self._lock:
            kept = {
                key: tuple(itertools.filterfalse(is_unwanted, each)) for key, each in self._entries.items()
            }
            self._entries = {key: entries for key, entries in kept.items() if entries}
