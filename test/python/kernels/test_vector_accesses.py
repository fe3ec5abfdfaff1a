"""`T.ldg128` and its family, and prefetches."""

import re

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T

each_vendor = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


def accesses(kernel):
    """The bits of each load and store of global or shared memory."""
    found = re.findall(r"\b(ld|st)\.(global|shared)(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", kernel.asm["ptx"])
    return sorted((verb, space, int(lanes or 1) * int(bits)) for verb, space, lanes, bits in found)


@each_vendor
@pytest.mark.parametrize(("bits", "dtype"), [(32, "uint8"), (64, "float32"), (128, "float16")])
def test_words_pass_through_shared_memory(run, bits, dtype):
    lanes = bits // T.dtype(dtype).bits
    ldg, stg, lds, sts = (getattr(T, f"{name}{bits}") for name in ("ldg", "stg", "lds", "sts"))

    @T.prim_func
    def program(X: T.Tensor((60, lanes), dtype), Y: T.Tensor((64 * lanes,), dtype)):
        with T.Kernel(1, threads=64):
            tx, shared = T.get_thread_binding(), T.alloc_shared((8, 8 * lanes), dtype)
            sts(shared[tx // 8, tx % 8 * lanes], ldg(X[tx, 0], pred=tx % 3 != 0))
            other = 63 - tx
            stg(Y[tx * lanes : (tx + 1) * lanes], lds(shared[other // 8, other % 8 * lanes]), tx != 9)

    x = integers(60, lanes, dtype=T.dtype(dtype).as_torch(), limit=99)
    y = torch.ones(64 * lanes, dtype=x.dtype)
    kernel = run.like_serial_reading(program, x, y)
    expected = torch.cat([x * (torch.arange(60) % 3 != 0)[:, None], torch.zeros(4, lanes)]).flip(0)
    expected[9] = 1
    assert_equal(y, expected.ravel())
    if not run.is_amd:
        assert accesses(kernel) == [
            (verb, space, bits) for verb in ("ld", "st") for space in ("global", "shared")
        ]


def test_a_loaded_offset_needs_no_proof_of_alignment_and_may_cross_rows(hopper):
    def program(width):
        @T.prim_func
        def gather(
            X: T.Tensor((8, width), "int32"), At: T.Tensor((32, 2), "int32"), Y: T.Tensor((32, 8), "int32")
        ):
            with T.Kernel(1, threads=32):
                for i in T.Parallel(32):
                    words = T.ldg256(X[T.__ldg(At[i, 0]), At[i, 1]])
                    T.stg256(Y[i, 0], words + T.uint32(1))

        return gather

    for width in (16, 6):
        x, y = torch.randperm(8 * width, dtype=torch.int32), torch.zeros(32, 8, dtype=torch.int32)
        starts = 8 * torch.randint(0, width, (32,), dtype=torch.int32)
        kernel = hopper(
            program(width), x.view(8, width), torch.stack([starts // width, starts % width], 1), y
        )
        assert_equal(y, x[starts[:, None] + torch.arange(8)] + 1)
        assert accesses(kernel).count(("ld", "global", 128)) == (2 if width == 16 else 0)


@each_vendor
def test_prefetches_change_no_result(run):
    @T.prim_func
    def program(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            T.prefetch_l1(X[tx])
            T.prefetchu_l1(X[0])
            T.prefetch_l2(X[tx + 32], eviction_policy="evict_last")
            X[tx] += 1

    x = torch.arange(64.0)
    kernel = run.like_serial_reading(program, x)
    assert_equal(x, torch.arange(1, 65))
    if not run.is_amd:
        found = re.findall(r"prefetch\S*", kernel.asm["ptx"])
        assert found == ["prefetch.global.L1", "prefetchu.L1", "prefetch.global.L2::evict_last"]


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (lambda X: T.lds32(X[0]), "T.lds32 is for shared memory, but `X` is global"),
        (lambda X: T.ldg32(X[0]), "32 bits, which are not whole elements"),
        (lambda X: T.stg128(X[0], T.uint32(1)), "equal sizes"),
    ],
)
def test_mistakes(access, message):
    with pytest.raises(tilec.CompileError, match=message):

        @T.prim_func
        def program(X: T.Tensor((64,), "float64")):
            with T.Kernel(1, threads=32):
                access(X)
