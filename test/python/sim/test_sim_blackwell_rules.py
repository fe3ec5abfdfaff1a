"""Tensor memory and the instructions that use it: what each does, and what the simulator refuses."""

import contextlib

import numpy as np
import pytest
from blackwell_ir import P3, P7, Kernel, instruction_descriptor, pack
from lowered_ir import run, small_integers

from tilec.errors import SimulationError
from tilec.sim import Simulator

WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, (128, 16), np.int32)
PLAIN = instruction_descriptor(128, 16)


def refuses(kernel, message, sanitize=False):
    """With no message, it must run."""
    with pytest.raises(SimulationError, match=message) if message else contextlib.nullcontext():
        kernel.run(sanitize)


def multiply(k, d=0, descriptor=PLAIN, a=None, thread=0, b=None, **options):
    with k.when(k.sum("%t", (k.half, 1000)), thread):
        k.mma(d, k.descriptor(0) if a is None else a, b or k.descriptor(0), descriptor, **options)


# Allocation


def test_tensor_memory_starts_as_garbage_and_not_at_zero():
    k = Kernel().begin(64)
    k.write("address", k.base, 1)
    k.dump("cells", 0, 64)
    found = k.end(64).run(sanitize=False)
    assert (found["address"] == 448).all() and (found["cells"] == -1).all()
    refuses(k, "uninitialised read: thread 0 .* column 448 of tensor memory in lane 0", sanitize=True)


def test_allocations_are_apart_and_can_be_made_again():
    k = Kernel(32)
    for column, size in enumerate([256, 128, 128, 64]):
        k.alloc(size)
        k.base = k.let("memref.load %slot[%x0] : $slot")
        k.write("addresses", k.base, 1, column, 4)
        k.emit("nvvm.barrier")
        if column:
            k.dealloc(size)
        else:
            first = k.base
    k.relinquish()
    k.base = first
    k.dealloc(256)
    assert k.run()["addresses"][0, 0].tolist() == [256, 128, 128, 192]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda k: k.alloc(16), "a power of two from 32 to 512 columns, not 16"),
        (lambda k: k.alloc(96), "a power of two from 32 to 512 columns, not 96"),
        (lambda k: k.alloc(512), "asks for 512 columns after only 256"),
        (lambda k: (k.alloc(256), k.alloc(32)), "no room for 32 columns: 512 of 512 are taken"),
        (lambda k: (k.relinquish(), k.alloc(32)), "comes after tcgen05.relinquish_alloc_permit"),
        (lambda k: k.alloc(("%t", 32)), "operands of tcgen05.alloc differ in threads 1-31"),
        (lambda k: k.dealloc(128), "no allocation of 128 columns at 0x100"),
        (lambda k: k.dealloc(256, -256), "no allocation of 256 columns at 0x0"),
        (lambda k: None, "ends without freeing columns 256 to 511"),
        (lambda k: (k.dealloc(256), k.ld(0, 1)), "reaches columns 256 to 256 .* allocated none"),
        (lambda k: k.ld(-1, 2), "reaches columns 255 to 256 .* allocated columns 256 to 511"),
        (lambda k: k.ld(254, 2, packs=True), "reaches columns 510 to 513"),
        (lambda k: k.ld(0, 1, "16x32bx2", split=256), "reaches columns 256 to 512"),
        (lambda k: multiply(k, 248), "tcgen05.mma reaches columns 504 to 519"),
    ],
)
def test_the_rules_of_allocation(act, message):
    act(k := Kernel(32).begin(256))
    refuses(k, message)


def test_one_whole_warp_allocates():
    k = Kernel(64)
    k.alloc(32)
    refuses(k, "is for one warp, but is run by threads 0-63")
    with (k := Kernel(64)).when("%t", 0):
        k.alloc(32)
    refuses(k, "tcgen05.alloc needs whole warps, but runs without threads 1-31")


def test_both_blocks_of_a_pair_allocate_alike():
    with (k := Kernel(32, group=2)).when(k.half, 0):
        k.alloc(32)
    refuses(k, r"waiting for block \(1, 0, 0\) to take part in `tcgen05.alloc 32`")
    k = Kernel(32, group=2)
    k.alloc(k.sum(32, (k.half, 32)))
    refuses(k, "this is `tcgen05.alloc 64`, but the other block of the pair has `tcgen05.alloc 32`")
    refuses(Kernel(32, group=2, blocks=1).begin(), "needs a cluster that is made of pairs")


def test_a_barrier_between_a_pairs_deallocations_hangs():
    k = Kernel(32, group=2).begin()
    with k.when(k.half, 0):
        k.dealloc(512)
    k.sync()
    with k.when(k.half, 1):
        k.dealloc(512)
    refuses(k, "deadlock")


def test_a_kernel_has_one_cta_group():
    k = Kernel(32, group=2).begin()
    k.cta = "#nvvm.cta_group<cta_1>"
    multiply(k)
    refuses(k, "one cta_group, but this is 1 and another was 2")


# Registers


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("shape", ["32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"])
def test_a_load_undoes_a_store_and_leaves_other_lanes(shape, packs):
    k = Kernel().begin()
    options = {"lane": k.own_lane(0 if shape == "32x32b" else 16), "packs": packs, "split": 40}
    k.st(8, k.read("in", WORDS), 16, shape, **options)
    k.write("out", k.ld(8, 16, shape, **options), 16)
    k.dump("cells", 8, 4)
    found = k.end().run(sanitize=False)
    np.testing.assert_array_equal(found["out"][0], WORDS)
    assert (found["cells"].reshape(4, 2, -1)[:, 0] == -1).all() == (shape != "32x32b")


def test_loaded_registers_are_garbage_until_the_wait():
    k = Kernel().begin()
    k.st(0, k.read("in", WORDS), 16)
    k.write("early", value := k.ld(0, 16, waits=False), 16)
    k.ld(0, 1)
    k.write("late", value, 16)
    found = k.end().run()
    assert (found["early"] == -1).all() and (found["late"] == WORDS).all()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            lambda k: k.ld(0, 1, lane=0),
            "reaches lanes 0 to 31 of tensor memory, but warp 1 has lanes 32 to 63",
        ),
        (
            lambda k: k.st(0, "%t", 1, lane=k.sum((k.warp, 32))),
            "lanes 128 to 159 .* warp 4 has lanes 0 to 31",
        ),
        (lambda k: k.ld(0, 1, lane=k.own_lane(16)), "lanes 16 to 47"),
        (lambda k: k.ld(0, 1, "16x64b", lane=k.own_lane(8)), "lanes 8 to 23 .* aligned runs of 16"),
        (lambda k: k.ld(0, 1, lane="%t"), "the address of tcgen05.ld differs in threads 1-31"),
    ],
)
def test_a_warp_reaches_its_own_lanes(act, message):
    act(k := Kernel(160).begin())
    refuses(k, message)


@pytest.mark.parametrize("text", ["ld", "wait"])
def test_a_whole_warp_loads_and_waits(text):
    with (k := Kernel(32).begin()).when("%t", 16, "slt"):
        k.ld(0, 1) if text == "ld" else k.emit("nvvm.tcgen05.wait #nvvm.tcgen05_wait<store>")
    refuses(k, f"tcgen05.{text} needs whole warps")


# What is in flight


def copy(k, column, thread=0):
    with k.when("%t", thread):
        k.cp(column, k.descriptor(0))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (multiply, lambda k: k.ld(15, 1), "tcgen05.ld reads columns 15 to 15 .* tcgen05.mma"),
        (multiply, lambda k: k.st(0, "%t", 1), "tcgen05.st writes .* tcgen05.mma"),
        (multiply, lambda k: multiply(k, 8), "tcgen05.mma writes columns 8 to 15 .* tcgen05.mma"),
        (multiply, lambda k: multiply(k, 0, instruction_descriptor(128, 32)), "tcgen05.mma writes"),
        (multiply, lambda k: multiply(k, 32, a=0), "tcgen05.mma reads columns 0 to 7"),
        (multiply, lambda k: k.dealloc(512), "tcgen05.dealloc frees .* tcgen05.mma"),
        (lambda k: multiply(k, a=32), lambda k: k.st(32, "%t", 1), "tcgen05.st writes columns 32"),
        (lambda k: multiply(k, a=32), lambda k: copy(k, 32), "tcgen05.cp writes columns 32"),
        (lambda k: copy(k, 0), lambda k: copy(k, 0), "tcgen05.cp writes .* tcgen05.cp"),
        (lambda k: copy(k, 0), lambda k: k.ld(0, 1), "tcgen05.ld reads .* tcgen05.cp"),
    ],
)
def test_only_pipelined_instructions_are_ordered(first, second, message):
    first(k := Kernel(32).begin())
    with k.when("%t", 0):
        k.commit(0)
    second(k)
    refuses(k, f"{message}.* is in flight until a wait for its commit's mbarrier")


def test_a_commit_covers_its_own_threads_earlier_work():
    k = Kernel(32).begin()
    multiply(k, 0)
    multiply(k, 16, thread=1)
    with k.when("%t", 0):
        k.commit(0)
    multiply(k, 32)
    k.wait(0)
    k.ld(0, 16)
    lines = k.lines.copy()
    for column, thread in ((16, 1), (32, 0)):
        k.lines = lines.copy()
        k.ld(column, 1)
        refuses(k, f"reads columns {column} .* by thread {thread} .* in flight")


@pytest.mark.parametrize("act", [multiply, lambda k: copy(k, 0)])
def test_shared_operands_cannot_change_in_flight(act):
    act(k := Kernel().begin())
    k.store_shared(k.read("in", WORDS, count=4))
    k.finish(0)
    refuses(k.end(), "`smem` changes while this tcgen05.* is reading it")
    refuses(k, "race on `smem`.*: thread 0 writes it, .* read by the tensor cores", sanitize=True)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    ("without", "message"),
    [(None, None), ("proxy fence", "missing proxy fence"), ("barrier", "race on `smem`")],
)
def test_threads_fence_what_the_tensor_cores_read(group, without, message):
    k = Kernel(group=group, without=without).begin()
    with k.when(k.half, group - 1):
        k.store_shared(k.read("in", np.zeros((group, 128, 4), np.int32)))
        k.fence_proxy()
    k.sync("barrier")
    multiply(k)
    with k.when(k.sum("%t", k.half), 0):
        k.commit(0, 2 * group - 1)
    k.wait(0)
    refuses(k.end(), message, sanitize=True)


@pytest.mark.parametrize(
    ("without", "message"),
    [(None, None), ("before", "races with the tcgen05.cp"), ("after", "after_thread_sync")],
)
def test_fences_pipeline_a_copy_before_another_threads_mma(without, message):
    k = Kernel(64, without=without).begin()
    copy(k, 32)
    k.fenced_sync()
    multiply(k, a=32, thread=32)
    with k.when("%t", 32):
        k.commit(1)
    k.wait(1)
    k.finish(0)
    refuses(k.end(), message, sanitize=True)


# Descriptors and numbers


def scaled(*bits, m=128, format="e2m1x2"):
    return instruction_descriptor(m, 16, format, format, None, bits)


@pytest.mark.parametrize(
    ("kind", "descriptor", "message"),
    [
        ("f16", PLAIN | 1 << 6, "the bits 0x40 to be clear"),
        ("f16", PLAIN | 1 << 3, "the bits 0x8 to be clear"),
        ("f16", instruction_descriptor(32, 16), "an M of 64 or 128, not 32"),
        ("f16", instruction_descriptor(256, 16), "an M of 64 or 128, not 256"),
        ("f16", instruction_descriptor(128, 264), "an N up to 256 in steps of 8, not 264"),
        ("f16", instruction_descriptor(128, 16, "f16", "bf16"), "A and B of one type"),
        ("f16", instruction_descriptor(128, 16, "bf16", "bf16", "f16"), "an f32 accumulator"),
        ("tf32", PLAIN, "one of the types .* for A"),
        ("i8", PLAIN, "one of the types .* for D"),
        ("i8", instruction_descriptor(128, 40, d="s32"), "steps of 16, not 40"),
        ("i8", instruction_descriptor(128, 16, d="s32", bits=[14]), "B not to be negated"),
        ("f8f6f4", instruction_descriptor(128, 24, bits=[16]), "steps of 16, not 24"),
        ("f8f6f4", instruction_descriptor(128, 16, "e2m1", bits=[15]), "A to be K-major"),
        (
            "tf32",
            instruction_descriptor(128, 16, "tf32", "tf32", bits=[16]),
            "32-byte atoms is for MN-major tf32",
        ),
        ("mxf4", scaled(), "other scales than ue4m3"),
        ("mxf4", scaled(23, 29), "a multiple of 2 as A's scale id"),
        ("mxf4", scaled(23, 16), "B to be K-major"),
        ("mxf4", scaled(23, format="e2m1"), "one of the types"),
        ("mxf8f6f4", scaled(23, m=0), "an M of 128, not 0"),
    ],
)
def test_bad_instruction_descriptors(kind, descriptor, message):
    k = Kernel(32).begin()
    multiply(k, descriptor=descriptor, kind=kind, scales=(32, 36) if kind.startswith("mx") else ())
    refuses(k, message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda k: {"b": k.let("arith.constant 64 : i64")}, "needs 1 in bits 46-48"),
        (lambda k: {"b": k.descriptor(0, mode=3)}, "a swizzling mode of 0, 1, 2, 4 or 6"),
        (lambda k: {"b": k.descriptor(0, mode=1)}, "32-byte atoms is for MN-major tf32"),
        (lambda k: {"a": k.descriptor(0, stride=1 << 14)}, "out of bounds: tcgen05.mma reads `smem`"),
        (lambda k: {"a": 12}, "has both D and an operand in columns 12 to 15"),
        (lambda k: {"lane": 16}, "with an M of 128, D starts at lane 0, not 16"),
        (lambda k: {"a": 32, "descriptor": PLAIN | 1 << 15}, "A in tensor memory is K-major"),
        (
            lambda k: {"a": 32 + (16 << 16), "descriptor": instruction_descriptor(64, 16)},
            "A starts at lane 16",
        ),
    ],
)
def test_bad_operands(options, message):
    multiply(k := Kernel(32).begin(), **options(k))
    refuses(k, message)


@pytest.mark.parametrize(("bits", "expected"), [((), -(2**31) + 22), ((3,), 2**31 - 1)])
def test_integer_sums_wrap_or_saturate(bits, expected):
    k = Kernel().begin()
    k.st(0, k.read("sums", np.full((128, 16), 2**31 - 10, np.int32)), 16)
    k.store_shared(k.read("ones", np.ones((128, 16), np.int8)))
    k.fence_proxy()
    k.fenced_sync()
    multiply(
        k,
        0,
        instruction_descriptor(128, 16, "s8", "s8", "s32", bits),
        k.descriptor(0, 0),
        kind="i8",
        keeps=True,
    )
    k.finish(0)
    k.dump("out", 0, 16)
    assert (k.end().run()["out"] == expected).all()


@pytest.mark.parametrize(("source", "bits", "shift"), [("b4x16_p64", 4, 2), ("b6x16_p32", 6, 0)])
def test_a_copy_gives_narrow_numbers_a_byte_each(source, bits, shift):
    codes = WORDS.astype(np.uint8) >> 8 - bits
    k = Kernel().begin()
    k.store_shared(k.read("in", np.pad(pack(codes, bits), ((0, 0), (0, 16 - 2 * bits)), constant_values=255)))
    k.fence_proxy()
    k.sync()
    with k.when("%t", 0):
        k.cp(0, k.descriptor(0), "128x128b", "none", source)
    k.finish(0)
    k.dump("out", 0, 4)
    np.testing.assert_array_equal(k.end().run()["out"][0].view(np.uint8), codes << shift)


# TMA


def load_from_both(k, barrier):
    k.tensors["A"], k.maps["a"] = small_integers((16, 16), np.int8), ("A", (8, 16))
    with k.when("%t", 0):
        k.load_box("a", 0, barrier, (k.half, 8), 0)


def test_a_pairs_loads_can_signal_the_odd_block():
    k = Kernel(32, group=2).begin(arrivals=[2])
    remote = k.remote(0, 1)
    load_from_both(k, k.let(f"llvm.addrspacecast {remote} : {P7} to {P3}"))
    with k.when("%t", 0):
        k.emit(f"nvvm.mbarrier.arrive.expect_tx {remote}, %c128 : {P7}, i32")
    with k.when(k.half, 1):
        k.wait(0)
    k.sync()
    word = k.let(f"vector.load %smem[{k.index(('%t', 4))}] : $smem, vector<4xi8>")
    k.write("out", k.let(f"llvm.bitcast {word} : vector<4xi8> to i32"), 1)
    found = k.end().run()
    assert found["out"][:, :32].tobytes() == found["A"].tobytes()
    assert "cta_group::2" in k.assemble()


def test_only_a_pairs_load_signals_another_block():
    k = Kernel(32, blocks=2).begin()
    load_from_both(k, k.in_even_block(0))
    refuses(k.end(), "signals a barrier of its own block")


@pytest.mark.parametrize(
    ("width", "map", "column", "message"),
    [
        (128, ((8, 64), 128, 16, "padded"), 0, "box rows of 128 padded values"),
        (96, ((8, 128), 128, 16, "padded"), 0, "rows of a multiple of 128 padded values"),
        (
            128,
            ((8, 128), 0, 16, "padded"),
            64,
            "starts at element 64 of a row, which is not a multiple of 64 bytes",
        ),
        (128, ((8, 32), 0, 16, "packed"), 1, "starts at element 1 of a row"),
        (128, ((8, 33), 0, 16, "packed"), 0, "4-bit values that fill whole bytes"),
        (128, ((8, 64), 64, 32), 0, "swizzle atoms of 16 bytes, or of 32 in a swizzle of 128"),
    ],
)
def test_the_rules_of_blackwells_tensor_maps(width, map, column, message):
    k = Kernel(32).begin()
    k.tensors["A"], k.maps["a"] = np.zeros((8, width), np.uint8), ("A", *map)
    k.load_box("a", 0, k.pointer("bars"), 0, column)
    refuses(k, message)


# Targets


@pytest.mark.parametrize("target", ["sm_90a", "sm_120"])
def test_only_sm_100a_has_tcgen05(target):
    with pytest.raises(SimulationError, match=f"needs sm_100a, but the target is {target}"):
        run("nvvm.tcgen05.relinquish_alloc_permit", target=target)


@pytest.mark.parametrize("target", ["sm_100a", "sm_120"])
def test_blackwell_has_no_wgmma(target):
    body = """
        %sums = memref.alloca() : memref<4xf32>
        %none = arith.constant 0 : i64
        "nv.wgmma"(%none, %none, %sums, %true) {n = 8, first = 0, a_type = "f16", b_type = "f16"}
          : (i64, i64, memref<4xf32>, i1) -> ()"""
    with pytest.raises(SimulationError, match=f"wgmma needs sm_90a, but the target is {target}"):
        run(body, 128, target=target)


@pytest.mark.parametrize(("target", "kib"), [("sm_100a", 227), ("sm_120", 99)])
def test_the_limit_on_shared_memory(target, kib):
    simulator = Simulator(f'module attributes {{tile.target = "{target}"}} {{ func.func @k() {{ return }} }}')
    simulator.launch("k", (1,), 32, kib * 1024, [], [])
    with pytest.raises(SimulationError, match=f"at most {kib * 1024} shared bytes"):
        simulator.launch("k", (1,), 32, kib * 1024 + 1, [], [])
