"""Inline assembly, and the CUDA functions that `T.call_extern` knows."""

import math
import operator

import numpy as np
import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T


def assembles(kernel):
    return bool(kernel.asm["hsaco" if "hsaco" in kernel.asm else "cubin"])


def test_assembly_runs_on_its_gpu_and_its_meaning_elsewhere(run):
    @T.prim_func
    def main(A: T.Tensor((2, 100), "int32"), H: T.Tensor((100, 2), "float16"), S: T.Tensor((100,), "int8")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(100):
                A[0, i], A[1, i] = T.inline_asm(
                    "mad.lo.s32 $0, $2, $4, $3; sub.s32 $1, $2, $3;",
                    A[0, i], A[1, i], 5,
                    results=["int32", "int32"], constraints="=&r,=r,r,r,n", pure=True,
                    meaning=lambda x, y, n: (x * n + y, x - y),
                )  # fmt: skip
                pair = T.float16x2([H[i, 0], H[i, 1]])
                squares = T.inline_asm(
                    "mul.f16x2 $0, $1, $1;", pair, results="float16x2", pure=True, meaning=lambda x: x * x
                )
                H[i, 0], H[i, 1] = squares[0], squares[1]
                S[i], is_negative = T.inline_asm(
                    "setp.lt.s16 $1, $2, 0; shr.s16 $0, $2, 1;", S[i], results=["int8", "bool"],
                    meaning=lambda x: (x >> 1, x < 0),
                )  # fmt: skip
                if is_negative:
                    S[i] -= 1

    a, h = integers(2, 100, dtype=torch.int32, limit=99), integers(100, 2, dtype=torch.half, limit=9)
    s = integers(100, dtype=torch.int8, limit=99)
    expected = torch.stack([a[0] * 5 + a[1], a[0] - a[1]]), h * h, (s >> 1) - (s < 0).char()
    kernel = run.like_serial_reading(main, a, h, s)
    for actual, wanted in zip((a, h, s), expected, strict=True):
        assert_equal(actual, wanted)
    assert ("mul.f16x2" in kernel.get_kernel_source()) != run.is_amd and assembles(kernel)


def test_assembly_takes_addresses_and_happens_once_for_each_iteration(run):
    def take_ticket(counter):
        return T.inline_asm(
            "atom.global.add.u32 $0, [$1], 1;", T.address_of(counter), results="int32",
            meaning=lambda address: T.call_extern("int32", "atomicAdd", address, 1),
        )  # fmt: skip

    @T.prim_func
    def main(Counts: T.Tensor((2, 8), "int32"), Out: T.Tensor((8, 64), "int32")):
        with T.Kernel(1, threads=128):
            wide, tickets = T.alloc_fragment((8, 64), "int32"), T.alloc_fragment((8,), "int32")
            shared = T.alloc_shared((8, 64), "int32")
            for i in T.Parallel(8):
                tickets[i] = take_ticket(Counts[1, i])
            for i, j in T.Parallel(8, 64):
                shared[i, j] = j
            for i, j in T.Parallel(8, 64):
                wide[i, j] = tickets[i] + T.inline_asm(
                    "ld.shared.b32 $0, [$1];", T.address_of(shared[7 - i, 63 - j]), results="int32",
                    meaning=lambda address: shared[7 - i, 63 - j],  # noqa: B023
                )  # fmt: skip
            T.copy(wide, Out)

    counts, out = torch.arange(16, dtype=torch.int32).view(2, 8), torch.zeros(8, 64, dtype=torch.int32)
    assert assembles(run.like_serial_reading(main, counts, out))
    assert counts.flatten().tolist() == [*range(8), *range(9, 17)]
    assert_equal(out, torch.arange(8, 16)[:, None] + torch.arange(63, -1, -1))


def test_assembly_finds_a_shared_buffer_in_row_major_order(run):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "int32"), Out: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=32):
            shared = T.alloc_shared((8, 64), "int32")
            T.copy(X, shared)
            for i in T.Parallel(8):
                Out[i] = T.inline_asm(
                    "ld.shared.b32 $0, [$1 + 160];", T.address_of(shared[i, 0]), results="int32",
                    meaning=lambda address: shared[i, 40],  # noqa: B023
                )  # fmt: skip

    x, out = torch.arange(512, dtype=torch.int32).view(8, 64), torch.zeros(8, dtype=torch.int32)
    kernel = run(main, x, out)
    assert_equal(out, x[:, 40])
    # The simulator runs the meaning, so without a GPU only the addresses can tell.
    assert run.is_amd or "arith.xori" not in kernel.asm["gpu"]


def test_assembly_that_reads_a_special_register_may_differ_between_threads(run):
    @T.prim_func
    def main(A: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            lanes = T.alloc_shared((32,), "int32")
            lane = T.inline_asm("mov.u32 $0, %laneid;", results="int32", pure=True, meaning=T.get_lane_idx)
            lanes[lane] = lane
            A[lane] = lanes[31 - lane]

    a = torch.zeros(32, dtype=torch.int32)
    assert assembles(run(main, a))
    assert_equal(a, torch.arange(31, -1, -1))


def statement(emit):
    @T.prim_func
    def main(A: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            A[0] = emit(A)

    return main


def halve(A, text="mul.f32 $0, $1, 0f3F000000;", **options):
    return T.inline_asm(text, A[0], **{"results": "float32"} | options)


@pytest.mark.parametrize("backend", ["sim", "reference"])
def test_assembly_without_a_meaning_compiles_but_cannot_be_simulated(backend):
    kernel = tilec.compile(statement(halve), target="sm_80", execution_backend=backend)
    with pytest.raises(tilec.SimulationError, match="give it a `meaning`") as caught:
        kernel(torch.ones(1))
    assert "T.inline_asm(text" in str(caught.value)
    assert "0f3F000000" in tilec.compiler.lower(kernel.asm["tile"], "sm_80").asm["ptx"]


def test_each_vendor_has_its_own_assembly():
    with pytest.raises(tilec.CompileError, match="this assembly is ptx, but gfx942 runs amdgcn"):
        tilec.compile(statement(halve), target="gfx942")
    program = statement(lambda A: halve(A, "v_mul_f32 $0, 0.5, $1", isa="amdgcn"))
    kernel = tilec.compile(program, target="gfx942")
    assert "v_mul_f32 v" in kernel.get_kernel_source() and assembles(kernel)


def test_what_ptxas_refuses_is_reported_at_the_authors_line():
    kernel = tilec.compile(statement(lambda A: halve(A, "halve.f32 $0, $1;")), target="sm_80")
    with pytest.raises(tilec.CompileError, match=r"ptxas refuses this assembly: .*halve") as caught:
        assembles(kernel)
    assert "T.inline_asm(text" in str(caught.value)


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (lambda A: halve(A, "mov.f32 $0, $2;"), r"has `\$2`, but the statement has 2 operands"),
        (lambda A: halve(A, "mov.f32 %0, %1;"), r"operands are written `\$0`"),
        (lambda A: halve(A, constraints="=f"), "needs 1 entries that start with `=` and then 1"),
        (lambda A: halve(A, constraints="=f,l"), r"\$1 is a float32, which the constraint `l` cannot hold"),
        (lambda A: halve(A, constraints="=f,n"), "needs a constant integer"),
        (lambda A: halve(A, constraints="=f,1"), "must be the number of a result"),
        (lambda A: halve(A, results="float32x4"), "no register of ptx holds a float32x4"),
        (lambda A: halve(A, meaning=lambda x: None), "has 1 results, but its `meaning` gives 0"),
        (lambda A: halve(A, isa="sass"), "`isa` must be"),
        (lambda A: T.inline_asm("", T.address_of(A[0]), pure=True), "cannot be pure"),
        (lambda A: T.call_extern("float32", "__fmaf_rn", 1.0), "takes 3 arguments, but got 1"),
        (lambda A: T.call_extern("float32", "__ldg", A[0]), "needs a pointer"),
        (lambda A: T.call_extern("float32", "__hadd", A[0], A[0]), "takes float16 or bfloat16"),
    ],
)
def test_a_wrong_statement_is_refused(emit, message):
    with pytest.raises(tilec.CompileError, match=message):
        statement(emit)


def signed(x, bits=32):
    return (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def dot(x, y, z, read):
    return z + sum(read(x >> n & 255) * read(y >> n & 255) for n in (0, 8, 16, 24))


U32, U64 = 2**32 - 1, 2**64 - 1
#: For each function, the dtype of its arguments, and what it computes from their bits.
INTEGER_FUNCTIONS = {
    "__brev": ("uint32", lambda x: int(f"{x:032b}"[::-1], 2)),
    "__brevll": ("uint64", lambda x: int(f"{x:064b}"[::-1], 2)),
    "__ffs": ("int32", lambda x: (x & -x).bit_length()),
    "__ffsll": ("int64", lambda x: (x & -x).bit_length()),
    "__mulhi": ("int32", lambda x, y: signed(x) * signed(y) >> 32),
    "__umulhi": ("uint32", lambda x, y: x * y >> 32),
    "__mul64hi": ("int64", lambda x, y: signed(x, 64) * signed(y, 64) >> 64),
    "__umul64hi": ("uint64", lambda x, y: x * y >> 64),
    "__mul24": ("int32", lambda x, y: signed(x, 24) * signed(y, 24)),
    "__umul24": ("uint32", lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF)),
    "__sad": ("int32", lambda x, y, z: abs(signed(x) - signed(y)) + z),
    "__usad": ("uint32", lambda x, y, z: abs(x - y) + z),
    "__funnelshift_l": ("uint32", lambda x, y, n: (y << 32 | x) << n % 32 >> 32),
    "__funnelshift_r": ("uint32", lambda x, y, n: (y << 32 | x) >> n % 32),
    "__funnelshift_lc": ("uint32", lambda x, y, n: (y << 32 | x) << min(n, 32) >> 32),
    "__funnelshift_rc": ("uint32", lambda x, y, n: (y << 32 | x) >> min(n, 32)),
    "__byte_perm": (
        "uint32",
        lambda x, y, s: int.from_bytes(
            bytes((y << 32 | x).to_bytes(8)[7 - (s >> n & 7)] for n in (12, 8, 4, 0))
        ),
    ),
    "__dp4a": ("int32", lambda x, y, z: dot(x, y, z, lambda byte: signed(byte, 8))),
    "__dp4a unsigned": ("uint32", lambda x, y, z: dot(x, y, z, int)),
}


def test_integer_functions_follow_cudas_definitions(run):
    @T.prim_func
    def main(X: T.Tensor((3, 64), "int64"), Out: T.Tensor((len(INTEGER_FUNCTIONS), 64), "int64")):
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            for row, (name, (dtype, function)) in enumerate(INTEGER_FUNCTIONS.items()):
                operands = [T.cast(X[n, i], dtype) for n in range(function.__code__.co_argcount)]
                Out[row, i] = T.call_extern(dtype, name.split()[0], *operands)

    x = torch.randint(-(2**63), 2**63 - 1, (3, 64))
    x[:, :6], x[2, 6:16] = torch.tensor([0, -1, 1, -(2**63), 2**31, 2**40]), torch.arange(27, 37)
    out = torch.zeros(len(INTEGER_FUNCTIONS), 64, dtype=torch.int64)
    assert assembles(run(main, x, out))
    for actual, (name, (dtype, function)) in zip(out.tolist(), INTEGER_FUNCTIONS.items(), strict=True):
        mask, columns = U32 if "32" in dtype else U64, x[: function.__code__.co_argcount].T.tolist()
        expected = [function(*(each & mask for each in column)) & mask for column in columns]
        assert [each & mask for each in actual] == expected, name


def saturated(rounding, dtype):
    limits = np.iinfo(dtype)
    return lambda x: np.clip(np.nan_to_num(rounding(x.astype(np.float64))), limits.min, limits.max)


def in_half(function):
    return lambda *operands: function(
        *(each.astype(np.float16).astype(np.float64) for each in operands)
    ).astype(np.float16)


#: The dtype of the arguments, their number, and the exact result.
FLOAT_FUNCTIONS = {
    "__fmaf_rn": ("float32", 3, lambda x, y, z: (x.astype(np.float64) * y + z).astype(np.float32)),
    "__frcp_rn": ("float32", 1, np.reciprocal),
    "__fsqrt_rn": ("float32", 1, np.sqrt),
    "__fdiv_rn": ("float32", 2, operator.truediv),
    "__fsub_rn": ("float32", 2, operator.sub),
    "__saturatef": ("float32", 1, lambda x: np.clip(np.nan_to_num(x), 0, 1)),
    "roundf": ("float32", 1, lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x))),
    "__float2int_rn": ("float32", 1, saturated(np.rint, np.int32)),
    "__float2int_rd": ("float32", 1, saturated(np.floor, np.int32)),
    "__float2uint_ru": ("float32", 1, saturated(np.ceil, np.uint32)),
    "__half2short_rz": ("float16", 1, lambda x: saturated(np.trunc, np.int16)(x.astype(np.float16))),
    "__float2half_rn": ("float32", 1, lambda x: x.astype(np.float16)),
    "__float2bfloat16": ("float32", 1, lambda x: torch.from_numpy(x).bfloat16().float().numpy()),
    "__half_as_ushort": (
        "float16",
        1,
        lambda x: np.where(np.isnan(x), np.nan, x.astype(np.float16).view(np.uint16)),
    ),
    "__hmul": ("float16", 2, in_half(operator.mul)),
    "__hfma": ("float16", 3, in_half(lambda x, y, z: x * y + z)),
    "__hmax": ("float16", 2, in_half(np.fmax)),
    "__hlt": ("float16", 2, in_half(operator.lt)),
}


def test_float_functions_round_and_saturate_as_cudas_do(run):
    @T.prim_func
    def main(X: T.Tensor((3, 64)), Out: T.Tensor((len(FLOAT_FUNCTIONS) + 2, 64), "float64")):
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            for row, (name, (dtype, arity, _)) in enumerate(FLOAT_FUNCTIONS.items()):
                Out[row, i] = T.call_extern("float64", name, *[T.cast(X[n, i], dtype) for n in range(arity)])
            pair = T.call_extern("float16x2", "__floats2half2_rn", X[0, i], X[1, i])
            Out[-2, i] = T.call_extern(
                "float32", "__high2float", T.call_extern("float16x2", "__hfma2", pair, T.float16x2(1), pair)
            )
            Out[-1, i] = T.call_extern("float32", "__fdividef", X[1, i], X[2, i])

    x, out = torch.randn(3, 64) * 8, torch.zeros(len(FLOAT_FUNCTIONS) + 2, 64, dtype=torch.float64)
    x[0, :9] = torch.tensor([0.5, 1.5, 2.5, -2.5, 3e9, -3e9, 5e9, math.inf, math.nan])
    assert assembles(run(main, x, out))
    for actual, (name, (_, arity, function)) in zip(out.numpy(), FLOAT_FUNCTIONS.items(), strict=False):
        with np.errstate(all="ignore"):
            expected = function(*x.numpy()[:arity]).astype(np.float64)
        # The bits of a NaN are not specified.
        is_specified = ~np.isnan(expected) if "_as_" in name else slice(None)
        np.testing.assert_array_equal(actual[is_specified], expected[is_specified], name)
    assert_equal(out[-2], x[1].half() * 2)
    torch.testing.assert_close(out[-1].float(), x[1] / x[2], rtol=1e-6, atol=0)


def test_the_last_block_to_finish_sums_what_the_others_wrote(run):
    @T.prim_func
    def main(X: T.Tensor((4, 32), "int32"), Sums: T.Tensor((5,), "int32"), Done: T.Tensor((2,), "int32")):
        with T.Kernel(4, threads=32) as block:
            lane = T.get_thread_binding()
            total = T.alloc_var("int32", T.call_extern("int32", "__ldg", T.address_of(X[block, lane])))
            for distance in (16, 8, 4, 2, 1):
                total += T.call_extern("int32", "__shfl_xor_sync", 0xFFFFFFFF, total, distance)
            if lane == 0:
                Sums[block] = total
                T.call_extern("handle", "__threadfence")
                T.call_extern("void", "__nanosleep", 20)
                if T.call_extern("int32", "atomicAdd", T.access_ptr(Done[0], "rw"), 1) == 3:
                    T.call_extern("handle", "__threadfence_system")
                    Sums[4] = Sums[0] + Sums[1] + Sums[2] + Sums[3]
                    Done[0] = T.call_extern("int32", "atomicExch", T.address_of(Done[1]), 9)

    x, sums = integers(4, 32, dtype=torch.int32, limit=99), torch.zeros(5, dtype=torch.int32)
    done = torch.tensor([0, 7], dtype=torch.int32)
    kernel = run.like_serial_reading(main, x, sums, done)
    assert sums.tolist() == [*x.sum(1).tolist(), x.sum().item()] and done.tolist() == [7, 9]
    assert assembles(kernel)
    assert run.is_amd or all(
        word in kernel.get_kernel_source() for word in ("fence.sc.gpu", "fence.sc.sys", "nanosleep")
    )
