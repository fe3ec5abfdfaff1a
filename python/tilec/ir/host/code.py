"""The code around a program's launches, and its translation to a Python function.

The function starts nothing itself. It returns the launches to make, so every assertion has been
checked before the first of them:

    def main(services, A, B, m):
        launches = []
        _1 = i32(m + 127)
        _2 = i32(_1 // 128)
        launches.append((0, (_2, 1, 1), (A, B, m), None))  # 'main_kernel'
        return launches
"""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from tilec.errors import ArgumentError, SourceLine
from tilec.ir.host import arithmetic
from tilec.ir.host.routine import Block, Op, Routine
from tilec.plan import NUMBER_TYPES

#: The number of a `LaunchSite`, the grid, the kernel's arguments, and the address and bytes to keep in L2.
Launch = tuple[int, tuple[int, int, int], tuple[Any, ...], tuple[int, int] | None]


class Services(Protocol):
    """What host code needs from whoever will run its kernels."""

    def scratch(self, size_bytes: int) -> int:
        """The address of memory that lasts until the call's kernels have run."""

    def counters(self, size_bytes: int) -> int:
        """The address of zeros for the next launch alone, which leaves them zero."""

    def tensor_map(self, *fields: Any) -> Any:
        """A kernel argument, from the fields of a `tilec.plan.TensorMap`."""


@dataclass(frozen=True)
class LaunchSite:
    """What a `tile.launch` fixes when the program is compiled."""

    kernel: str
    threads: int
    shared_bytes: int
    is_persistent: bool
    #: Whether the blocks wait for each other, and so must all run at once.
    is_cooperative: bool
    #: For each argument, `pointer`, `tensor_map`, or the MLIR type of a scalar.
    argument_types: tuple[str, ...]
    where: SourceLine | None
    #: Whether it may start before the previous kernel on its stream has ended.
    is_dependent: bool = False
    cluster: tuple[int, ...] | None = None
    #: The share of its window that is to persist in the L2 cache, if it has a window.
    hit_ratio: float | None = None


@dataclass(frozen=True)
class HostCode:
    name: str
    argument_names: tuple[str, ...]
    routine: Routine
    sites: tuple[LaunchSite, ...]
    #: The message and the line of each `assert`.
    assertions: tuple[tuple[str, SourceLine | None], ...]

    @functools.cached_property
    def source(self) -> str:
        """What `plan` does, with the author's names."""
        return _Translator(self, is_for_reading=True).function()

    @functools.cached_property
    def plan(self) -> Callable[..., list[Launch]]:
        """Takes the `Services`, then a number for each argument of the program."""

        def fail(number: int) -> NoReturn:
            message, where = self.assertions[number]
            raise ArgumentError(f"assertion failed: {message}", where)

        namespace: dict[str, Any] = {**arithmetic.NAMESPACE, "fail": fail, "range": _range}
        exec(compile(_Translator(self, is_for_reading=False).function(), "<host code>", "exec"), namespace)
        return namespace["plan"]


def _range(start: int, stop: int, step: int) -> range:
    if step == 0:
        raise ArgumentError("with these arguments, a loop in host code has a step of zero")
    return range(start, stop, step)


class _Translator:
    """Host code may come from a file, so none of its strings reach the text that is run."""

    def __init__(self, code: HostCode, is_for_reading: bool) -> None:
        self._code, self._is_for_reading = code, is_for_reading
        self._lines: list[str] = []
        #: The Python text of each value.
        self._texts: dict[int, str] = {}
        self._taken = {*arithmetic.NAMESPACE, *keyword.kwlist, "services", "launches", "fail"}
        self._depth = 0

    def function(self) -> str:
        code, body = self._code, self._code.routine.body
        name = self._identifier(code.name if self._is_for_reading else "plan")
        for value, wanted in zip(body.arguments, code.argument_names, strict=True):
            self._texts[value] = self._identifier(wanted if self._is_for_reading else f"_{value:d}")
        self._lines += [f"def {name}({', '.join(['services', *self._texts.values()])}):", "    launches = []"]
        self._block(body, [])
        return "\n".join([*self._lines, "    return launches", ""])

    def _identifier(self, wanted: str) -> str:
        name = wanted if wanted.isidentifier() and wanted.isascii() else "unnamed"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _block(self, block: Block, results: Sequence[str]) -> None:
        """Adds an indented block, which ends by assigning what it yields to `results`."""
        self._depth += 1
        first_line = len(self._lines)
        for op in block.ops:
            _RULES.get(op.name, _Translator._scalar)(self, op, [self._texts[value] for value in op.operands])
        self._assign(results, [self._texts[value] for value in block.yields])
        if len(self._lines) == first_line:
            self._emit("pass")
        self._depth -= 1

    def _emit(self, line: str, note: str | None = None) -> None:
        comment = f"  # {note!r}" if note is not None and self._is_for_reading else ""
        self._lines.append("    " * self._depth + line + comment)

    def _define(self, value: int) -> str:
        name = self._texts[value] = self._identifier(f"_{value:d}")
        return name

    def _assign(self, names: Sequence[str], texts: Sequence[str]) -> None:
        if names:
            self._emit(f"{', '.join(names)} = {', '.join(texts)}")

    def _scalar(self, op: Op, operands: list[str]) -> None:
        text = arithmetic.expression(op, self._code.routine.types, operands)
        if operands:
            self._emit(f"{self._define(op.results[0])} = {text}")
        else:
            self._texts[op.results[0]] = text

    def _if(self, op: Op, operands: list[str]) -> None:
        results = [self._define(result) for result in op.results]
        for header, block in zip([f"if {operands[0]}:", "else:"], op.blocks, strict=False):
            self._emit(header)
            self._block(block, results)

    def _for(self, op: Op, operands: list[str]) -> None:
        (body,) = op.blocks
        index, *carried = map(self._define, body.arguments)
        self._assign(carried, operands[3:])
        self._emit(f"for {index} in range({', '.join(operands[:3])}):")
        self._block(body, carried)
        self._texts.update(zip(op.results, carried, strict=True))

    def _assert(self, op: Op, operands: list[str]) -> None:
        number = int(op.attributes[0])
        self._emit(f"if not {operands[0]}:")
        self._emit(f"    fail({number})", self._code.assertions[number][0])

    def _allocation(self, op: Op, operands: list[str]) -> None:
        service = "scratch" if op.name == "scratch" else "counters"
        self._emit(f"{self._define(op.results[0])} = services.{service}({operands[0]})")

    def _tensor_map(self, op: Op, operands: list[str]) -> None:
        element_bytes, swizzle_bytes, *box = (str(int(number)) for number in op.attributes)
        address, sizes, strides = operands[0], operands[1 : 1 + len(box)], operands[1 + len(box) :]
        conversions = {"0": ["1", "16", "'padded'"], "3": ["4", "16", "''", "True"]}
        conversions |= {
            str(code): [str(size), "16", "''", "False", repr(name)]
            for name, size, code in NUMBER_TYPES.values()
        }
        element_bytes, *conversion = conversions.get(element_bytes, [element_bytes])
        strides = [f"{stride} * {element_bytes}" for stride in strides]
        fields = [address, element_bytes, *map(_tuple, (sizes, strides, box)), swizzle_bytes, *conversion]
        self._emit(f"{self._define(op.results[0])} = services.tensor_map({', '.join(fields)})")

    def _launch(self, op: Op, operands: list[str]) -> None:
        number = int(op.attributes[0])
        site = self._code.sites[number]
        end = 3 + len(site.argument_types)
        window = "None" if site.hit_ratio is None else _tuple(operands[end:])
        fields = [str(number), _tuple(operands[:3]), _tuple(operands[3:end]), window]
        self._emit(f"launches.append({_tuple(fields)})", site.kernel)


_RULES: dict[str, Callable[[_Translator, Op, list[str]], None]] = {
    "if": _Translator._if,
    "for": _Translator._for,
    "assert": _Translator._assert,
    "scratch": _Translator._allocation,
    "counters": _Translator._allocation,
    "tensor_map": _Translator._tensor_map,
    "launch": _Translator._launch,
}


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
