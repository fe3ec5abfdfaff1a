"""wgmma one instruction at a time, with matrix descriptors that the author fills in."""

from __future__ import annotations

import re
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype as DType
from tilec.frontend.expressions import checks, conversions, messages
from tilec.frontend.expressions.values import BOOL, UINT32, UINT64, Load, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer, Pointer, allocate
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import LOCAL, SHARED
from tilec.language.simt.pointers import pointer, run_at
from tilec.language.simt.warp_instructions import matrix_dtype

__all__ = [
    "alloc_descriptor", "alloc_wgmma_desc", "increase_descriptor_offset", "initialize_wgmma_descriptor",
    "ptx_wgmma_rs", "ptx_wgmma_ss",
]  # fmt: skip

_FIELD = 0x3FFF
#: The types that A and B may each have, and those of C.
_FORMS = (
    (("f16",), ("f16", "f32")),
    (("bf16",), ("f32",)),
    (("f32",), ("f32",)),
    (("f8E4M3FN", "f8E5M2"), ("f16", "f32")),
    (("i8", "ui8"), ("i32",)),
)


class Descriptor(Buffer):
    """A thread's variable that holds a matrix descriptor."""

    def __init__(self) -> None:
        super().__init__((1,), UINT64, LOCAL)
        #: The shared buffers that it has been pointed at so far.
        self.described: dict[Buffer, None] = {}


def alloc_wgmma_desc(dtype: Any = "uint64") -> Buffer:
    """A variable for `T.initialize_wgmma_descriptor`."""
    if as_dtype(dtype).bits != 64:
        raise error(f"a matrix descriptor has 64 bits, but got {dtype}")
    return allocate(Descriptor())


def alloc_descriptor(kind: str = "wgmma", dtype: Any = "uint64") -> Buffer:
    """`T.alloc_wgmma_desc`, which is the only kind."""
    if kind != "wgmma":
        raise unsupported(f"there are no {kind} descriptors; use T.tcgen05_gemm")
    return alloc_wgmma_desc(dtype)


def _descriptor(operand: Any, what: str) -> Descriptor:
    found = operand.buffer if isinstance(operand, (Load, Pointer)) else operand
    if not isinstance(found, Descriptor):
        raise error(f"{what} needs a T.alloc_wgmma_desc, but got {messages.describe(operand)}")
    return found


def initialize_wgmma_descriptor(
    descriptor: Any,
    start_address: Any,
    layout_type_: int = 0,
    leading_byte_offset: int = 0,
    stride_byte_offset: int = 0,
) -> None:
    """Fills in the fields of PTX's matrix descriptor. Despite their names, the offsets count 16 bytes.

    `layout_type_` is 0 for no swizzle, and 1, 2 or 3 for one of 128, 64 or 32 bytes. The buffer has its
    stated layout, or else a gemm's, or else is row-major.
    """
    tracer, what = current(), "T.initialize_wgmma_descriptor"
    variable, start = _descriptor(descriptor, what), pointer(start_address, f"the address of {what}")
    mode, leading, stride = (
        checks.static_integer(each, f"a field of {what}")
        for each in (layout_type_, leading_byte_offset, stride_byte_offset)
    )
    if not (0 <= mode <= 3 and 0 <= leading <= _FIELD and 0 <= stride <= _FIELD):
        raise error(
            f"{what} takes a layout from 0 to 3 and offsets up to {_FIELD}, "
            f"but got {mode}, {leading} and {stride}"
        )
    first = run_at(start, 1, start.buffer.dtype.element, SHARED, f"the address of {what}")
    address = tracer.result(tracer.pure("tile.shared_address", [first], tracer.scalar_type(UINT32)), UINT32)
    fields = conversions.cast(mode << 62 | stride << 32 | leading << 16, UINT64)
    variable[0] = conversions.cast(address >> 4 & _FIELD, UINT64) | fields
    variable.described[start.buffer] = None


def _advanced(descriptor: Descriptor, units: Any) -> Any:
    """Only the low word changes, so the high one stays a constant."""
    low = conversions.cast(descriptor[0], UINT32) + conversions.cast(
        checks.integer(units, "an offset"), UINT32
    )
    return descriptor[0] >> 32 << 32 | conversions.cast(low, UINT64)


def increase_descriptor_offset(descriptor: Any, offset: Any) -> None:
    """Moves the descriptor's start on by `offset` bytes, a multiple of 16."""
    variable = _descriptor(descriptor, "T.increase_descriptor_offset")
    variable[0] = _advanced(variable, checks.integer(offset, "an offset") >> 4)


def ptx_wgmma_ss(
    dtype: Any, wgmma_prefix: str, a_is_k_major: Any, b_is_k_major: Any, a_dtype_abbrv: Any,
    b_dtype_abbrv: Any, accum_dtype_abbrv: Any, A_desc: Any, A_offset: Any, B_desc: Any, B_offset: Any,
    C_data: Any, C_offset: Any, scale_out: Any, scale_in_a: Any = 1, scale_in_b: Any = 1,
) -> None:  # fmt: skip
    """Starts `C += A @ B`, or `C = A @ B` if `scale_out` is 0. A descriptor's offset counts 16 bytes."""
    _start(
        "T.ptx_wgmma_ss", wgmma_prefix, (a_dtype_abbrv, b_dtype_abbrv, accum_dtype_abbrv),
        (a_is_k_major, b_is_k_major), [(A_desc, A_offset), (B_desc, B_offset)], None, (C_data, C_offset),
        (scale_out, scale_in_a, scale_in_b),
    )  # fmt: skip


def ptx_wgmma_rs(
    dtype: Any, wgmma_prefix: str, b_is_k_major: Any, a_dtype_abbrv: Any, b_dtype_abbrv: Any,
    accum_dtype_abbrv: Any, A_buf: Any, A_offset: Any, B_desc: Any, B_offset: Any, C_data: Any, C_offset: Any,
    scale_out: Any, scale_in_a: Any = 1, scale_in_b: Any = 1,
) -> None:  # fmt: skip
    """As `T.ptx_wgmma_ss`, with A in 16 bytes of each thread's registers."""
    _start(
        "T.ptx_wgmma_rs", wgmma_prefix, (a_dtype_abbrv, b_dtype_abbrv, accum_dtype_abbrv),
        (True, b_is_k_major), [(B_desc, B_offset)], (A_buf, A_offset), (C_data, C_offset),
        (scale_out, scale_in_a, scale_in_b),
    )  # fmt: skip


def _start(
    what: str,
    shape: str,
    dtypes: tuple[Any, Any, Any],
    are_k_major: tuple[Any, Any],
    matrices: list[tuple[Any, Any]],
    registers: tuple[Any, Any] | None,
    sums: tuple[Any, Any],
    scales: tuple[Any, Any, Any],
) -> None:
    """`matrices` has a descriptor and an offset for each operand in shared memory."""
    tracer = current()
    tracer.require_block(what)
    a, b, c = map(matrix_dtype, dtypes)
    n = _columns(what, shape, a, b, c)
    transposes = [not checks.static_flag(each, "whether an operand is K-major") for each in are_k_major]
    if any(transposes) and a.bits != 16:
        raise error(f"{what} needs {a} operands to be K-major")
    if any(checks.static_integer(scale, "an operand's scale") != 1 for scale in scales[1:]):
        raise unsupported(f"{what} cannot negate an operand; negate its elements, or the sum")

    descriptors = [_descriptor(each, what) for each, _ in matrices]
    if not all(each.described for each in descriptors):
        raise error(f"{what} needs T.initialize_wgmma_descriptor to come first")
    buffers = list(dict.fromkeys(buffer for each in descriptors for buffer in each.described))
    in_registers = []
    if registers is not None:
        in_registers.append(run_at(pointer(registers[0], "A", registers[1]), 128 // a.bits, a, LOCAL, "A"))
    accumulator = pointer(sums[0], "C", sums[1])
    if accumulator.buffer.dtype.element.mlir != c.mlir:
        raise error(f"{what} sums in {c}, but `{accumulator.buffer.name}` is {accumulator.buffer.dtype}")
    operands = [
        *in_registers,
        *tracer.values(
            [_advanced(each, offset) for each, (_, offset) in zip(descriptors, matrices, strict=True)]
        ),
        run_at(accumulator, n // 2, c, LOCAL, "C"),
        tracer.value(conversions.cast(scales[0], BOOL)),
        *(buffer.handle() for buffer in buffers),
    ]
    segments = [len(in_registers), 1 - len(in_registers), 1, 1, 1, len(buffers)]
    attributes = {
        "a_type": ir.TypeAttr.get(tracer.element_type(a)),
        "b_type": ir.TypeAttr.get(tracer.element_type(b)),
        "transpose_a": transposes[0],
        "transpose_b": transposes[1],
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get(segments),
    }
    tracer.effect("tile.wgmma", operands, [], attributes)


def _columns(what: str, shape: str, a: DType, b: DType, c: DType) -> int:
    """The instruction's N, if it exists."""
    if not any(a.mlir in inputs and b.mlir in inputs and c.mlir in sums for inputs, sums in _FORMS):
        raise error(f"{what} has no form for {a} times {b} into {c}")
    k = 256 // a.bits
    found = re.fullmatch(rf"m64n(\d+)k{k}", str(shape))
    n = int(found[1]) if found else 0
    if not 8 <= n <= 256 or n % (16 if c.is_integer and n > 32 else 8):
        raise error(f'the shape of {what} for {a} is like "m64n128k{k}", with N up to 256, but is {shape!r}')
    return n
