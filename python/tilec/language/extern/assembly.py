"""`T.inline_asm`: inline assembly, with an optional equivalent for the simulator and other vendors."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.frontend.expressions import bitcasts, conversions, lifting, messages
from tilec.frontend.expressions.values import BOOL, Constant, Reference, Value, Vector, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Pointer, Region
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, SHARED
from tilec.ir.calls import words_of

__all__ = ["inline_asm"]

#: Each instruction set's constraints, and the types that they carry. The first that fits is the default.
_REGISTERS = {
    "ptx": {"b": "bool", "f": "float32", "d": "float64", "h": "int16", "r": "int32", "l": "int64"},
    "amdgcn": dict.fromkeys("vsa", "int32 int64"),
}
_ADDRESS_TYPES = {GLOBAL: dtype("int64"), SHARED: dtype("int32")}
_IMMEDIATE = "n"


@runtime_checkable
class Descriptor(Protocol):
    """What `T.create_tma_descriptor` returns."""

    def address(self) -> Any: ...


def inline_asm(
    text: str,
    *inputs: Any,
    results: Any = (),
    constraints: str | None = None,
    pure: bool = False,
    meaning: Callable[..., Any] | None = None,
    isa: str = "ptx",
) -> Any:
    """Runs `text` in each thread. In it the results are `$0`, `$1`..., and the inputs follow them.

    `results` is a dtype, for one value, or a list of them, for a tuple. A `pure` statement may be dropped,
    repeated or moved. `meaning` takes the inputs and computes the same in the language. It runs wherever
    `text` cannot: in the simulator, and on another vendor's GPUs.
    """
    tracer = current()
    tracer.require_kernel("T.inline_asm")
    if isa not in _REGISTERS:
        raise error(f"`isa` must be {' or '.join(map(repr, _REGISTERS))}, but is {isa!r}")
    is_single = not isinstance(results, (tuple, list))
    types = [*map(as_dtype, [results] if is_single else results)]
    operands = [_operand(each, pure) for each in inputs]
    _check_text(text, len(types) + len(operands))
    rules = _rules(constraints, isa, types, operands)

    def assemble() -> list[Any]:
        carriers = _carriers(rules, isa, [*types, *map(_type_of, operands)])
        arguments = [*map(_argument, operands, carriers[len(types) :])]
        attributes = {"isa": isa, "text": text, "constraints": ",".join(rules), "pure": bool(pure)}
        op = tracer.effect(
            "tile.inline_asm", arguments, [*map(tracer.scalar_type, carriers[: len(types)])], attributes
        )
        return [
            _resized(tracer.result(result, carrier), type)
            for result, carrier, type in zip(op.results, carriers, types, strict=False)
        ]

    def interpret() -> list[Any]:
        assert meaning is not None
        return meant(meaning(*operands), types)

    values = assemble() if meaning is None else by_isa(isa, types, assemble, interpret)
    return values[0] if is_single else tuple(values) or None


def _operand(value: Any, is_pure: bool) -> Any:
    if isinstance(value, Descriptor):
        return value.address()
    if not isinstance(value, Pointer):
        value = value.load() if isinstance(value, Reference) else value
        return value if isinstance(value, Value) else lifting.scalar(value)
    if value.buffer.space not in _ADDRESS_TYPES:
        raise error(f"`{value.buffer.name}` is in registers, which have no address; pass its elements")
    if is_pure:
        raise error(f"a statement that takes an address in `{value.buffer.name}` cannot be pure")
    return value


def _type_of(operand: Any) -> dtype:
    return _ADDRESS_TYPES[operand.buffer.space] if isinstance(operand, Pointer) else operand.dtype


def _check_text(text: Any, count: int) -> None:
    if not isinstance(text, str):
        raise error(f"the first argument of T.inline_asm is its text, but got {messages.describe(text)}")
    for match in re.finditer(r"\$(?:\$|(\d+)|\{(\d+)\}|\{:uid\})?", text):
        number = match[1] or match[2]
        if match[0] == "$" or (number and int(number) >= count):
            raise error(
                f"the text has `{match[0]}`, but the statement has {count} operands; `$$` is a dollar sign"
            )
    if match_in_c := re.search(r"%\d+", text):
        raise error(f"operands are written `${match_in_c[0][1:]}`, not `{match_in_c[0]}`")


def _rules(constraints: str | None, isa: str, types: Sequence[dtype], operands: Sequence[Any]) -> list[str]:
    """A constraint for each result and each input."""
    if constraints is None:
        return [
            *(f"={_default_rule(isa, type)}" for type in types),
            *(_default_rule(isa, _type_of(operand)) for operand in operands),
        ]
    rules = [rule.strip() for rule in constraints.split(",") if rule.strip() not in ("", "~{memory}")]
    if [rule.startswith("=") for rule in rules] != [True] * len(types) + [False] * len(operands):
        raise error(
            f"`constraints` needs {len(types)} entries that start with `=` and then {len(operands)} "
            f"that do not, but is {constraints!r}"
        )
    for rule, operand in zip(rules[len(types) :], operands, strict=True):
        if rule == _IMMEDIATE and not (isinstance(operand, Constant) and operand.dtype.is_integer):
            raise error(
                f"the constraint `{rule}` needs a constant integer, but got {messages.describe(operand)}"
            )
        if rule.isdigit() and (int(rule) >= len(types) or rules.count(rule) > 1):
            raise error(f"the constraint `{rule}` must be the number of a result that no other input shares")
    return rules


def _default_rule(isa: str, type: dtype) -> str:
    if rule := next((rule for rule in _REGISTERS[isa] if _carrier(isa, rule, type)), None):
        return rule
    raise error(f"no register of {isa} holds a {type}")


def _carrier(isa: str, rule: str, type: dtype) -> dtype | None:
    """The type in which a register of that kind holds `type`: itself, or an integer with its bits."""
    registers = [*map(dtype, _REGISTERS[isa].get(rule, "").split())]
    bits = max(type.bits * type.lanes, 16 if isa == "ptx" else 32)
    return next(
        (each for each in registers if each == type or (each.kind == "int" and each.bits == bits)), None
    )


def _carriers(rules: Sequence[str], isa: str, types: Sequence[dtype]) -> list[dtype]:
    found: list[dtype] = []
    for number, (rule, type) in enumerate(zip(rules, types, strict=True)):
        register = (rules[int(rule)] if rule.isdigit() else rule).removeprefix("=").removeprefix("&")
        carrier = type if rule == _IMMEDIATE else _carrier(isa, register, type)
        if carrier is None or (rule.isdigit() and carrier != found[int(rule)]):
            raise error(
                f"operand ${number} is a {type}, which the constraint `{rule}` cannot hold; "
                f"use `{_default_rule(isa, type)}`"
            )
        found.append(carrier)
    return found


def _argument(operand: Any, carrier: dtype) -> ir.Value:
    if isinstance(operand, Pointer):
        return Region(operand.buffer, operand.indices, (1,) * len(operand.indices)).operand([])
    return current().value(_resized(operand, carrier))


def _resized(value: Any, type: dtype) -> Any:
    """The same low bits as another type. A signed integer keeps its value."""
    if value.dtype == type or all(each.lanes == 1 and not each.is_float for each in (value.dtype, type)):
        return conversions.cast(value, type)
    bits = bitcasts.reinterpret(value, f"uint{value.dtype.bits * value.dtype.lanes}")
    return bitcasts.reinterpret(conversions.cast(bits, f"uint{type.bits * type.lanes}"), type)


def meant(given: Any, types: Sequence[dtype]) -> list[Any]:
    """What a `meaning` returned, as the results of its statement."""
    values = [] if given is None else list(given) if isinstance(given, (tuple, list)) else [given]
    if len(values) != len(types):
        raise error(f"the statement has {len(types)} results, but its `meaning` gives {len(values)}")
    return [*map(conversions.cast, values, types)]


def by_isa(isa: str, types: Sequence[dtype], *sides: Callable[[], list[Any]]) -> list[Any]:
    """The values of the first side on a GPU with that instruction set, and of the second elsewhere."""
    tracer = current()
    words = [words_of(type) for type in types]
    test = tracer.pure("tile.has_isa", [], tracer.scalar_type(BOOL), attributes={"isa": isa})
    flat = [word for each in words for word in each]
    branch = tracer.effect("scf.if", [test], [*map(tracer.scalar_type, flat)], regions=2)
    for region, side in zip(branch.regions, sides, strict=True):
        scope = tracer.open(Kind.BRANCH, region.blocks.append())
        tracer.close(scope, "scf.yield", tracer.values([word for each in side() for word in to_words(each)]))
    results = map(tracer.result, branch.results, flat)
    return [from_words([next(results) for _ in each], type) for each, type in zip(words, types, strict=True)]


def to_words(value: Any) -> Sequence[Any]:
    """A scalar, or the bits of a vector as the scalars that `words_of` names."""
    first, *others = words_of(value.dtype)
    if value.dtype.lanes == 1:
        return [value]
    return lifting.lanes_of(bitcasts.reinterpret(value, first.with_lanes(1 + len(others))))


def from_words(words: Sequence[Any], type: dtype) -> Any:
    """The inverse of `to_words`."""
    joined = Vector(words) if len(words) > 1 else words[0]
    return joined if type.lanes == 1 else bitcasts.reinterpret(joined, type)
