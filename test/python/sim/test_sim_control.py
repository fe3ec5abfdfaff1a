"""Divergence, barriers, warp-level exchanges and memory checks."""

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import SOURCE, only, run

from tilec.errors import InternalError, SimulationError

THREADS = np.arange(96, dtype=np.int32)


def per_thread(body, threads=96, **options):
    """The i32 `%r` of each thread."""
    out = np.full(threads, -7, np.int32)
    run(f"{body}\nmemref.store %r, %O[%i] : $O", threads, O=out, **options)
    return out


def test_branch_results_are_merged_by_thread():
    body = """
        %odd = arith.trunci %t : i32 to i1
        %r = scf.if %odd -> i32 {
          %low = arith.cmpi slt, %t, %c40 : i32
          %inner = scf.if %low -> i32 { scf.yield %c1 : i32 } else { scf.yield %t : i32 }
          scf.yield %inner : i32
        } else { scf.yield %c2 : i32 }"""
    assert np.array_equal(per_thread(body), np.where(THREADS % 2, np.where(THREADS < 40, 1, THREADS), 2))


def test_each_thread_runs_its_own_number_of_iterations():
    body = """
        %r, %other = scf.for %k = %c0 to %t step %c3 iter_args(%a = %c0, %b = %c1) -> (i32, i32) : i32 {
          %sum = arith.addi %a, %k : i32
          scf.yield %b, %sum : i32, i32
        }"""

    def expected(stop, a=0, b=1):
        for k in range(0, stop, 3):
            a, b = b, a + k
        return a

    assert per_thread(body).tolist() == [expected(stop) for stop in THREADS]


def test_while_loop_counts_bits():
    body = """
        %rest, %r = scf.while (%v = %t, %n = %c0) : (i32, i32) -> (i32, i32) {
          %more = arith.cmpi ne, %v, %c0 : i32
          scf.condition(%more) %v, %n : i32, i32
        } do { ^bb0(%v: i32, %n: i32):
          %half = arith.shrui %v, %c1 : i32
          %next = arith.addi %n, %c1 : i32
          scf.yield %half, %next : i32, i32
        }"""
    assert per_thread(body).tolist() == [int(thread).bit_length() for thread in THREADS]


def test_exited_threads_do_nothing_and_no_barrier_waits_for_them():
    body = only("sge, %t, %c40", "nvvm.exit") + "nvvm.barrier\n%r = arith.addi %t, %c0 : i32"
    assert np.array_equal(per_thread(body), np.where(THREADS < 40, THREADS, -7))


def test_warps_meet_at_a_barrier_from_different_branches():
    reader = "nvvm.barrier id = %c1 number_of_threads = %c64\n%v = memref.load %s[%x0] : $s\n"
    reader += "memref.store %v, %O[%i] : $O"
    writer = "memref.store %c5, %s[%x0] : $s\nnvvm.barrier id = %c1 number_of_threads = %c64"
    out = np.zeros(64, np.int32)
    run(only("slt, %t, %c32", reader, writer), 64, shared={"s": (1, "i32")}, sanitize=True, O=out)
    assert out.tolist() == [5] * 32 + [0] * 32


def test_a_block_can_wait_for_a_later_one():
    wait = """
        scf.while : () -> () {
          %flag = llvm.load %F_pointer atomic acquire {alignment = 4} : !llvm.ptr<1> -> i32
          %unset = arith.cmpi eq, %flag, %c0 : i32
          scf.condition(%unset)
        } do { scf.yield } @7
        memref.store %c2, %F[%x1] : $F"""
    body, flags = only("eq, %block, %c0", wait, "memref.store %c1, %F[%x0] : $F"), np.zeros(2, np.int32)
    run(body, blocks=2, F=flags)
    assert flags.tolist() == [1, 2]
    with pytest.raises(SimulationError, match=r"(?s)deadlock.*a loop that changes nothing") as caught:
        run(body, blocks=1, F=np.zeros(2, np.int32))
    assert caught.value.line == 7


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (only("slt, %t, %c48", "nvvm.barrier @3"), "only part of a warp .* threads 48-63"),
        ("nvvm.barrier id = %c1 number_of_threads = %c96 @3", "(?s)deadlock.*64 of its 96 threads"),
        ("nvvm.barrier id = %c1 number_of_threads = %c48 @3", "multiple of 32"),
        ("nvvm.barrier id = %c16 @3", "numbered 0 to 15"),
        (
            only("slt, %t, %c32", "nvvm.barrier @3", "nvvm.barrier id = %c1"),
            "(?s)deadlock.*for threads 32-63",
        ),
        (only("slt, %t, %c8", "nvvm.bar.warp.sync %c-1 : i32 @3"), "waits for lanes that do not reach it"),
        ("%v = nvvm.shfl.sync idx %c15, %t, %c0, %c31 : i32 -> i32 @3", "its mask leaves out"),
        ("scf.for %k = %c0 to %c1 step %block : i32 {} @3", "step is not positive"),
        ('%ok = arith.cmpi ne, %t, %c9 : i32\ntile.assert %ok, "not nine" @3', "thread 9: not nine"),
        ("%v = memref.load %A[%i] : $A @3", "thread 60 reads element 60 of `A`, which has 60"),
        ("memref.store %t, %A[%x-1] : $A @3", "writes element -1 of `A`"),
        ("%v = vector.load %A[%x58] : $A, vector<4xi32> @3", "elements 58 to 61 of `A`"),
        ("%v = vector.load %A[%x2] : $A, vector<4xi32> @3", "not aligned to 16 bytes.*`A`"),
        ("memref.store %t, %s[%i] : $s @3", "thread 10 writes element 10 of `s`, which has 10"),
        (
            "%p = tile.address_of %s[%x10] : $s to !llvm.ptr<3>\n%v = llvm.load %p : !llvm.ptr<3> -> i32 @3",
            "element 10 of `s`",
        ),
        (
            """%r = memref.alloca() {tile.name = "r"} : memref<4xi32>
               %v = memref.load %r[%i] : memref<4xi32> @3""",
            "thread 4 reads element 4 of `r`",
        ),
        (
            """%too_many = arith.constant 999 : i64
               %B = tile.memref_at "B" %A_pointer, %too_many : !llvm.ptr<1> to $A
               %v = memref.load %B[%i] : $A @3""",
            "element 60 of `B`",
        ),
        (
            "%null = llvm.mlir.zero : !llvm.ptr<1>\n%v = llvm.load %null : !llvm.ptr<1> -> i32 @3",
            "out of bounds.*address 0x0",
        ),
    ],
)
def test_faults_name_the_line(body, message):
    with pytest.raises(SimulationError, match=message) as caught:
        run(body, 64, shared={"s": (10, "i32")}, A=np.zeros(60, np.int32))
    assert caught.value.where == (SOURCE, 3)


def test_an_unknown_op_is_named():
    with pytest.raises(InternalError, match=r"nvvm\.read\.ptx\.sreg\.clock") as caught:
        run("%v = nvvm.read.ptx.sreg.clock : i32 @4")
    assert caught.value.line == 4


def test_registers_and_shared_memory_start_as_garbage():
    out = np.zeros(2, np.float32)
    body = """
        %r = memref.alloca() : memref<1xf32>
        %a = memref.load %r[%x0] : memref<1xf32>
        %b = memref.load %s[%x0] : $s
        %both = vector.from_elements %a, %b : vector<2xf32>
        vector.store %both, %O[%x0] : $O, vector<2xf32>"""
    run(body, shared={"s": (1, "f32")}, O=out)
    assert np.isnan(out).all()


def test_registers_by_a_varying_index_and_through_a_pointer():
    body = """
        %m = memref.alloca() : memref<4xi8>
        %p = tile.address_of %m[%x0] : memref<4xi8> to !llvm.ptr
        llvm.store %c0, %p : i32, !llvm.ptr
        %j = arith.remui %i, %x4 : index
        %byte = arith.trunci %t : i32 to i8
        memref.store %byte, %m[%j] : memref<4xi8>
        %r = llvm.load %p : !llvm.ptr -> i32"""
    assert np.array_equal(per_thread(body), THREADS << 8 * (THREADS % 4))


@pytest.mark.parametrize(
    ("kind", "control", "expected"),
    [
        ("idx", 31, THREADS // 32 * 32 + 3),
        ("idx", 24 << 8 | 31, THREADS // 8 * 8 + 3),
        ("bfly", 31, THREADS ^ 3),
        ("up", 16 << 8, np.where(THREADS % 16 >= 3, THREADS - 3, THREADS)),
        ("down", 16 << 8 | 31, np.where(THREADS % 16 < 13, THREADS + 3, THREADS)),
    ],
)
def test_shuffles(kind, control, expected):
    body = f"%r = nvvm.shfl.sync {kind} %c-1, %t, %c3, %c{control} : i32 -> i32"
    assert np.array_equal(per_thread(body), expected)


def test_votes_and_election():
    low = "%low = arith.cmpi slt, %t, %c36 : i32\n"
    assert per_thread(low + "%r = nvvm.vote.sync ballot %c-1, %low -> i32")[::32].tolist() == [-1, 15, 0]
    for kind, expected in {"any": [1, 1, 0], "all": [1, 0, 0], "uni": [1, 0, 1]}.items():
        body = low + f"%v = nvvm.vote.sync {kind} %c-1, %low -> i1\n%r = arith.extui %v : i1 to i32"
        assert per_thread(body)[::32].tolist() == expected
    assert np.array_equal(
        per_thread("%v = nvvm.elect.sync -> i1\n%r = arith.extui %v : i1 to i32"), THREADS % 32 == 0
    )


def test_atomics_take_turns():
    counters = np.zeros(3, np.int32)
    body = """
        %j = arith.remui %i, %x3 : index
        %p = tile.address_of %C[%j] : $C to !llvm.ptr<1>
        %r = llvm.atomicrmw add %p, %c1 monotonic : !llvm.ptr<1>, i32"""
    assert np.array_equal(per_thread(body, C=counters), THREADS // 3)
    assert counters.tolist() == [32, 32, 32]


@pytest.mark.parametrize(
    ("operation", "expected"), [("max", 90), ("min", -5), ("umax", -1), ("umin", 0), ("xchg", 90)]
)
def test_atomics_read_the_sign_as_they_should(operation, expected):
    cell = np.ones(1, np.int32)
    body = f"""
        %v = arith.subi %t, %c5 : i32
        %r = llvm.atomicrmw {operation} %C_pointer, %v monotonic : !llvm.ptr<1>, i32"""
    run(body, 96, C=cell)
    assert cell[0] == expected


def test_vector_atomic_add_rounds_each_time():
    pair = np.array([200, 0], ml_dtypes.bfloat16)
    body = """
        %ones = arith.constant dense<[1.0, 2.0]> : vector<2xbf16>
        %old = llvm.atomicrmw fadd %P_pointer, %ones monotonic : !llvm.ptr<1>, vector<2xbf16>"""
    run(body, 96, P=pair)
    assert pair.tolist() == [256, 192]


def test_one_thread_wins_a_compare_and_swap():
    body = """
        %pair = llvm.cmpxchg %C_pointer, %c0, %c9 monotonic monotonic : !llvm.ptr<1>, i32
        %won = llvm.extractvalue %pair[1] : !llvm.struct<(i32, i1)>
        %r = arith.extui %won : i1 to i32"""
    assert np.array_equal(per_thread(body, C=np.zeros(1, np.int32)), THREADS == 0)


def test_print(capsys):
    run('%v = arith.subi %t, %c1 : i32\ntile.print "%d %u 100%%\\n"(%v, %v : i32, i32)', 2)
    assert capsys.readouterr().out == "-1 4294967295 100%\n0 0 100%\n"
