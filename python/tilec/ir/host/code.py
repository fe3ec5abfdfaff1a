"""Translates a lowered program's host function to a Python function.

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

import keyword
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from tilec._mlir import ir
from tilec.errors import ArgumentError, SourceLine
from tilec.ir.buffers import storage_bits
from tilec.ir.context import source_line
from tilec.ir.host import arithmetic
from tilec.ir.host.signature import argument_names, host_function, tensor_layout

#: The number of a `LaunchSite`, the grid, the kernel's arguments, and the address and bytes to keep in L2.
Launch = tuple[int, tuple[int, int, int], tuple[Any, ...], tuple[int, int] | None]


class Services(Protocol):
    """What host code needs from whoever will run its kernels."""

    def scratch(self, size_bytes: int) -> int:
        """The address of memory that lasts until the call's kernels have run."""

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
    source: str
    sites: tuple[LaunchSite, ...]
    #: Takes the `Services`, then a number for each argument of the program.
    plan: Callable[..., list[Launch]]


def translate_host_code(module: ir.Module) -> HostCode:
    function = host_function(module)
    body = function.regions[0].blocks[0]
    translator = _Translator()
    name = translator.identifier(function.attributes["sym_name"].value)
    arguments = [translator.identifier(wanted) for wanted in argument_names(function)]
    translator.texts.update(zip(body.arguments, arguments, strict=True))
    translator.lines += [f"def {name}({', '.join(['services', *arguments])}):", "    launches = []"]
    translator.block(body, [])
    source = "\n".join([*translator.lines, "    return launches", ""])

    def fail(number: int) -> NoReturn:
        raise ArgumentError(*translator.assertions[number])

    namespace = {**arithmetic.NAMESPACE, "fail": fail}
    exec(compile(source, f"<host code of {name}>", "exec"), namespace)
    return HostCode(source, tuple(translator.sites), namespace[name])


class _Translator:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.sites: list[LaunchSite] = []
        self.assertions: list[tuple[str, SourceLine | None]] = []
        #: The Python text of each value.
        self.texts: dict[ir.Value, str] = {}
        self._taken = {*arithmetic.NAMESPACE, *keyword.kwlist, "services", "launches", "fail"}
        self._depth = 0
        #: The `tile.cache_window` that waits for the next launch.
        self._window: ir.OpView | None = None

    def identifier(self, wanted: str) -> str:
        name = wanted if wanted.isidentifier() and wanted.isascii() else "unnamed"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def block(self, block: ir.Block, results: Sequence[str]) -> None:
        """Adds an indented block, which ends by assigning what it yields to `results`."""
        self._depth += 1
        first_line = len(self.lines)
        *ops, terminator = block
        for op in ops:
            _RULES.get(op.operation.name, _Translator._scalar)(self, op)
        self._assign(results, terminator.operands)
        if len(self.lines) == first_line:
            self._emit("pass")
        self._depth -= 1

    def _emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _define(self, value: ir.Value) -> str:
        name = self.texts[value] = self.identifier(f"_{len(self.texts)}")
        return name

    def _assign(self, names: Sequence[str], values: Iterable[ir.Value]) -> None:
        if names:
            self._emit(f"{', '.join(names)} = {', '.join(self.texts[value] for value in values)}")

    def _scalar(self, op: ir.OpView) -> None:
        text = arithmetic.expression(op, [self.texts[operand] for operand in op.operands])
        if len(op.operands) == 0:
            self.texts[op.result] = text
        else:
            self._emit(f"{self._define(op.result)} = {text}")

    def _if(self, op: ir.OpView) -> None:
        results = [self._define(result) for result in op.results]
        self._emit(f"if {self.texts[op.operands[0]]}:")
        self.block(op.regions[0].blocks[0], results)
        for block in op.regions[1].blocks:
            self._emit("else:")
            self.block(block, results)

    def _for(self, op: ir.OpView) -> None:
        body = op.regions[0].blocks[0]
        operands = list(op.operands)
        index, *carried = (self._define(argument) for argument in body.arguments)
        self._assign(carried, operands[3:])
        self._emit(f"for {index} in range({', '.join(self.texts[bound] for bound in operands[:3])}):")
        self.block(body, carried)
        self.texts.update(zip(op.results, carried, strict=True))

    def _assert(self, op: ir.OpView) -> None:
        message = op.attributes["message"].value
        self._emit(f"if not {self.texts[op.operands[0]]}:")
        self._emit(f"    fail({len(self.assertions)})  # {message!r}")
        self.assertions.append((f"assertion failed: {message}", source_line(op.location)))

    def _scratch(self, op: ir.OpView) -> None:
        self._emit(f"{self._define(op.result)} = services.scratch({self.texts[op.operands[0]]})")

    def _tensor(self, op: ir.OpView) -> None:
        """Needs no code: a tensor map reads the operands."""

    def _tensor_map(self, op: ir.OpView) -> None:
        tensor = op.operands[0].owner
        bits, dims = storage_bits(tensor.result.type.element_type), list(op.attributes["dims"])
        sizes, strides = ([self.texts[values[dim]] for dim in dims] for values in tensor_layout(tensor))
        box = list(op.attributes["box"])
        if bits < 8:
            # The copy engine has no 4-bit type, so the map describes the bytes.
            sizes[-1], box[-1] = f"({sizes[-1]} + 1) // 2", box[-1] // 2
            strides = [*(f"{stride} // 2" for stride in strides[:-1]), "1"]
        element_bytes = max(bits // 8, 1)
        fields = [
            self.texts[tensor.operands[0]],
            str(element_bytes),
            _tuple(sizes),
            _tuple(f"{stride} * {element_bytes}" for stride in strides),
            _tuple(map(str, box)),
            str(op.attributes["swizzle"].value),
        ]
        self._emit(f"{self._define(op.result)} = services.tensor_map({', '.join(fields)})")

    def _cache_window(self, op: ir.OpView) -> None:
        self._window = op

    def _launch(self, op: ir.OpView) -> None:
        window, self._window = self._window, None
        rank = op.attributes["operandSegmentSizes"][0]
        operands = list(op.operands)
        grid = _tuple([*(self.texts[extent] for extent in operands[:rank]), "1", "1", "1"][:3])
        arguments = _tuple(self.texts[argument] for argument in operands[rank:])
        site = LaunchSite(
            kernel=op.attributes["kernel"].value,
            threads=op.attributes["threads"].value,
            shared_bytes=op.attributes["shared_bytes"].value,
            is_persistent="persistent" in op.attributes,
            is_cooperative="cooperative" in op.attributes,
            argument_types=tuple(_argument_type(value.type) for value in operands[rank:]),
            where=source_line(op.location),
            is_dependent="dependent" in op.attributes,
            cluster=tuple(op.attributes["cluster"]) if "cluster" in op.attributes else None,
            hit_ratio=None if window is None else window.attributes["hit_ratio"].value,
        )
        span = None if window is None else _tuple(self.texts[operand] for operand in window.operands)
        self._emit(f"launches.append(({len(self.sites)}, {grid}, {arguments}, {span}))  # {site.kernel!r}")
        self.sites.append(site)


_RULES: dict[str, Callable[[_Translator, ir.OpView], None]] = {
    "scf.if": _Translator._if,
    "scf.for": _Translator._for,
    "tile.assert": _Translator._assert,
    "tile.scratch": _Translator._scratch,
    "tile.tensor": _Translator._tensor,
    "tile.cache_window": _Translator._cache_window,
    "tile.launch": _Translator._launch,
    "nv.tensor_map": _Translator._tensor_map,
}


def _argument_type(type: ir.Type) -> str:
    if isinstance(type, ir.FloatType) and type.width <= 8:
        return "i8"  # Such a float travels as its bits.
    return {"!tile.ptr": "pointer", "!llvm.ptr": "tensor_map"}.get(str(type), str(type))


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
