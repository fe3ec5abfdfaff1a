"""Records the guards of a trace, and tests them on each later call."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, TypeVar

from tilec.runtime.guards.guard import Guard
from tilec.runtime.guards.search import find_guards

Result = TypeVar("Result")

#: The guards of the values that tracing changes.
_own: weakref.WeakSet[Guard] = weakref.WeakSet()
_own_lock = threading.Lock()


class Guards:
    __slots__ = ("_guards", "hold")

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self._guards = {(guard.key, guard.is_own): guard for guard in guards}
        #: Whether all of them hold. It is generated, so that each costs a few bytecodes and no call.
        self.hold: Callable[[], bool] = self._generate()

    def __or__(self, other: Guards) -> Guards:
        """Both must hold now, so that two guards of one place agree."""
        if other._guards.keys() <= self._guards.keys():
            return self
        return Guards([*other._guards.values(), *self._guards.values()])

    def changed(self) -> str | None:
        """The name of a value that has changed."""
        return next((guard.source.name for guard in self._guards.values() if not guard.holds()), None)

    def _generate(self) -> Callable[[], bool]:
        """A global is quicker to read than an item, so the tests get the globals that they read most."""
        roots = [each.source.root for each in self._guards.values()]
        modules = [root for root in roots if type(root) is dict and "__builtins__" in root]
        module = max(modules, key=lambda one: sum(one is other for other in modules), default={})
        bound: list[Any] = []

        def bind(value: Any) -> str:
            bound.append(value)
            return f"_tilec_{len(bound) - 1}"

        tests = " and ".join(guard.test(bind, module) for guard in self._guards.values())
        otherwise = bind(self._recheck)
        return FunctionType(_compile(tests or "True", otherwise, len(bound)), module)(*bound)

    def _recheck(self) -> bool:
        """The quick tests also fail if a number is replaced by an equal one."""
        if self.changed() is not None:
            return False
        self.hold = self._generate()
        return True


@functools.lru_cache(maxsize=256)
def _compile(tests: str, otherwise: str, names: int) -> CodeType:
    """The code of a function that takes the bound objects, and returns the test."""
    text = f"""def make({", ".join(f"_tilec_{number}" for number in range(names))}):
        def hold():
            try:
                if {tests}: return True
            except Exception: pass
            return {otherwise}()
        return hold"""
    return compile(text, "<tilec guards>", "exec").co_consts[0]


@contextlib.contextmanager
def own_changes_ignored() -> Iterator[None]:
    """Surrounds any tracing. Without it, two traces that count in one variable would undo each other."""
    with _own_lock:
        guards = list(_own)
    held = [guard for guard in guards if guard.holds()]
    try:
        yield
    finally:
        for guard in held:
            guard.renew()


def watch(function: Any, arguments: Mapping[str, Any], trace: Callable[[], Result]) -> tuple[Result, Guards]:
    """Calls `trace`, which runs `function` with these compile-time arguments."""
    before = find_guards(function, arguments)
    with own_changes_ignored():
        result = trace()
    after = find_guards(function, arguments)
    for key, guard in after.items():
        if key not in before or not before[key].accepts(guard.value):
            guard.is_own = True
            with _own_lock:
                _own.add(guard)
    return result, Guards(after.values())
