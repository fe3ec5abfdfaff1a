"""Reads the host function of a lowered program."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import SourceLine, UnsupportedError
from tilec.ir.buffers import storage_bits
from tilec.ir.context import source_line
from tilec.ir.host import arithmetic
from tilec.ir.host.code import HostCode, LaunchSite
from tilec.ir.host.reading.function import argument_names, host_function, tensor_layout
from tilec.ir.host.routine import FLOAT_TYPES, INTEGER_TYPES, Block, Op, Routine
from tilec.ir.scalars import constant_value, is_narrow_float
from tilec.ir.walk import bottom_up, producer
from tilec.plan import NUMBER_TYPES

#: In the order of MLIR's enumerations.
_PREDICATES = {
    "cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "cmpf": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ),
}


def read_host_code(module: ir.Module) -> HostCode:
    function, reader = host_function(module), _Reader()
    body = reader.block(function.regions[0].blocks[0])
    return HostCode(
        name=function.attributes["sym_name"].value,
        argument_names=tuple(argument_names(function)),
        routine=Routine(tuple(reader.types), body),
        sites=tuple(reader.sites),
        assertions=tuple(reader.assertions),
    )


def slice_of(result: ir.Value, arguments: Iterable[ir.Value]) -> Routine:
    """The ops that compute `result` from the function's `arguments`, which keep their numbers."""
    reader, reads = _Reader(), set()
    reader.define(arguments)
    for value in bottom_up(result, lambda value: op.operands if (op := producer(value)) else ()):
        if isinstance(value, ir.BlockArgument):
            reads.add(reader.numbers[value])
        else:
            reader.scalar(value.owner)
    return Routine(tuple(reader.types), Block(tuple(sorted(reads)), tuple(reader.ops), reader.use([result])))


class _Reader:
    def __init__(self) -> None:
        self.types: list[str] = []
        self.numbers: dict[ir.Value, int] = {}
        #: Those of the block that is being read.
        self.ops: list[Op] = []
        self.sites: list[LaunchSite] = []
        self.assertions: list[tuple[str, SourceLine | None]] = []
        #: The `tile.cache_window` that waits for the next launch.
        self._window: ir.OpView | None = None

    def define(self, values: Iterable[ir.Value]) -> tuple[int, ...]:
        first = len(self.types)
        for value in values:
            self.numbers[value] = len(self.types)
            self.types.append(_held_type(value.type))
        return tuple(range(first, len(self.types)))

    def use(self, values: Iterable[ir.Value]) -> tuple[int, ...]:
        return tuple(self.numbers[value] for value in values)

    def block(self, block: ir.Block) -> Block:
        outer, self.ops = self.ops, []
        arguments = self.define(block.arguments)
        *ops, terminator = block
        for op in ops:
            _RULES.get(op.operation.name, _Reader.scalar)(self, op)
        inner, self.ops = self.ops, outer
        return Block(arguments, tuple(inner), self.use(terminator.operands))

    def scalar(self, op: ir.OpView) -> None:
        dialect, _, name = op.name.partition(".")
        if op.name == "ub.poison":
            return self._add("constant", op, 0)
        if op.name == "arith.constant" and (number := constant_value(op.result)) is not None:
            if is_narrow_float(op.result.type):
                number = arithmetic.reinterpret(number, dtype.from_mlir(str(op.result.type)), "int8")
            return self._add("constant", op, +number)
        if name in _PREDICATES:
            name += "_" + _PREDICATES[name][op.attributes["predicate"].value]
        moves_bits = name in ("bitcast", "select")
        if (
            dialect not in ("arith", "math")
            or name not in arithmetic.OPS - {"constant"}
            or (not moves_bits and any(is_narrow_float(each.type) for each in (*op.operands, *op.results)))
        ):
            raise UnsupportedError(
                f"{op.name} cannot run on the host; move this computation inside T.Kernel",
                source_line(op.location),
            )
        self._add(name, op)

    def _add(self, name: str, op: ir.OpView, *attributes: int | float) -> None:
        blocks = tuple(self.block(block) for region in op.regions for block in region.blocks)
        self.ops.append(Op(name, self.use(op.operands), self.define(op.results), attributes, blocks))

    def _derive(self, name: str, *operands: int, attributes: tuple[int, ...] = ()) -> int:
        """Adds an op that the program does not have. Its result is an `i64`."""
        self.ops.append(Op(name, operands, (len(self.types),), attributes))
        self.types.append("i64")
        return len(self.types) - 1

    def _constant(self, number: int) -> int:
        return self._derive("constant", attributes=(number,))

    def _assert(self, op: ir.OpView) -> None:
        self._add("assert", op, len(self.assertions))
        self.assertions.append((op.attributes["message"].value, source_line(op.location)))

    def _tensor_map(self, op: ir.OpView) -> None:
        tensor = op.operands[0].owner
        bits, dims = storage_bits(tensor.result.type.element_type), list(op.attributes["dims"])
        sizes, strides = ([self.numbers[values[dim]] for dim in dims] for values in tensor_layout(tensor))
        box, is_padded = list(op.attributes["box"]), "padded" in op.attributes
        if bits < 8:
            two = self._constant(2)
            if not is_padded:
                # Values that stay packed are only bytes to TMA.
                sizes[-1], box[-1] = self._derive("ceildivsi", sizes[-1], two), box[-1] // 2
            strides = [*(self._derive("divsi", stride, two) for stride in strides[:-1]), self._constant(1)]
        operands = (self.numbers[tensor.operands[0]], *sizes, *strides)
        element = 0 if is_padded else 3 if "tf32" in op.attributes else max(bits // 8, 1)
        if "typed" in op.attributes and "tf32" not in op.attributes:
            *_, element = NUMBER_TYPES.get(str(tensor.result.type.element_type), [element])
        attributes = (element, op.attributes["swizzle"].value, *box)
        self.ops.append(Op("tensor_map", operands, self.define(op.results), attributes))

    def _cache_window(self, op: ir.OpView) -> None:
        self._window = op

    def _launch(self, op: ir.OpView) -> None:
        window, self._window = self._window, None
        rank = op.attributes["operandSegmentSizes"][0]
        operands = list(op.operands)
        grid = (*self.use(operands[:rank]), *(self._constant(1) for _ in range(rank, 3)))
        rest = self.use([*operands[rank:], *(() if window is None else window.operands)])
        self.ops.append(Op("launch", (*grid, *rest), attributes=(len(self.sites),)))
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
        self.sites.append(site)


_RULES: dict[str, Callable[[_Reader, ir.OpView], None]] = {
    "scf.if": lambda reader, op: reader._add("if", op),
    "scf.for": lambda reader, op: reader._add("for", op),
    "tile.assert": _Reader._assert,
    "tile.scratch": lambda reader, op: reader._add("counters" if op.zeroed else "scratch", op),
    "tile.tensor": lambda reader, op: None,  # A tensor map reads its operands.
    "tile.cache_window": _Reader._cache_window,
    "tile.launch": _Reader._launch,
    "nv.tensor_map": _Reader._tensor_map,
}


def _argument_type(type: ir.Type) -> str:
    if is_narrow_float(type):
        return "i8"  # Such a float travels as its bits.
    return {"!tile.ptr": "pointer", "!llvm.ptr": "tensor_map"}.get(str(type), str(type))


def _held_type(type: ir.Type) -> str:
    name = _argument_type(type)
    return name if name in INTEGER_TYPES or name in FLOAT_TYPES or name == "tensor_map" else "i64"
