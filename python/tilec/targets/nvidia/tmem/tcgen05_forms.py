"""The forms of `tcgen05.mma`, and the 32 bits that describe one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilec.analysis.declined import Declined

_MAX_N = 256
#: 4-bit elements as they lie for the 8-bit kinds, and as those that only take 4 bits have them.
PADDED_F4, PACKED_F4 = "padded f4E2M1FN", "f4E2M1FN"


class _Input(NamedTuple):
    kind: str
    #: Its number in the descriptor.
    code: int
    accumulators: tuple[str, ...]


_INPUTS = {
    "f16": _Input("f16", 0, ("f32", "f16")),
    "bf16": _Input("f16", 1, ("f32",)),
    "f32": _Input("tf32", 2, ("f32",)),
    "f8E4M3FN": _Input("f8f6f4", 0, ("f32", "f16")),
    "f8E5M2": _Input("f8f6f4", 1, ("f32", "f16")),
    PADDED_F4: _Input("f8f6f4", 5, ("f32", "f16")),
    PACKED_F4: _Input("f4", 1, ("f32",)),
    "ui8": _Input("i8", 0, ("i32",)),
    "i8": _Input("i8", 1, ("i32",)),
}
_ACCUMULATORS = {"f16": 0, "f32": 1, "i32": 2}
_SCALES = {"f8E4M3FN": 0, "f8E8M0FNU": 1}
#: The block-scaled kind, by the operands' kind, the scales' type and the depth of a block.
_SCALED_KINDS = {
    ("f8f6f4", "f8E8M0FNU", 32): "mxf8f6f4",
    ("f4", "f8E8M0FNU", 32): "mxf4",
    ("f4", "f8E8M0FNU", 16): "mxf4nvf4",
    ("f4", "f8E4M3FN", 16): "mxf4nvf4",
}


@dataclass(frozen=True)
class Instruction:
    """Types are named as in MLIR. `m` and `n` count both blocks of a pair."""

    a: str
    b: str
    c: str
    m: int
    n: int
    is_a_mn_major: bool = False
    is_b_mn_major: bool = False
    scale: str | None = None

    @property
    def kind(self) -> str:
        return _INPUTS[self.a].kind

    def check(self, depths: Sequence[int]) -> None:
        """Whether there is such an instruction, with scales for those depths of A and B."""
        a, b = _INPUTS.get(self.a), _INPUTS.get(self.b)
        if (
            not a
            or not b
            or a.kind != b.kind
            or self.c not in a.accumulators
            or (a.kind == "f4" and not depths)
        ):
            raise Declined(f"it has no form for {self.a} times {self.b} into {self.c}")
        nibbles = (PACKED_F4, PADDED_F4)
        if (self.a in nibbles and self.is_a_mn_major) or (self.b in nibbles and self.is_b_mn_major):
            raise Declined("the rows of a 4-bit operand do not run along K")
        if depths:
            self.scaled_form(depths)

    def scaled_form(self, depths: Sequence[int]) -> tuple[str, int]:
        """The kind and the block. An 8-bit instruction takes one scale, which the next may take again."""
        blocks = {32 if self.kind == "f8f6f4" and depth % 32 == 0 else depth for depth in depths}
        kind = _SCALED_KINDS.get((self.kind, self.scale or "", min(blocks)))
        if kind is None or len(blocks) > 1 or self.c != "f32":
            raise Declined(f"it has no form for {self.a} with a scale of {self.scale} for each {max(depths)}")
        return kind, min(blocks)

    def descriptor(self, a_scale_id: Any = 0, b_scale_id: Any = 0) -> Any:
        """An id is the byte of a cell at which the operand's scales start. It may be an `Index`."""
        types = _INPUTS[self.a].code << 7 | _INPUTS[self.b].code << 10
        types |= _ACCUMULATORS[self.c] << 4 if self.scale is None else _SCALES[self.scale] << 23
        shape = self.is_a_mn_major << 15 | self.is_b_mn_major << 16 | self.n >> 3 << 17 | self.m >> 4 << 24
        return b_scale_id * (1 << 4) + a_scale_id * (1 << 29) + (types | shape)


def instruction_n(columns: int, is_integer: bool, has_transposed_bytes: bool, blocks: int) -> int:
    """The widest instruction that divides an accumulator's columns."""

    def exists(n: int) -> bool:
        is_coarse = has_transposed_bytes or (is_integer and (n > 32 or blocks > 1))
        return n <= _MAX_N and n % (8 * blocks * (2 if is_coarse else 1)) == 0

    # Each block of a pair holds half of an instruction's B, so a second instruction would interleave them.
    sizes = [columns] if blocks > 1 else range(columns, 0, -1)
    if (n := next((n for n in sizes if columns % n == 0 and exists(n)), None)) is None:
        raise Declined(f"it has no width that divides {columns} columns")
    return n
