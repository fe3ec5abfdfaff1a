"""Decodes the descriptors of instructions and of matrices in shared memory (PTX ISA 9.7.16.4)."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tilec.errors import InternalError, SimulationError
from tilec.sim.nvidia.operands import COMMON_FIELDS, Placement, place
from tilec.sim.nvidia.tcgen05.formats import NARROW_BITS

#: The bytes of each row of A and B that one instruction multiplies, padding included.
K_BYTES = 32

# The width and the atom of each swizzling mode, in bytes.
_SWIZZLES = {0: (0, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}
_VERSION = 1 << 46

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_INPUTS = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "i8": {0: "u8", 1: "s8"},
    "f8f6f4": _SMALL_FLOATS,
    "mxf8f6f4": _SMALL_FLOATS,
    "mxf4": {1: "e2m1x2"},
    "mxf4nvf4": {1: "e2m1x2"},
}
_OUTPUTS = {"f16": {0: "f16", 1: "f32"}, "tf32": {1: "f32"}, "i8": {2: "s32"}, "f8f6f4": {0: "f16", 1: "f32"}}
_ELEMENT_BYTES = {"f16": 2, "bf16": 2, "tf32": 4}
# The number of scales in a row, by the kind, the scales' format and the block size.
_SCALE_COUNTS = {
    ("mxf8f6f4", "ue8m0", "default"): 1,
    ("mxf8f6f4", "ue8m0", "block32"): 1,
    ("mxf4", "ue8m0", "default"): 2,
    ("mxf4", "ue8m0", "block32"): 2,
    ("mxf4nvf4", "ue8m0", "block32"): 2,
    ("mxf4nvf4", "ue8m0", "block16"): 4,
    ("mxf4nvf4", "ue4m3", "block16"): 4,
}


@dataclass(frozen=True)
class Input:
    """What an instruction descriptor says of A or of B."""

    format: str
    is_negated: bool = False
    is_transposed: bool = False
    #: The bytes of a cell of tensor memory that hold a row's scales.
    scale_bytes: range = range(0)

    @property
    def element_bytes(self) -> int:
        return _ELEMENT_BYTES.get(self.format, 1)


@dataclass(frozen=True)
class Instruction:
    m: int
    n: int
    a: Input
    b: Input
    output: str
    saturates: bool
    scale_format: str | None


@functools.lru_cache(maxsize=1024)
def decode_instruction(bits: int, kind: str, group: int, block_size: str = "default") -> Instruction:
    def field(first: int, count: int = 1) -> int:
        return bits >> first & (1 << count) - 1

    def require(holds: object, rule: str) -> None:
        if not holds:
            where = f"the instruction descriptor {bits:#010x} of a tcgen05.mma of kind {kind}"
            raise SimulationError(f"{where} needs {rule}")

    def input(which: int, scale_id: int) -> Input:
        name, format = "AB"[which], _INPUTS[kind].get(field(7 + 3 * which, 3), "")
        is_negated, is_transposed = bool(field(13 + which)), bool(field(15 + which))
        require(format, f"one of the types {_INPUTS[kind]} for {name}")
        require(not is_negated or kind != "i8", f"{name} not to be negated")
        require(not is_transposed or format not in (*NARROW_BITS, "e2m1x2"), f"{name} to be K-major")
        require(not scales or scale_id % scales == 0, f"a multiple of {scales} as {name}'s scale id")
        return Input(format, is_negated, is_transposed, range(scale_id, scale_id + scales))

    if field(2):
        raise InternalError("the simulator does not know sparse matrices")
    is_scaled = kind not in _OUTPUTS
    reserved = 0x8700_004B if is_scaled else 0x2080_0040 | (kind != "i8") << 3
    require(not bits & reserved, f"the bits {bits & reserved:#x} to be clear")
    output, scale_format, scales = "f32", None, 0
    if is_scaled:
        scale_format = "ue8m0" if field(23) else "ue4m3"
        scales = _SCALE_COUNTS.get((kind, scale_format, block_size), 0)
        require(scales, f"other scales than {scale_format} with the size `{block_size}`")
    else:
        output = _OUTPUTS[kind].get(field(4, 2), "")
        require(output, f"one of the types {_OUTPUTS[kind]} for D")
    a, b = input(0, field(29, 2)), input(1, field(4, 2))
    require(kind != "f16" or a.format == b.format, "A and B of one type")
    require(output != "f16" or a.format != "bf16", "an f32 accumulator for bf16")

    m, n = field(24, 5) << 4, field(17, 6) << 3
    heights = (128,) if is_scaled and group == 1 else (64 * group, 128 * group)
    require(m in heights, f"an M of {' or '.join(map(str, heights))}, not {m}")
    is_coarse = (b.is_transposed and b.element_bytes == 1) or (kind == "i8" and (group == 2 or n > 32))
    step = (16 if is_coarse else 8) * group
    require(0 < n <= 256 and n % step == 0, f"an N up to 256 in steps of {step}, not {n}")
    return Instruction(m, n, a, b, output, bool(field(3)), scale_format)


def place_matrix(descriptor: int, extent: int, input: Input, row_bytes: int = K_BYTES) -> Placement:
    """Finds `extent` rows of M or N, each with `row_bytes` of K."""
    descriptor %= 2**64
    if descriptor & ~(COMMON_FIELDS | 7 << 61) != _VERSION or descriptor >> 61 not in _SWIZZLES:
        raise SimulationError(
            f"the matrix descriptor {descriptor:#018x} needs 1 in bits 46-48, 0 in the reserved bits, "
            "and a swizzling mode of 0, 1, 2, 4 or 6"
        )
    width, atom = _SWIZZLES[descriptor >> 61]
    if (atom == 32) != (input.is_transposed and input.format == "tf32"):
        raise SimulationError("the swizzle with 32-byte atoms is for MN-major tf32, which can have no other")
    size = input.element_bytes
    shape = (row_bytes // size, extent * size) if input.is_transposed else (extent, row_bytes)
    return place(descriptor, *shape, input.is_transposed, width, atom)
