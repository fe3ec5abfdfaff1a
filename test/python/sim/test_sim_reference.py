"""The reference interpreter, mostly on hand-written `tile` IR."""

import re

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import small_integers

import tilec
import tilec.language as T
from tilec.dtypes import dtype
from tilec.errors import ArgumentError, SimulationError
from tilec.plan import Allocation
from tilec.sim.reference import Interpreter


def interpret(body, **tensors):
    """`%c5` is the i32 5. `alloc name scope 4xf32` declares a buffer, and `$name` is its type."""
    types, lines = {}, []
    for name, array in tensors.items():
        shape = "".join(f"{size}x" for size in array.shape)
        types[name] = f"memref<{shape}{dtype(array.dtype).mlir}, #tile.scope<global>>"
        sizes = ", ".join(f"%c{size}" for size in array.shape)
        strides = ", ".join(f"%c{stride // array.itemsize}" for stride in array.strides)
        lines.append(
            f'%{name} = tile.tensor "{name}" %{name}_pointer : !tile.ptr'
            f" sizes [{sizes}] strides [{strides}] : ${name}"
        )

    def allocate(match):
        types[match[1]] = f"memref<{match[3]}, #tile.scope<{match[2]}>>"
        return f'%{match[1]} = tile.alloc "{match[1]}" : ${match[1]}'

    body = re.sub(r"alloc (\w+) (\w+) (\w+)", allocate, "\n".join([*lines, body]))
    body = re.sub(r"\$(\w+)", lambda match: types[match[1]], body)
    body = re.sub(r"(global|shared)<(\w+)>", r"memref<\2, #tile.scope<\1>>", body)
    constants = "\n".join(f"%c{n} = arith.constant {n} : i32" for n in set(re.findall(r"%c(-?\d+)", body)))
    parameters = ", ".join(f"%{name}_pointer: !tile.ptr" for name in tensors)
    allocations = [Allocation(name, array.ctypes.data, array.nbytes) for name, array in tensors.items()]
    text = f"func.func @main({parameters}) {{\n{constants}\n{body}\nreturn\n}}"
    Interpreter(text).run([allocation.address for allocation in allocations], allocations)


def kernel(body, blocks=1, threads=32):
    return f"tile.kernel [%b] in [%c{blocks}] {{\n%t = tile.thread_id\n{body}\n}} {{threads = {threads}}}\n"


def test_gemm_with_ragged_edges():
    a, b = small_integers((20, 40), np.float16, 1), small_integers((8, 40), np.float16, 2)
    guarded = np.full((24, 8), 99, ml_dtypes.bfloat16)
    body = """
        alloc a shared 16x16xf16
        alloc w shared 8x16xf16
        alloc acc fragment 16x8xf32
        %row = arith.muli %b, %c16 : i32
        tile.pipeline %k = %c0 to %c3 {
          %at = arith.muli %k, %c16 : i32
          %from_a = tile.slice %A[%row, %at] dims [0, 1] : $A to global<16x16xf16>
          %from_b = tile.slice %B[%c0, %at] dims [0, 1] : $B to global<8x16xf16>
          tile.copy %from_a to %a : global<16x16xf16> to $a
          tile.copy %from_b to %w : global<8x16xf16> to $w
          %first = arith.cmpi eq, %k, %c0 : i32
          tile.gemm %a, %w into %acc clear %first {transpose_b} : $a, $w, $acc
        } {stages = 2}
        %to = tile.slice %C[%row, %c0] dims [0, 1] : $C to global<16x8xbf16>
        tile.copy %acc to %to : $acc to global<16x8xbf16>"""
    interpret(kernel(body, blocks=2), A=a, B=b, C=guarded[:20])
    assert np.array_equal(guarded[:20], (a @ b.T).astype(guarded.dtype)) and (guarded[20:] == 99).all()


@pytest.mark.parametrize(
    ("operation", "shape", "expected"),
    [
        ("reduce <add> %x to %y dim 1", (3,), lambda a: a.sum(1)),
        ("reduce <add> %x to %y dim 0 {accumulate}", (7,), lambda a: a.sum(0) + 100),
        ("reduce <min> %x to %y dim 1 {absolute}", (3,), lambda a: abs(a).min(1)),
        ("scan <add> %x to %y dim 1", (3, 7), lambda a: a.cumsum(1)),
        ("scan <max> %x to %y dim 0 {reverse}", (3, 7), lambda a: np.maximum.accumulate(a[::-1])[::-1]),
    ],
)
def test_reductions_and_scans_work_in_the_target_type(operation, shape, expected):
    a, out = small_integers((3, 7), np.int8) * 40, np.zeros(shape, np.int32)
    body = f"""
        alloc x fragment 3x7xi8
        alloc y fragment {"x".join(map(str, shape))}xi32
        tile.copy %A to %x : $A to $x
        tile.fill %c100, %y : $y
        tile.{operation} : $x to $y
        tile.copy %y to %O : $y to $O"""
    interpret(kernel(body), A=a, O=out)
    assert np.array_equal(out, expected(a.astype(int)))


def test_iterations_that_share_a_variable_do_not_disturb_each_other():
    out = np.zeros(100, np.int32)
    body = """
        alloc v local i32
        tile.parallel [%i] in [%c100] {
          tile.store %c0, %v[] : $v
          scf.for %j = %c0 to %i step %c1 : i32 {
            %old = tile.load %v[] : $v
            %new = arith.addi %old, %j : i32
            tile.store %new, %v[] : $v
          }
          %sum = tile.load %v[] : $v
          tile.store %sum, %O[%i] : $O
        }"""
    interpret(kernel(body), O=out)
    assert out.tolist() == [sum(range(i)) for i in range(100)]


def test_an_atomic_happens_once_for_each_iteration_and_each_thread():
    counts = np.zeros(2, np.int32)
    body = """
        tile.parallel [%i, %j] in [%c7, %c11] { %x = tile.atomic <add> %c1, %O[%c0] : $O }
        %y = tile.atomic <add> %c1, %O[%c1] : $O
        %dropped = tile.atomic <add> %c1, %O[%c2] : $O"""
    interpret(kernel(body, blocks=2, threads=48), O=counts)
    assert counts.tolist() == [2 * 77, 2 * 48]


def test_threads_branch_loop_and_exit_by_themselves():
    out = np.full(32, -1, np.int32)
    body = """
        alloc v local i32
        tile.store %t, %v[] : $v
        scf.while : () -> () {
          %x = tile.load %v[] : $v
          %more = arith.cmpi sge, %x, %c5 : i32
          scf.condition(%more)
        } do {
          %x = tile.load %v[] : $v
          %done = arith.cmpi sgt, %x, %c20 : i32
          scf.if %done { tile.exit }
          %less = arith.subi %x, %c5 : i32
          tile.store %less, %v[] : $v
          scf.yield
        }
        %odd = arith.trunci %t : i32 to i1
        %r = scf.if %odd -> i32 {
          %x = tile.load %v[] : $v
          scf.yield %x : i32
        } else { scf.yield %c9 : i32 }
        tile.store %r, %O[%t] : $O"""
    interpret(kernel(body), O=out)
    assert out.tolist() == [-1 if t > 20 else t % 5 if t % 2 else 9 for t in range(32)]


def test_shuffle_and_ballot():
    out = np.zeros((2, 64), np.int32)
    body = """
        %next = tile.shuffle <down> %t, %c1 mask %c-1 width 8 : i32
        %low = arith.cmpi slt, %t, %c35 : i32
        %votes = tile.ballot %low mask %c-1
        tile.store %next, %O[%c0, %t] : $O
        tile.store %votes, %O[%c1, %t] : $O"""
    interpret(kernel(body, threads=64), O=out)
    assert out.tolist() == [[t + (t % 8 < 7) for t in range(64)], [-1] * 32 + [7] * 32]


def test_a_view_as_four_bit_elements_reads_low_bits_first():
    packed, nibbles = np.array([0x21, 0xF8], np.uint8), np.zeros(4, np.int32)
    body = """
        alloc s shared 2xui8
        tile.copy %P to %s : $P to $s
        %v = tile.view %s : $s to shared<4xi4>
        tile.copy %v to %O : shared<4xi4> to $O
        tile.parallel [%i] in [%c3] {
          %x = arith.trunci %i : i32 to i4
          tile.store %x, %v[%i] : shared<4xi4>
        }
        tile.copy %s to %P : $s to $P"""
    interpret(kernel(body), P=packed, O=nibbles)
    assert nibbles.tolist() == [1, 2, -8, -1] and packed.tolist() == [0x10, 0xF2]


def test_each_thread_copies_to_its_own_local_buffer():
    a, out = np.arange(64, dtype=np.int32).reshape(32, 2), np.zeros(32, np.int32)
    body = """
        alloc own local 2xi32
        %row = tile.slice %A[%t, %c0] dims [1] : $A to global<2xi32>
        tile.copy %row to %own : global<2xi32> to $own
        %x = tile.load %own[%c1] : $own
        tile.store %x, %O[%t] : $O"""
    interpret(kernel(body), A=a, O=out)
    assert np.array_equal(out, a[:, 1])


def test_kernels_share_scratch_and_see_padding_and_remapping():
    a, out = np.arange(6, dtype=np.int32).reshape(2, 3), np.zeros((2, 4), np.int32)
    host = """
        %bytes = arith.constant 24 : i64
        %scratch = tile.scratch %bytes
        %W = tile.tensor "W" %scratch : !tile.ptr sizes [%c2, %c3] strides [%c3, %c1] {padding = 7 : i32} : $A
        %columns = tile.remap %W : $A {
        ^bb0(%row: i32, %column: i32):
          %start = arith.muli %column, %c2 : i32
          %offset = arith.addi %start, %row : i32
          tile.yield %offset : i32
        }
    """
    second = "%wide = tile.slice %W[%c0, %c0] dims [0, 1] : $A to $O\ntile.copy %wide to %O : $O to $O"
    interpret(host + kernel("tile.copy %A to %columns : $A to $A") + kernel(second), A=a, O=out)
    assert out.tolist() == [[0, 3, 1, 7], [4, 2, 5, 7]]


def test_a_failed_host_assertion_launches_nothing():
    out = np.zeros(1, np.int32)
    with pytest.raises(ArgumentError, match="never"):
        interpret(
            kernel("tile.fill %c1, %O : $O") + '%no = arith.constant false\ntile.assert %no, "never"', O=out
        )
    assert out[0] == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%x = tile.load %s[%c0, %t] : $s LINE", r"element \[0, 8\] of `s`, which has shape \[4, 8\]"),
        ("%low = arith.cmpi slt, %t, %c4 : i32\nscf.if %low { tile.fill %c0, %s : $s LINE }", "4 reach it"),
        (
            "scf.while : () -> () { %yes = arith.constant true\nscf.condition(%yes) } do { scf.yield } LINE",
            "never ends",
        ),
    ],
)
def test_faults_name_the_line(body, message):
    with pytest.raises(SimulationError, match=message) as caught:
        interpret(kernel("alloc s shared 4x8xi32\n" + body.replace("LINE", 'loc("kernel.py":5:1)')))
    assert caught.value.where == ("kernel.py", 5)


def fetching(is_wait_first):
    @T.prim_func
    def main(A: T.Tensor((3, 64)), B: T.Tensor((3, 64))):
        with T.Kernel(1, threads=64):
            tile, full = T.alloc_shared((64,), "float32"), T.alloc_barrier([32, 64])
            for k in range(3):
                if is_wait_first:
                    T.barrier_wait(full[1], k)
                T.tma_copy(A[k, :], tile, barrier=full[1])
                T.barrier_arrive(full[1])
                T.barrier_wait(full[1], k)
                T.copy(tile, B[k, :])

    return tilec.compile(main, execution_backend="reference")


def test_a_wait_passes_if_its_arrivals_come_before_it():
    a, b = np.arange(192, dtype=np.float32).reshape(3, 64), np.zeros((3, 64), np.float32)
    fetching(is_wait_first=False)(a, b)
    np.testing.assert_array_equal(b, a)
    with pytest.raises(SimulationError, match="waits for arrivals that come later") as caught:
        fetching(is_wait_first=True)(a, b)
    assert "T.barrier_wait" in str(caught.value)
