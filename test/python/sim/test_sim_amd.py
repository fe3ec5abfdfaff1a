"""AMD's waves, barriers, buffers, conversions and banks. MFMA has a file of its own."""

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import only, run

from tilec.errors import SimulationError

THREAD = np.arange(128)
LANE, WAVE = THREAD % 64, THREAD // 64 * 64


def each_thread(body, threads=128, target="gfx942", guard=None, **options):
    """What `%r` is in each thread. `%v` is 1000 more than the thread's number."""
    out, body = np.full(threads, -7, np.int32), f"{body}\nmemref.store %r, %out[%i] : $out"
    body = only(guard, body) if guard else body
    run(f"%v = arith.addi %t, %c1000 : i32\n{body}", threads, target=target, out=out, **options)
    return out


# Waves


def dpp(control, rows=15, banks=15, zeroes="false"):
    return f"%r = rocdl.update.dpp %c-1, %v with {control}, {rows}, {banks}, {zeroes} : i32"


@pytest.mark.parametrize(
    ("body", "source"),
    [
        ("%a = arith.muli %t, %c12 : i32\n%r = rocdl.ds_bpermute %a, %v : (i32, i32) -> i32", LANE * 3 % 64),
        (f"%r = rocdl.ds_swizzle %v, %c{16 << 10 | 31} : (i32, i32) -> i32", LANE ^ 16),
        (f"%r = rocdl.ds_swizzle %v, %c{3 << 5 | 24} : (i32, i32) -> i32", LANE // 8 * 8 + 3),
        (f"%r = rocdl.ds_swizzle %v, %c{0x801B} : (i32, i32) -> i32", LANE ^ 3),
        ("%r = rocdl.readfirstlane %v : i32", 0),
        ("%r = rocdl.readlane %v, %c37 : (i32, i32) -> i32", 37),
        (dpp(0xB1), LANE ^ 1),
        (dpp(0x123), LANE // 16 * 16 + (LANE - 3) % 16),
        (dpp(0x134), (LANE + 1) % 64),
        (dpp(0x140), LANE // 16 * 16 + 15 - LANE % 16),
        (dpp(0x141), LANE // 8 * 8 + 7 - LANE % 8),
        (dpp(0x155), LANE // 16 * 16 + 5),
    ],
)
def test_an_exchange_reads_a_lane_of_the_same_wave(body, source):
    np.testing.assert_array_equal(each_thread(body), 1000 + WAVE + source)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (dpp(0x112), np.where(LANE % 16 < 2, -1, 998 + THREAD)),
        (dpp(0x102, zeroes="true"), np.where(LANE % 16 > 13, 0, 1002 + THREAD)),
        (dpp(0x142, rows=0b1010), np.where(LANE // 16 % 2, 999 + THREAD // 16 * 16, -1)),
        (dpp(0x143, rows=0b1100), np.where(LANE > 31, 1031 + WAVE, -1)),
        (dpp(0xB1, banks=0b0100, zeroes="true"), np.where(LANE % 16 // 4 == 2, 1000 + (THREAD ^ 1), -1)),
    ],
)
def test_dpp_keeps_the_old_value_where_it_has_no_source_or_is_masked(body, expected):
    np.testing.assert_array_equal(each_thread(body), expected)


def test_lanes_that_are_off_or_missing_give_zero_and_are_not_first():
    other_half = "%l = arith.xori %t, %c32 : i32\n%a = arith.muli %l, %c4 : i32\n"
    out = each_thread(
        f"{other_half}%r = rocdl.ds_bpermute %a, %v : (i32, i32) -> i32", 96, guard="sge, %t, %c5"
    )
    assert out[5:].tolist() == [*range(1037, 1064), *[0] * 5, *range(1005, 1032), *[0] * 32]
    out = each_thread("%r = rocdl.readfirstlane %v : i32", 96, guard="sge, %t, %c5")
    assert out[5:].tolist() == [1005] * 59 + [1064] * 32


def test_a_wave_must_agree_on_the_lane_that_it_reads():
    with pytest.raises(SimulationError, match="a wave must agree"):
        each_thread("%r = rocdl.readlane %v, %t : (i32, i32) -> i32")


def test_a_ballot_has_a_bit_for_each_active_lane():
    out = np.zeros(96, np.uint64)
    body = """
        %p = arith.cmpi sge, %t, %c30 : i32
        %votes = rocdl.ballot %p : i64
        memref.store %votes, %out[%i] : $out"""
    run(only("ne, %t, %c33", body), 96, target="gfx942", out=out)
    assert (out[0], out[64]) == (2**64 - 2**30 - 2**33, 2**32 - 1)


def test_mbcnt_of_all_ones_is_the_lane():
    body = """
        %low = rocdl.mbcnt.lo %c-1, %c0 : (i32, i32) -> i32
        %r = rocdl.mbcnt.hi %c-1, %low : (i32, i32) -> i32"""
    np.testing.assert_array_equal(each_thread(body), LANE)


@pytest.mark.parametrize(
    ("ending", "left"), [("tile.exit", 100), ('llvm.call_intrinsic "llvm.amdgcn.endpgm"() : () -> ()', 64)]
)
def test_a_barrier_does_not_wait_for_threads_that_have_ended(ending, left):
    """`s_endpgm` takes the whole wave with it."""
    end = only("sge, %t, %c100", ending)
    out = each_thread(f"{end}rocdl.sched.barrier 0\namdgpu.lds_barrier\n%r = arith.addi %t, %block : i32")
    assert out.tolist() == [*range(left), *[-7] * (128 - left)]


def test_half_a_wave_cannot_wait_at_a_barrier():
    with pytest.raises(SimulationError, match="missed by threads 32-63"):
        run(only("slt, %t, %c32", "rocdl.barrier"), 64, target="gfx942")


def test_each_chip_has_its_own_amount_of_lds():
    run("", 64, target="gfx950", shared={"s": (160 * 1024, "i8")})
    with pytest.raises(SimulationError, match="at most 65536 shared bytes"):
        run("", 64, target="gfx942", shared={"s": (65 * 1024, "i8")})


# The sanitizer

RELEASE, ACQUIRE = (f'llvm.fence syncscope("workgroup") {order}\n' for order in ("release", "acquire"))
WAVE_BARRIER = 'llvm.call_intrinsic "llvm.amdgcn.wave.barrier"() : () -> ()'


def swap(order, distance):
    body = f"""
        memref.store %t, %s[%i] : $s
        {order}
        %j = arith.xori %i, %x{distance} : index
        %r = memref.load %s[%j] : $s"""
    return each_thread(body, shared={"s": (128, "i32")}, sanitize=True)


@pytest.mark.parametrize(
    ("order", "distance"),
    [
        ("amdgpu.lds_barrier", 64),
        ("rocdl.barrier", 64),
        (f"{RELEASE}rocdl.s.barrier\n{ACQUIRE}", 64),
        (WAVE_BARRIER, 32),
    ],
)
def test_a_barrier_with_fences_orders_accesses(order, distance):
    np.testing.assert_array_equal(swap(order, distance), THREAD ^ distance)


@pytest.mark.parametrize(
    ("order", "distance"),
    [
        ("", 1),
        (WAVE_BARRIER, 64),
        ("rocdl.s.barrier", 64),
        (f"{RELEASE}rocdl.s.barrier", 64),
        (f"{ACQUIRE}rocdl.s.barrier\n{RELEASE}", 64),
    ],
)
def test_anything_less_is_a_race(order, distance):
    with pytest.raises(SimulationError, match="race on `s`"):
        swap(order, distance)


def flag(release, acquire):
    """Each thread counts itself in, and waits until all 128 have."""
    return f"""
        %p = tile.address_of %flag[%x0] : $flag to !llvm.ptr<3>
        {release}
        %old = llvm.atomicrmw add %p, %c1 monotonic : !llvm.ptr<3>, i32
        scf.while : () -> () {{
          %seen = llvm.load %p atomic monotonic {{alignment = 4}} : !llvm.ptr<3> -> i32
          %waits = arith.cmpi slt, %seen, %c128 : i32
          scf.condition(%waits)
        }} do {{
          scf.yield
        }}
        {acquire}"""


def test_a_flag_orders_accesses_only_between_fences():
    def exchange(release, acquire):
        body = f"""
            memref.store %c0, %flag[%x0] : $flag
            rocdl.barrier
            memref.store %t, %s[%i] : $s
            {flag(release, acquire)}
            %j = arith.xori %i, %x64 : index
            %r = memref.load %s[%j] : $s"""
        return each_thread(body, shared={"s": (128, "i32"), "flag": (1, "i32")}, sanitize=True)

    np.testing.assert_array_equal(exchange(RELEASE, ACQUIRE), THREAD ^ 64)
    narrow = RELEASE.replace("workgroup", "wavefront")
    for fences in ((RELEASE, ""), ("", ACQUIRE), (ACQUIRE, RELEASE), (narrow, ACQUIRE)):
        with pytest.raises(SimulationError, match="race on `s`"):
            exchange(*fences)


# Buffers

RESOURCE = """
    %p = tile.address_of %a[%x2] : $a to !llvm.ptr<1>
    %stride = arith.constant 0 : i16
    %size = arith.constant {} : i64
    %rsrc = rocdl.make.buffer.rsrc %p, %stride, %size, %c159744 : !llvm.ptr<1> to !llvm.ptr<8>
    %bytes = arith.muli %t, %c4 : i32
"""


def test_a_buffer_reads_zero_and_drops_stores_out_of_range():
    a, b = np.arange(1, 41, dtype=np.int32), np.zeros(20, np.int32)
    body = """
        %at = arith.subi %t, %c3 : i32
        %r = amdgpu.raw_buffer_load %a[%at] : $a, i32 -> i32
        amdgpu.raw_buffer_store %v -> %b[%at] : i32 -> $b, i32"""
    assert each_thread(body, 64, a=a, b=b).tolist() == [0, 0, 0, *range(1, 41), *[0] * 21]
    assert b.tolist() == [*range(1003, 1023)]


def test_a_descriptor_has_its_own_start_and_size():
    a = np.arange(100, dtype=np.int32)
    body = f"""{RESOURCE.format(40)}
        %r = rocdl.raw.ptr.buffer.load %rsrc, %bytes, %c0, %c0 : i32
        rocdl.raw.ptr.buffer.store %v, %rsrc, %bytes, %c0, %c0 : i32"""
    assert each_thread(body, 64, a=a).tolist() == [*range(2, 12), *[0] * 54]
    assert a.tolist() == [0, 1, *range(1000, 1010), *range(12, 100)]


@pytest.mark.parametrize(
    ("size", "scalar", "type", "message"),
    [
        (40, 0, "vector<4xi32>", "by threads 7-9 starts in range and ends outside"),
        (40, 8, "i32", "by threads 8-9 starts in range and ends outside"),
        (2**31, 0, "i32", "out of bounds: thread 28 reads element 30 of `a`"),
    ],
)
def test_a_buffer_access_that_the_range_check_may_miss_is_reported(size, scalar, type, message):
    load = f"%r = rocdl.raw.ptr.buffer.load %rsrc, %bytes, %c{scalar}, %c0 : {type}"
    with pytest.raises(SimulationError, match=message):
        run(RESOURCE.format(size) + load, 64, target="gfx942", a=np.zeros(30, np.int32))


# 8-bit floats

ENCODINGS = [
    ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
    ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
    ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
    ("gfx950", "bf8", ml_dtypes.float8_e5m2),
]


@pytest.mark.parametrize(("target", "format", "dtype"), ENCODINGS)
def test_every_code_unpacks_as_the_chip_encodes_it(target, format, dtype):
    codes, out = np.arange(256, dtype=np.uint8), np.zeros((64, 4), np.float32)
    vector = f"vector<4x{'f8E4M3FN' if format == 'fp8' else 'f8E5M2'}>"
    body = f"""
        %word = memref.load %codes[%i] : $codes
        %one = vector.from_elements %word : vector<1xi32>
        %four = vector.bitcast %one : vector<1xi32> to {vector}
        %e0 = rocdl.cvt.f32.{format} %word[0] : f32
        %e1 = amdgpu.ext_packed_fp8 %four[1] : {vector} to f32
        %pair = rocdl.cvt.pk.f32.{format} %word[true] : vector<2xf32>
        %e:2 = vector.to_elements %pair : vector<2xf32>
        %all = vector.from_elements %e0, %e1, %e#0, %e#1 : vector<4xf32>
        %at = arith.muli %i, %x4 : index
        vector.store %all, %out[%at] : $out, vector<4xf32>"""
    run(body, 64, target=target, codes=codes.view(np.int32), out=out)
    np.testing.assert_array_equal(out.ravel(), codes.view(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("target", "format", "codes"),
    [
        ("gfx942", "fp8", [0x40, 0x42, 0x00, 0x80]),
        ("gfx942", "bf8", [0x40, 0x41, 0x00, 0x80]),
        ("gfx950", "fp8", [0x38, 0x3A, 0x80, 0x7F]),
        ("gfx950", "bf8", [0x3C, 0x3D, 0x80, 0x7C]),
    ],
)
def test_packing_rounds_to_even_and_does_not_saturate(target, format, codes):
    vector = f"vector<4x{'f8E4M3FNUZ' if format == 'fp8' else 'f8E5M2FNUZ'}>"
    loads = "".join(f"%a{n} = memref.load %a[%x{n}] : $a\n" for n in range(4))
    body = f"""{loads}
        %low = amdgpu.packed_trunc_2xfp8 %a0, %a1 into undef[word 0] : f32 to {vector}
        %one = vector.bitcast %low : {vector} to vector<1xi32>
        %old = vector.extract %one[0] : i32 from vector<1xi32>
        %r = rocdl.cvt.pk.{format}.f32 %a2, %a3 -> %old[true] : i32"""
    out = each_thread(body, 1, target, a=np.float32([1.0625, 1.1875, -0.0, 1e6]))
    assert out.view(np.uint8).tolist() == codes


def test_gfx90a_cannot_convert_8_bit_floats():
    with pytest.raises(SimulationError, match="gfx90a has no instructions for fp8"):
        run("%f = rocdl.cvt.f32.fp8 %t[0] : f32", 64, target="gfx90a")


def test_the_median_of_three_clamps_and_takes_nan_to_the_lower_bound():
    a = np.float32([-5, 0.5, 5, np.nan])
    body = """
        %low = arith.constant -1.0 : f32
        %high = arith.constant 2.0 : f32
        %value = memref.load %a[%i] : $a
        %clamped = rocdl.fmed3 %value, %low, %high : f32
        memref.store %clamped, %a[%i] : $a"""
    run(body, 4, target="gfx942", a=a)
    assert a.tolist() == [-1, 0.5, 2, -1]


# Banks


@pytest.mark.parametrize(
    ("target", "words", "places", "reads", "writes"),
    [
        ("gfx942", 1, LANE, 0, 0),
        ("gfx942", 1, LANE * 0, 0, 0),
        ("gfx942", 1, LANE * 2, 2, 2),
        ("gfx942", 1, LANE * 32, 62, 62),
        ("gfx950", 1, LANE * 32, 31, 31),
        ("gfx942", 2, LANE, 0, 0),
        ("gfx942", 2, LANE * 4, 12, 12),
        ("gfx942", 4, LANE, 0, 0),
        ("gfx950", 4, LANE, 0, 0),
        ("gfx942", 4, LANE * 8, 56, 56),
        # Lanes 0-3 read with 20-23, but write with 4-7.
        ("gfx942", 4, LANE // 4 * 8 + LANE % 4 + LANE // 16 % 2 * 4, 0, 8),
        ("gfx942", 4, LANE ^ (LANE // 16 % 2 * 4), 8, 0),
    ],
)
def test_bank_conflicts_are_counted_within_each_group_of_lanes(target, words, places, reads, writes):
    """`places` counts vectors, and `reads` and `writes` are each wave's lost cycles."""
    body = f"""
        %place = memref.load %places[%i] : $places
        %at = arith.index_cast %place : i32 to index
        %value = vector.load %s[%at] : $s, vector<{words}xi32> @1
        vector.store %value, %s[%at] : $s, vector<{words}xi32> @2"""
    places = (places * words).astype(np.int32)
    simulator = run(body, 128, 3, {"s": (4096, "i32")}, target=target, places=places)
    counts = {
        (where.line, kind): cycles for (where, kind), cycles in simulator.bank_conflicts["kernel"].items()
    }
    assert (counts.get((1, "read"), 0), counts.get((2, "write"), 0)) == (6 * reads, 6 * writes)
