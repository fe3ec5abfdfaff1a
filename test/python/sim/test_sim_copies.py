"""TMA and cp.async."""

import numpy as np
import pytest
from lowered_ir import only, run

from tilec.errors import SimulationError

P3 = "!llvm.ptr<3>"
WAIT = f"nvvm.mbarrier.try_wait.parity %bar_p, %c0, %c1000 : {P3}, i32, i32\n"
DUMP = (
    "scf.for %j = %i to %x1024 step %x32 {\n%v = memref.load %s[%j] : $s\nmemref.store %v, %O[%j] : $O\n}\n"
)
SHARED = {"s": (1024, "i16"), "bar": (1, "i64")}


def coordinates(origin):
    return ", ".join(f"%c{x}" for x in reversed(origin))


def bulk_load(tensor, box, origin, swizzle=0, start=0, wait=WAIT, extra_bytes=0):
    """What shared memory holds after the load."""
    issue = f"""
        nvvm.mbarrier.init %bar_p, %c1 : {P3}, i32
        nvvm.mbarrier.arrive.expect_tx %bar_p, %c{2 * np.prod(box) + extra_bytes} : {P3}, i32
        nvvm.cp.async.bulk.tensor.shared.cluster.global %s_p, %map, %bar_p, box[{coordinates(origin)}]
            {{isCTAOnly = true}} : {P3}, !llvm.ptr"""
    body = f"%bar_p = tile.address_of %bar[%x0] : $bar to {P3}\n"
    body += f"%s_p = tile.address_of %s[%x{start}] : $s to {P3}\n"
    body += only("eq, %t, %c0", issue) + "nvvm.barrier\n" + wait + DUMP + WAIT
    out = np.zeros(1024, np.int16)
    run(body, shared=SHARED, maps={"map": ("A", box, swizzle)}, A=tensor, O=out)
    return out


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int16).reshape(shape)


@pytest.mark.parametrize("origin", [(0, 0, 0), (1, 3, 16), (-1, -2, -8), (5, 0, 0)])
def test_a_load_is_filled_with_zeros_outside_the_tensor(origin):
    tensor, box = numbered(2, 5, 24), (2, 4, 16)
    window = tuple(slice(16 + start, 16 + start + extent) for start, extent in zip(origin, box, strict=True))
    assert np.array_equal(bulk_load(tensor, box, origin)[:128].reshape(box), np.pad(tensor, 16)[window])


@pytest.mark.parametrize(("width", "period"), [(32, 4), (64, 2), (128, 1)])
def test_a_swizzle_exchanges_the_chunks_of_a_row(width, period):
    tensor, chunks = numbered(16, width // 2), width // 16
    held = bulk_load(tensor, tensor.shape, (0, 0), width)[: tensor.size].reshape(16, chunks, 8)
    for row, chunk in np.ndindex(16, chunks):
        assert np.array_equal(held[row, chunk ^ row // period % chunks], tensor[row, 8 * chunk :][:8])


def test_a_load_brings_nothing_before_the_wait():
    assert (bulk_load(numbered(8, 8), (8, 8), (0, 0), wait="") == -1).all()


@pytest.mark.parametrize(
    ("shape", "box", "options", "message"),
    [
        ((8, 12), (8, 8), {}, "strides that are multiples of 16"),
        ((8, 16), (8, 4), {}, "box rows that are a multiple of 16"),
        ((8, 64), (8, 32), {"swizzle": 32}, "no wider than the swizzle"),
        ((8, 16), (8, 8), {"start": 32}, "not aligned to 128 bytes.*`s`"),
        ((8, 16), (8, 16), {"start": 960}, "out of bounds.*`s`"),
        ((8, 16), (8, 8), {"origin": (0, 4)}, "element 4 of a row"),
        ((8, 16), (8, 8), {"extra_bytes": 16}, "(?s)deadlock.*16 bytes fewer"),
        ((8, 16), (8, 8), {"extra_bytes": -16}, "(?s)deadlock"),
    ],
)
def test_rules_of_a_load(shape, box, options, message):
    with pytest.raises(SimulationError, match=message):
        bulk_load(numbered(*shape), box, **{"origin": (0, 0), **options})


def test_a_store_is_clipped():
    tensor = np.zeros((5, 24), np.int16)
    store = f"""
        %s_p = tile.address_of %s[%x0] : $s to {P3}
        nvvm.cp.async.bulk.tensor.global.shared.cta %map, %s_p, box[%c16, %c4] : !llvm.ptr, {P3}
        nvvm.cp.async.bulk.commit.group
        nvvm.cp.async.bulk.wait_group 0 {{read}}"""
    body = "%v = arith.trunci %t : i32 to i16\nmemref.store %v, %s[%i] : $s\n" + only("eq, %t, %c0", store)
    run(body, shared=SHARED, maps={"map": ("A", (2, 16))}, A=tensor)
    assert tensor.ravel().tolist() == [0] * 112 + list(range(8))


def async_copies(wait, source_count="", sanitize=False):
    """Two groups, in each of which a thread copies 8 elements."""
    body = "%at0 = arith.muli %i, %x8 : index\n%at1 = arith.addi %at0, %x256 : index\n"
    body += "%count = arith.remui %i, %x9 : index\n"
    for group in (0, 1):
        body += f"""
            %copy{group} = nvgpu.device_async_copy %A[%at{group}], %s[%at{group}], 8{source_count} : $A to $s
            %group{group} = nvgpu.device_async_create_group %copy{group}
        """
    tensor, out = numbered(64, 8), np.zeros(1024, np.int16)
    body += f"nvgpu.device_async_wait %group1 {wait}\nnvvm.barrier\n{DUMP}"
    run(body, shared=SHARED, sanitize=sanitize, A=tensor, O=out)
    return tensor, out[:512].reshape(64, 8)


def test_only_the_groups_that_a_wait_covers_arrive():
    tensor, held = async_copies("{numGroups = 1 : i32}")
    assert np.array_equal(held[:32], tensor[:32]) and (held[32:] == -1).all()
    with pytest.raises(SimulationError, match=r"race on `s`.*write by an asynchronous copy of thread 0"):
        async_copies("{numGroups = 1 : i32}", sanitize=True)


def test_a_short_source_is_filled_with_zeros():
    tensor, held = async_copies("", ", %count")
    assert np.array_equal(held, np.where(np.arange(8) < np.arange(64)[:, None] % 32 % 9, tensor, 0))
