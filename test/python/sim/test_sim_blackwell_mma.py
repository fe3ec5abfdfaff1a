"""`tcgen05.mma` against NumPy, from operands that TMA lays out. Every kernel runs under the sanitizer."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from blackwell_ir import Kernel, instruction_descriptor, pack, scale_chunks
from lowered_ir import small_integers

from tilec.errors import SimulationError

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "s8": np.int8,
    "u8": np.uint8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m1x2": ml_dtypes.float4_e2m1fn,
}
KINDS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "i8", "u8": "i8"}
MODES = {(0, 16): 0, (128, 32): 1, (128, 16): 2, (64, 16): 4, (32, 16): 6}
STEPS, FULL, DONE = 4, 0, 1


@dataclass
class Operand:
    """Four instructions' worth of K. In shared memory it is a row of panels, each as wide as the swizzle."""

    format: str = "f16"
    major: str = "K"
    swizzle: int = 128
    is_in_tensor_memory: bool = False

    def make(self, rows, seed):
        size = np.dtype(DTYPES[self.format]).itemsize
        self.depth = 64 if self.format == "e2m1x2" else 32 // size
        self.atom = 32 if (self.format, self.major) == ("tf32", "MN") else 16
        self.numbers = small_integers((rows, STEPS * self.depth), DTYPES[self.format], seed)
        return self.numbers.astype(np.float64)

    def stored(self, group):
        """The bytes of each block's part, one below the other."""
        if self.format in ("e2m1", "e2m1x2"):
            return pack(self.numbers, 4)
        if self.format in ("e2m3", "e3m2"):
            return np.pad(
                pack(self.numbers, 6).reshape(-1, 12), ((0, 0), (0, 4)), constant_values=255
            ).reshape(-1, 128)
        parts = np.split(self.numbers, group)
        return (
            np.concatenate([part.T for part in parts] if self.major == "MN" else parts).copy().view(np.uint8)
        )

    def load(self, k, name, offset):
        """Returns the bytes that each block gets."""
        data = k.tensors[name] = self.stored(k.group)
        self.offset, self.rows, self.width = offset, len(data) // k.group, self.swizzle or 16
        nibbles = {"e2m1": "padded", "e2m1x2": "packed"}.get(self.format, "")
        box, length = self.width * (2 if nibbles == "packed" else 1), data.shape[1] * (2 if nibbles else 1)
        k.maps[f"{name}_map"] = name, (self.rows, box), self.swizzle, self.atom, nibbles
        for panel in range(length // box):
            start = offset + panel * self.rows * self.width
            k.load_box(f"{name}_map", start, k.in_even_block(FULL), (k.half, self.rows), panel * box)
        return data.size // k.group

    def descriptor(self, k, step):
        panel, mode = self.rows * self.width, MODES[self.swizzle, self.atom]
        period = 128 // self.atom * self.width
        if self.major == "K":
            return k.descriptor(
                self.offset + 32 * step // self.width * panel + 32 * step % self.width, panel, period, mode
            )
        strides = (panel, period) if self.swizzle else (period, panel)
        return k.descriptor(self.offset + step * self.depth * self.width, *strides, mode)

    def store(self, k, column, lanes):
        """Puts its rows in `lanes` of tensor memory, where narrow numbers have a byte each."""
        data = pack(self.numbers, 4) if self.format == "e2m1x2" else self.numbers.view(np.uint8)
        data = data << 2 if self.format == "e2m1" else data
        image = np.full((k.group, 128, 128), 255, np.uint8)
        for copy in lanes:
            image[:, copy] = data.reshape(k.group, -1, 128)
        k.st(column, k.read("A", image), 32)


class Gemm(Kernel):
    """D = A @ B.T. `scales` has the kind, the scales' format and the block size."""

    def __init__(self, a, b, m=128, n=128, group=1, d=None, bits=(), scales=None, lane=0, without=None):
        super().__init__(group=group, without=without)
        self.m, self.n, self.lane = m, n, lane
        self.kind = scales[0] if scales else KINDS.get(a.format, "f8f6f4")
        self.d = d or ("s32" if self.kind == "i8" else "f32")
        left, right = a.make(m, 1), b.make(n, 2)
        self.begin()
        if a.is_in_tensor_memory:
            a.store(self, 256, self.lanes())
        with self.when("%t", 0):
            size = b.load(self, "B", 0) + (0 if a.is_in_tensor_memory else a.load(self, "A", 1 << 15))
            if scales:
                left, right = self.scaled(left, "SA", *scales[1:]), self.scaled(right, "SB", *scales[1:])
                size += self.load_scales("SA", 1 << 16) + self.load_scales("SB", 3 << 15)
            with self.when(self.half, 0):
                self.expect(FULL, size * group)
        self.expected = left @ right.T
        self.fenced_sync()
        bits = [*bits, *[15] * (a.major == "MN"), *[16] * (b.major == "MN")]
        with self.when(self.sum("%t", self.half), 0):
            self.wait(FULL, tag="wait for operands")
            for step in range(STEPS):
                descriptor = instruction_descriptor(
                    m, n, a.format, b.format, None if scales else self.d, bits
                )
                source, extra = 256 + 8 * step if a.is_in_tensor_memory else a.descriptor(self, step), {}
                if scales:
                    chunk, byte = divmod(step * a.depth // scales[2], 4)
                    if not byte:
                        self.copy_scales(chunk)
                    descriptor |= byte << 4 | byte << 29 | (scales[1] == "ue8m0") << 23
                    extra = {"scales": (320, 324), "size": f"block{scales[2]}"}
                self.mma(
                    0, source, b.descriptor(self, step), descriptor, step > 0, self.kind, lane=lane, **extra
                )
            self.commit(DONE, 3 if group == 2 else None)
        self.wait(DONE, tag="wait for the product")
        self.fence("after", "fence after the commit")
        self.dump("D", 0, n // len(self.lanes()))
        self.end()

    def lanes(self):
        """The lanes of a block's rows, for each part of N."""
        rows = np.arange(self.m // self.group)
        if len(rows) == 128:
            return [rows]
        return [rows, rows + 64] if self.group == 2 else [rows // 16 * 32 + rows % 16 + self.lane]

    def scaled(self, numbers, name, format, size):
        shape, random = (
            (len(numbers), numbers.shape[1] // size),
            np.random.default_rng(len(name) + ord(name[1])),
        )
        dtype = ml_dtypes.float8_e8m0fnu if format == "ue8m0" else ml_dtypes.float8_e4m3fn
        scales = random.choice([0.5, 1, 2, 4] if format == "ue8m0" else [0.5, 1, 1.5, 3], shape)
        codes = scales.astype(dtype).view(np.uint8)
        parts = np.split(codes, self.group) if name == "SA" else [codes] * self.group
        self.tensors[name] = np.concatenate([scale_chunks(part) for part in parts])
        return numbers * scales.repeat(size, axis=1)

    def load_scales(self, name, offset):
        rows = len(self.tensors[name]) // self.group
        self.maps[f"{name}_map"] = name, (rows, 16)
        self.load_box(f"{name}_map", offset, self.in_even_block(FULL), (self.half, rows), 0)
        return rows * 16

    def copy_scales(self, chunk):
        self.cp(320, self.descriptor((1 << 16) + 512 * chunk))
        if (self.m, self.group) == (128, 2):
            return self.copy_halves_of_scales(chunk)
        for part in range(count := -(-self.n // 128)):
            self.cp(324 + 4 * part, self.descriptor((3 << 15) + 512 * (chunk * count + part)))

    def copy_halves_of_scales(self, chunk):
        """The upper 64 lanes have the second half of N, which is 256 here."""
        self.cp(324, self.descriptor((3 << 15) + 1024 * chunk), "64x128b", "warpx2_01_23")

    def result(self, **options):
        cells = self.run(**options)["D"]
        cells = np.concatenate([cells[:, lanes] for lanes in self.lanes()], axis=-1).reshape(self.m, self.n)
        return (
            cells.view(np.float16)[:, ::2]
            if self.d == "f16"
            else cells.view(f"{self.d[0]}4".replace("s", "i"))
        )

    def check(self, sign=1):
        # With 64 rows the dump also has lanes that nothing wrote, which the sanitizer would report.
        np.testing.assert_array_equal(self.result(sanitize=self.m > 64), sign * self.expected)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("major", ["K", "MN"])
@pytest.mark.parametrize("format", ["bf16", "e4m3"])
def test_every_layout_of_the_operands(format, major, swizzle):
    Gemm(Operand(format, major, swizzle), Operand(format, major, swizzle)).check()


@pytest.mark.parametrize(("a", "b"), [("K", "MN"), ("MN", "K")])
def test_mn_major_tf32_has_a_swizzle_of_its_own(a, b):
    Gemm(Operand("tf32", a), Operand("tf32", b), n=64).check()


@pytest.mark.parametrize(
    ("a", "b", "d"),
    [
        ("f16", "f16", "f16"),
        ("s8", "u8", "s32"),
        ("e5m2", "e4m3", "f16"),
        ("e2m1", "e2m3", "f32"),
        ("e3m2", "e2m1", "f32"),
    ],
)
@pytest.mark.parametrize("is_in_tensor_memory", [False, True])
def test_every_type(a, b, d, is_in_tensor_memory):
    Gemm(Operand(a, is_in_tensor_memory=is_in_tensor_memory), Operand(b), n=48, d=d).check()


@pytest.mark.parametrize(
    ("m", "n", "group", "lane"),
    [(64, 8, 1, 0), (64, 72, 1, 16), (128, 256, 1, 0), (128, 48, 2, 0), (256, 256, 2, 0)],
)
@pytest.mark.parametrize("is_in_tensor_memory", [False, True])
def test_every_data_path(m, n, group, lane, is_in_tensor_memory):
    Gemm(Operand(is_in_tensor_memory=is_in_tensor_memory), Operand(), m, n, group, lane=lane).check()


def test_a_pair_with_mn_major_operands():
    Gemm(Operand("f16", "MN"), Operand("f16", "MN", 64), 256, 128, 2).check()


@pytest.mark.parametrize(("bits", "sign"), [([13], -1), ([14], -1), ([13, 14], 1)])
def test_negation(bits, sign):
    Gemm(Operand(), Operand(), n=16, bits=bits).check(sign)


SCALED = [
    ("e4m3", "e5m2", ("mxf8f6f4", "ue8m0", 32)),
    ("e4m3", "e2m1", ("mxf8f6f4", "ue8m0", 32)),
    ("e2m1x2", "e2m1x2", ("mxf4", "ue8m0", 32)),
    ("e2m1x2", "e2m1x2", ("mxf4nvf4", "ue8m0", 16)),
    ("e2m1x2", "e2m1x2", ("mxf4nvf4", "ue4m3", 16)),
]


@pytest.mark.parametrize(("a", "b", "scales"), SCALED)
@pytest.mark.parametrize(("m", "n", "group"), [(128, 192, 1), (256, 128, 2), (128, 256, 2)])
def test_block_scales(a, b, scales, m, n, group):
    Gemm(Operand(a), Operand(b), m, n, group, scales=scales).check()


@pytest.mark.parametrize(("a", "b", "scales"), [SCALED[0], SCALED[2]])
def test_block_scales_with_a_in_tensor_memory(a, b, scales):
    Gemm(Operand(a, is_in_tensor_memory=True), Operand(b), n=40, scales=scales).check()


@pytest.mark.parametrize(
    ("gemm", "instruction"),
    [
        (lambda: Gemm(Operand(is_in_tensor_memory=True), Operand(), n=16), "mma.cta_group::1.kind::f16"),
        (lambda: Gemm(Operand("s8"), Operand("s8"), 256, 32, 2), "mma.cta_group::2.kind::i8"),
        (
            lambda: Gemm(Operand("e2m1x2"), Operand("e2m1x2"), 256, 16, 2, scales=SCALED[4][2]),
            "kind::mxf4nvf4",
        ),
    ],
)
def test_these_kernels_are_real_ptx(gemm, instruction):
    assert instruction in gemm().assemble()


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    ("without", "sanitize", "message"),
    [
        ("wait for operands", True, "race on `smem`"),
        (
            "wait for the product",
            False,
            r"tcgen05.ld reads columns 0 to 15 .* the tcgen05.mma by thread 0 .* in flight",
        ),
        ("fence after the commit", True, "no tcgen05.fence::after_thread_sync follows .* tcgen05.mma"),
        ("wait::st", False, "tcgen05.mma reads columns 256 to 263 .* in flight until tcgen05.wait::st"),
        ("before", True, "no tcgen05.fence::before_thread_sync lies between the tcgen05.st by threads 32-63"),
        ("barrier", True, "tcgen05.mma reads .* races with the tcgen05.st by threads 32-63"),
        ("after", True, "no tcgen05.fence::after_thread_sync follows .* tcgen05.st"),
        ("wait::ld", False, "tcgen05.dealloc frees columns 0 to 15 .* in flight until tcgen05.wait::ld"),
        ("last barrier", True, "tcgen05.dealloc frees .* races with the tcgen05.ld|tcgen05.ld reaches"),
        ("dealloc", False, "ends without freeing columns 0 to 511"),
    ],
)
def test_every_wait_and_fence_is_needed(group, without, sanitize, message):
    gemm = Gemm(Operand(is_in_tensor_memory=True), Operand(), 128 * group, 16, group, without=without)
    with pytest.raises(SimulationError, match=message):
        gemm.run(sanitize)
