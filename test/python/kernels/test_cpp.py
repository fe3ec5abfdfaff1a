"""Calls of the author's C++. A GPU runs the C++, and the simulator runs each call's `meaning`."""

import re

import pytest
import torch
from harness import Runner, assert_equal, count, integers, remarks

import tilec
import tilec.language as T


@pytest.fixture
def ampere(device, disabling):
    return Runner("sm_80", device, disabling)


def is_inlined_in_registers(kernel):
    ptx = kernel.asm["ptx"]
    return ".func" not in ptx and ".local" not in ptx and "local memory: 0 bytes" in kernel.explain()


SCALARS = """
namespace mine {
template <int scale, bool negates, class T> TL_DEVICE T scaled(T x, float more = 1.0f) {
  return T((negates ? -scale : scale) * float(x) + more);
}
}
TL_DEVICE bool is_odd(int64_t x, signed char shift) { return x >> shift & 1; }
TL_DEVICE float4 reversed(float4 x) { return make_float4(x.w, x.z, x.y, x.x); }
TL_DEVICE __half2 swapped(__half2 x) { return __lowhigh2highlow(x); }
TL_DEVICE constexpr int length(const char *text) { return *text ? 1 + length(text + 1) : 0; }
"""


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_values_of_every_kind_pass_both_ways(run):
    @T.prim_func
    def main(
        H: T.Tensor((100, 2), "float16"), F: T.Tensor((100, 4), "float32"), L: T.Tensor((100,), "int64")
    ):
        with T.Kernel(1, threads=32, prelude=SCALARS):
            for i in T.Parallel(100):
                first = T.call_extern(
                    "float16", "mine::scaled<3, true>", H[i, 0], 0.5, meaning=lambda x, more: more - 3 * x
                )
                pair = T.float16x2([first, H[i, 1]])
                H[i, 0:2] = T.call_pure_extern(
                    "float16x2", "swapped", pair, meaning=lambda x: T.float16x2([x[1], x[0]])
                )
                F[i, 0:4] = T.call_extern(
                    "float32x4", "reversed", T.float32x4([F[i, n] for n in range(4)]),
                    meaning=lambda x: T.float32x4([x[3], x[2], x[1], x[0]]),
                )  # fmt: skip
                if T.call_extern("bool", "is_odd", L[i], T.int8(33), meaning=lambda x, n: x >> n & 1):
                    L[i] = T.call_extern("int32", "length", 'a "b"', meaning=len)

    h, f = integers(100, 2, dtype=torch.half, limit=9), integers(100, 4, limit=99)
    wide = integers(100, dtype=torch.int64, limit=2**40)
    expected = torch.stack([h[:, 1], 0.5 - 3 * h[:, 0]], 1), f.flip(1), wide.where(wide >> 33 & 1 == 0, 5)
    kernel = run.like_serial_reading(main, h, f, wide)
    for actual, wanted in zip((h, f, wide), expected, strict=True):
        assert_equal(actual, wanted)
    assert run.is_amd or is_inlined_in_registers(kernel)


DECODE = """
template <class Packed, class Real> __device__ void decode(Packed *from, Real *to, const int count = 8) {
  uint word = *reinterpret_cast<uint *>(from);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    uint nibble;
    asm volatile("bfe.u32 %0, %1, %2, 4;" : "=r"(nibble) : "r"(word), "r"(4 * i));
    to[i] = Real(nibble);
  }
}
"""


@T.macro
def decode(source, target):
    for i in T.unroll(8):
        target[i] = source[i // 2] >> i % 2 * 4 & 15


def test_a_helper_on_registers_leaves_a_pipeline_its_producer(hopper):
    @T.prim_func
    def main(A: T.Tensor((64, 256), "float16"), B: T.Tensor((64, 128), "uint8"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            T.import_source(DECODE)
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            packed, c = T.alloc_shared((64, 32), "uint8"), T.alloc_fragment((64, 64), "float32")
            own, decoded = T.alloc_local(16, "uint8"), T.alloc_local((4, 8), "float16")
            row, half = divmod(T.get_thread_binding(), 2)
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 32], packed)
                for j in T.vectorized(16):
                    own[j] = packed[row, half * 16 + j]
                for j in T.serial(4):
                    source, target = T.access_ptr(own[j * 4], "r"), T.address_of(decoded[j, 0])
                    T.call_extern("handle", "decode", source, target, meaning=decode)
                for j in T.vectorized(32):
                    b[row, half * 32 + j] = decoded[j // 8, j % 8]
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b, c = (
        integers(64, 256, dtype=torch.half),
        integers(64, 128, dtype=torch.uint8, limit=255),
        integers(64, 64),
    )
    kernel = hopper(main, a, b, c)
    assert_equal(c, a.float() @ torch.stack([b & 15, b >> 4], 2).flatten(1).float().T)
    assert "and a producer" in kernel.explain() and is_inlined_in_registers(kernel)


NEIGHBOURS = """
TL_DEVICE void put(float *row, const float *from) {
  int thread = threadIdx.x + blockDim.x * threadIdx.y;
  row[thread] = from[blockIdx.y * 64 + thread] + gridDim.y;
}
TL_DEVICE float across(float *row) { return row[63 - threadIdx.x - blockDim.x * threadIdx.y]; }
"""


def test_barriers_go_where_the_functions_write_and_nowhere_else(ampere):
    @T.prim_func
    def main(A: T.Tensor((192,)), B: T.Tensor((3, 64))):
        with T.Kernel(1, 3, threads=(16, 4), prelude=NEIGHBOURS) as (_, block):
            row, thread = (
                T.alloc_shared(64, "float32"),
                T.get_thread_binding(0) + 16 * T.get_thread_binding(1),
            )

            def put(row, source):
                row[thread] = source[block * 64 + thread] + 3

            T.call_extern("handle", "put", row.data, A.data, meaning=put)
            first = T.call_extern(
                "float32", "across", row.access_ptr("rw"), meaning=lambda row: row[63 - thread]
            )
            second = T.call_extern("float32", "across", row, meaning=lambda row: row[63 - thread])
            B[block, thread] = first + second

    a, b = integers(192, limit=99), torch.zeros(3, 64)
    kernel = ampere(main, a, b)
    assert_equal(b, 2 * (a.view(3, 64).flip(1) + 3))
    steps = re.findall(r"st\.shared|ld\.shared|bar(?=\.sync|rier\.)|ld\.global", kernel.asm["ptx"])
    assert steps == ["ld.global", "st.shared", "bar", "ld.shared"], "the second call repeats the first"


REFERENCES = """
template <class T> TL_DEVICE void twice(T &x) { x += x; }
TL_DEVICE void shift(int *to, const int *from) { to[0] = from[0]; to[1] = from[0] + 1; }
TL_DEVICE void bump(int *array, int at) { array[at] += 100; }
"""


def test_references_and_overlapping_pointers_reach_the_callers_elements(ampere):
    def twice(place):
        return lambda value: place[0].store(place[1:], 2 * value)

    def shift(target, source):
        target[0] = source[0]
        target[1] = source[0] + 1

    def bump(array, at):
        array[at] += 100

    @T.prim_func
    def main(A: T.Tensor((32, 4), "int32"), F: T.Tensor((64, 3))):
        with T.Kernel(1, threads=32, prelude=REFERENCES):
            thread, own, tile = (
                T.get_thread_binding(),
                T.alloc_local(4, "int32"),
                T.alloc_fragment((64, 3), "float32"),
            )
            T.call_extern("handle", "twice", A[thread, 1], meaning=twice((A, thread, 1)))
            T.copy(A[thread, :], own)
            T.call_extern("handle", "twice", own[0], meaning=twice((own, 0)))
            T.call_extern("handle", "shift", T.address_of(own[2]), own.data, meaning=shift)
            T.call_extern("handle", "bump", T.address_of(own[thread % 2 + 1]), thread % 3 - 1, meaning=bump)
            T.copy(own, A[thread, :])
            T.copy(F, tile)
            for i, j in T.Parallel(64, 3):
                T.call_extern("handle", "twice", tile[i, j], meaning=twice((tile, i, j)))
            T.copy(tile, F)

    a, f, threads = integers(32, 4, dtype=torch.int32, limit=9), integers(64, 3, limit=9), torch.arange(32)
    expected, doubled = torch.stack([2 * a[:, 0], 2 * a[:, 1], 2 * a[:, 0], 2 * a[:, 0] + 1], 1), 2 * f
    expected[threads, threads % 2 + threads % 3] += 100
    kernel = ampere(main, a, f)
    assert_equal(a, expected)
    assert_equal(f, doubled)
    assert "`bump` keeps an array in local memory" in remarks(kernel)


def test_a_reference_does_not_reach_an_element_through_a_name():
    @T.prim_func
    def main(A: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=REFERENCES):
            x = A[T.get_thread_binding()]
            T.call_extern("handle", "twice", x)

    with pytest.raises(tilec.CompileError, match="twice"):
        tilec.compile(main, target="sm_80")


POSITIONS = """
// Adds to each element of an accumulator its row and column, by the order of the instruction's registers.
template <int rows, int columns, int row_step>
TL_DEVICE void add_positions(float *sums, int row, int column) {
#pragma unroll
  for (int i = 0; i < rows * columns * 4; ++i)
    sums[i] += 1000 * (row + i / (4 * columns) * row_step + i / 2 % 2 * 8 + threadIdx.x % 32 / 4) +
               column + i / 4 % columns * 8 + threadIdx.x % 4 * 2 + i % 2;
}
"""


@pytest.mark.parametrize(
    ("target", "name", "origin"),
    [
        ("sm_90a", "add_positions<2, 8, 64>", lambda warp: (warp // 4 * 128 + warp % 4 * 16, 0)),
        ("sm_80", "add_positions<8, 2, 16>", lambda warp: (warp % 2 * 128, warp // 2 * 16)),
    ],
    indirect=["target"],
)
def test_an_accumulators_registers_are_where_tilelang_has_them(run, name, origin):
    policy = T.GemmWarpPolicy.FullRow if run.target == "sm_90a" else T.GemmWarpPolicy.Square

    @T.prim_func
    def main(A: T.Tensor((256, 32), "float16"), B: T.Tensor((32, 64), "float16"), C: T.Tensor((256, 64))):
        with T.Kernel(1, threads=256, prelude=POSITIONS):
            a, b = T.alloc_shared((256, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((256, 64), "float32")

            @T.macro
            def add_positions(sums, row, column):
                for i, j in T.Parallel(256, 64):
                    c[i, j] += 1000 * i + j

            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True, policy=policy)
            T.call_extern("handle", name, c.data, *origin(T.get_warp_idx()), meaning=add_positions)
            T.copy(c, C)

    a, b, c = integers(256, 32, dtype=torch.half), integers(32, 64, dtype=torch.half), torch.zeros(256, 64)
    kernel = run(main, a, b, c)
    assert_equal(c, a.float() @ b.float() + 1000 * torch.arange(256)[:, None] + torch.arange(64))
    assert is_inlined_in_registers(kernel) and "passes through shared memory" not in remarks(kernel)


ROW_SUMS = """
TL_DEVICE float row_sum(const half_t *tile) {
  float sum = 0;
  for (int i = 0; i < 32; ++i)
    sum += (i + 1) * tile[threadIdx.x * 32 + i];
  return sum;
}
TL_DEVICE float *at(float *array, int index) { return array + index; }
TL_DEVICE void put(void *address, float x) { *static_cast<float *>(address) = x; }
"""


@pytest.mark.parametrize(
    ("target", "load"), [("sm_90a", "TMA load"), ("sm_80", "cp.async")], indirect=["target"]
)
def test_a_tile_that_a_function_reads_is_row_major_and_still_loaded_ahead(run, load):
    @T.prim_func
    def main(A: T.Tensor((128, 256), "float16"), B: T.Tensor((128,))):
        with T.Kernel(1, threads=128, prelude=ROW_SUMS):
            tile, thread = T.alloc_shared((128, 32), "float16"), T.get_thread_binding()
            total = T.alloc_var("float32", init=0)

            def row_sum(start):
                return sum((i + 1) * T.float32(start[thread * 32 + i]) for i in range(32))

            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[0, k * 32], tile)
                total += T.call_extern("float32", "row_sum", tile.access_ptr("r"), meaning=row_sum)
            B[thread] = total

    a, b = integers(128, 256, dtype=torch.half), torch.zeros(128)
    assert load in run(main, a, b).explain()
    assert_equal(b, a.float() @ (torch.arange(256.0) % 32 + 1))


def test_what_has_no_meaning_runs_on_a_gpu_and_is_refused_by_name_in_the_simulator(ampere):
    @T.prim_func
    def main(A: T.Tensor((32,))):
        with T.Kernel(1, threads=32, prelude=ROW_SUMS):
            thread = T.get_thread_binding()
            T.call_extern("handle", "put", T.call_extern("handle", "at", A, 31 - thread), thread)

    a = torch.zeros(32)
    for backend in ("sim", "reference"):
        with pytest.raises(tilec.SimulationError, match=r"test_cpp.py:\d+: `at` is C\+\+.*`meaning`"):
            tilec.compile(main, target="sm_80", execution_backend=backend)(a)
    if ampere.device == "cuda":
        ampere(main, a)
        assert_equal(a, torch.arange(32).flip(0))


WHOLE = """
extern "C" __global__ void __launch_bounds__(64) main_kernel(const half *X, float *Y, int n) {
  __shared__ float row[64];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  row[threadIdx.x] = X[i];
  __syncthreads();
  if (i >= n)
    return;
  Y[i] = row[63 - threadIdx.x];
}
"""


def test_a_source_kernel_gets_the_programs_parameters_by_name(ampere):
    @T.prim_func
    def main(n: T.int32, Y: T.Tensor((128,)), X: T.Tensor((128,), "float16")):
        T.CUDASourceCodeKernel(2, threads=64, source_code_or_path=WHOLE)

    x, y = integers(128, dtype=torch.half, limit=99), torch.zeros(128)
    kernel = tilec.compile(main, target="sm_80")
    assert kernel.asm["cubin"] and ".func" not in kernel.asm["ptx"]
    if ampere.device == "cuda":
        ampere(main, 100, y, x)
        assert_equal(y, x.view(2, 64).flip(1).flatten() * (torch.arange(128) < 100))


VARIABLES = """
__constant__ int squares[4] = {0, 1, 4, 9};
__noinline__ __device__ int square(int x) { return squares[x & 3]; }
__device__ int block_sum(int x) {
  __shared__ int partial[2];
  for (int lanes = 16; lanes; lanes /= 2)
    x += __shfl_xor_sync(~0u, x, lanes);
  __syncthreads();
  partial[threadIdx.x / 32] = x;
  __syncthreads();
  if (x < 0) {
    printf("negative: %d", x);
    return 0;
  }
  return partial[0] + partial[1];
}
"""


def test_a_function_may_have_variables_barriers_and_calls_of_its_own(hopper):
    @T.prim_func
    def main(A: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=64, prelude=VARIABLES):
            thread, row = T.get_thread_binding(), T.alloc_shared(64, "int32")

            @T.macro
            def block_sum(x):
                row[thread], total = x, T.alloc_var("int32", init=0)
                for other in T.serial(64):
                    total += row[other]
                return total

            for i in T.unroll(2):
                square = T.call_extern("int32", "square", A[i, thread], meaning=lambda x: (x & 3) * (x & 3))
                A[i, thread] = T.call_extern("int32", "block_sum", square, meaning=block_sum)
            if A[0, thread] < 0:
                T.print(thread)

    a = integers(2, 64, dtype=torch.int32, limit=99)
    expected = ((a & 3) ** 2).sum(1, keepdim=True).expand(2, 64)
    assert hopper(main, a).asm["cubin"]
    assert_equal(a, expected)


def test_the_authors_function_wins_over_a_built_in_and_cudas_others_need_no_source(ampere):
    @T.prim_func
    def main(A: T.Tensor((32,), "uint32"), B: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            T.import_source("TL_DEVICE int max(int a, int b, int c) { return max(a, max(b, c)) + 1; }")
            thread = T.get_thread_binding()
            B[thread] = T.call_extern("int32", "max", thread, 7, 9, meaning=lambda a, b, c: T.max(a, c) + 1)
            A[thread] = T.call_extern("uint32", "__isGlobal", A.data, meaning=lambda pointer: 1)

    a, b = torch.zeros(32, dtype=torch.uint32), torch.zeros(32, dtype=torch.int32)
    assert count(ampere(main, a, b), "T.call_extern of") == 2
    assert_equal(b, torch.arange(32).clamp(min=9) + 1)
    assert_equal(a, torch.ones(32))
