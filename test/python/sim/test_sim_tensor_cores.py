"""The matrix instructions. Operands are placed element by element, from the ISA's formulas."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import element_of, only, run, small_integers

from tilec.errors import SimulationError

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
}
COMMIT = "nvvm.wgmma.commit.group.sync.aligned"


def row_of(thread, lower):
    return thread // 32 * 16 + thread % 32 // 4 + 8 * lower


def a_fragments(a, threads):
    p, halves = max(4 // a.itemsize, 1), min(len(a) // 8, 2)
    registers = a.size // threads // p
    return np.array(
        [
            [
                a[row_of(t, r % halves), p * (t % 4) + j + 4 * p * (r // halves)]
                for r in range(registers)
                for j in range(p)
            ]
            for t in range(threads)
        ]
    )


def c_fragments(c, threads):
    count = c.size // threads
    return np.array(
        [
            [c[row_of(t, i // 2 % 2), i // 4 * 8 + t % 4 * 2 + i % 2] for i in range(count)]
            for t in range(threads)
        ]
    )


def load(name, array):
    """Each thread's row of a tensor, as `%name_row`."""
    type = f"vector<{array.shape[1]}x{element_of(array)}>"
    return (
        f"""
        %{name}_at = arith.muli %i, %x{array.shape[1]} : index
        %{name}_row = vector.load %{name}[%{name}_at] : ${name}, {type}
    """,
        type,
    )


@pytest.mark.parametrize(
    ("format", "m", "k", "sum_dtype"),
    [
        ("f16", 16, 16, np.float32),
        ("f16", 16, 16, np.float16),
        ("f16", 16, 8, np.float32),
        ("bf16", 16, 16, np.float32),
        ("bf16", 16, 8, np.float32),
        ("tf32", 16, 8, np.float32),
        ("s8", 16, 32, np.int32),
        ("f64", 8, 4, np.float64),
    ],
)
def test_mma_sync(format, m, k, sum_dtype):
    a, b = small_integers((m, k), DTYPES[format], 1), small_integers((8, k), DTYPES[format], 2)
    c = small_integers((m, 8), sum_dtype, 3)
    expected = c + a.astype(np.float64) @ b.astype(np.float64).T
    if format == "tf32":
        a = (a.view(np.int32) | 0x1FFF).view(np.float32)
    tensors, body, types = {"A": a_fragments(a, 32), "B": a_fragments(b, 32), "C": c_fragments(c, 32)}, "", []
    for name, array in tensors.items():
        text, flat = load(name, array)
        width = 2 if name == "C" else max(4 // array.itemsize, 1)
        types.append(f"vector<{array.shape[1] // width}x{width}x{element_of(array)}>")
        body += f"{text}%{name}_pieces = vector.shape_cast %{name}_row : {flat} to {types[-1]}"
    body += f"""
        %d = nvgpu.mma.sync(%A_pieces, %B_pieces, %C_pieces)
            {{mmaShape = [{m}, 8, {k}]{", tf32Enabled" * (format == "tf32")}}}
            : ({", ".join(types)}) -> {types[2]}
        %flat = vector.shape_cast %d : {types[2]} to {flat}
        vector.store %flat, %C[%C_at] : $C, {flat}"""
    run(body, **tensors)
    assert np.array_equal(tensors["C"], c_fragments(expected, 32))


def test_mma_sync_of_unsigned_by_signed_bytes():
    a, b = small_integers((16, 32), np.uint8) * 80, small_integers((8, 32), np.int8)
    tensors = {"A": a_fragments(a, 32).view(np.int32), "B": a_fragments(b, 32).view(np.int32)}
    tensors["C"] = np.zeros((32, 4), np.int32)
    body = "".join(load(name, array)[0] for name, array in tensors.items())
    body += """
        %a:4 = vector.to_elements %A_row : vector<4xi32>
        %b:2 = vector.to_elements %B_row : vector<2xi32>
        %d = nvvm.mma.sync A[%a#0, %a#1, %a#2, %a#3] B[%b#0, %b#1] C[%c0, %c0, %c0, %c0]
            {layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>,
             multiplicandAPtxType = #nvvm.mma_type<u8>, multiplicandBPtxType = #nvvm.mma_type<s8>,
             intOverflowBehavior = #nvvm.mma_int_overflow<wrapped>,
             shape = #nvvm.shape<m = 16, n = 8, k = 32>}
            : (i32, i32, i32) -> !llvm.struct<(i32, i32, i32, i32)>
    """
    body += "".join(
        f"%d{i} = llvm.extractvalue %d[{i}] : !llvm.struct<(i32, i32, i32, i32)>\n" for i in range(4)
    )
    body += "%all = vector.from_elements %d0, %d1, %d2, %d3 : vector<4xi32>\n"
    run(body + "vector.store %all, %C[%C_at] : $C, vector<4xi32>", **tensors)
    assert np.array_equal(tensors["C"], c_fragments(a.astype(int) @ b.T, 32))


def matrix_registers(matrices, transposed):
    matrices = matrices.mT if transposed else matrices
    return np.array(
        [[m[lane // 4, lane % 4 * 2 + j] for m in matrices for j in (0, 1)] for lane in range(32)]
    )


STAGE_ROWS = """
    %at = arith.muli %i, %x8 : index
    %row = vector.load %M[%at] : $M, vector<8xf16>
    vector.store %row, %s[%at] : $s, vector<8xf16>
"""


@pytest.mark.parametrize(("count", "transposed"), list(itertools.product((1, 2, 4), (False, True))))
def test_ldmatrix(count, transposed):
    matrices, out = np.arange(256, dtype=np.float16).reshape(4, 8, 8), np.zeros((32, 2 * count), np.float16)
    # The lanes whose addresses are not used point out of bounds.
    body = f"""{STAGE_ROWS}
        %used = arith.cmpi slt, %t, %c{8 * count} : i32
        %address = arith.select %used, %at, %x9999 : index
        %v = nvgpu.ldmatrix %s[%address] {{numTiles = {count} : i32, transpose = {str(transposed).lower()}}}
            : $s -> vector<{count}x2xf16>
        %flat = vector.shape_cast %v : vector<{count}x2xf16> to vector<{2 * count}xf16>
        %to = arith.muli %i, %x{2 * count} : index
        vector.store %flat, %O[%to] : $O, vector<{2 * count}xf16>"""
    run(body, shared={"s": (256, "f16")}, M=matrices, O=out)
    assert np.array_equal(out, matrix_registers(matrices[:count], transposed))


@pytest.mark.parametrize(("count", "transposed"), list(itertools.product((1, 2, 4), (False, True))))
def test_stmatrix(count, transposed):
    matrices, out = np.arange(64 * count, dtype=np.float16).reshape(-1, 8, 8), np.zeros((4, 8, 8), np.float16)
    words = matrix_registers(matrices, transposed).view(np.int32)
    body = f"""{load("W", words)[0]}
        %w:{count} = vector.to_elements %W_row : vector<{count}xi32>
        %at = arith.muli %i, %x8 : index
        %p = tile.address_of %s[%at] : $s to !llvm.ptr<3>
        nvvm.stmatrix %p, {", ".join(f"%w#{i}" for i in range(count))}
            {{layout = #nvvm.mma_layout<{"col" if transposed else "row"}>,
              shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>}}
            : !llvm.ptr<3>{", i32" * count}
        %row = vector.load %s[%at] : $s, vector<8xf16>
        vector.store %row, %O[%at] : $O, vector<8xf16>"""
    run(body, shared={"s": (256, "f16")}, W=words, O=out)
    assert np.array_equal(out[:count], matrices) and np.isnan(out[count:]).all()


def test_ldmatrix_needs_the_whole_warp():
    body = "%v = nvgpu.ldmatrix %s[%x0] {numTiles = 1 : i32, transpose = false} : $s -> vector<1x2xf16>"
    with pytest.raises(SimulationError, match="ldmatrix needs whole warps, but runs without threads 8-31"):
        run(only("slt, %t, %c8", body), shared={"s": (8, "f16")})


IMAGE_BYTES, LBO, SBO = 16384, 4096, 1024


def shared_image(matrix, width, is_transposed):
    """The bytes of shared memory that hold `matrix[mn, k]`, and a descriptor without its start."""
    image, size = np.full(IMAGE_BYTES, 0xFF, np.uint8), matrix.itemsize
    lbo = 512 if is_transposed and width == 32 else 8192 if not (width or is_transposed) else LBO
    sbo = 256 if is_transposed and width < 64 else SBO
    for mn, k in np.ndindex(matrix.shape):
        b = (mn if is_transposed else k) * size
        offset = {
            (False, False): mn % 8 * 16 + mn // 8 * sbo + b % 16 + b // 16 * lbo,
            (False, True): mn % 8 * width + mn // 8 * sbo + b,
            (True, False): b % 16 + b // 16 * sbo + k % 8 * 16 + k // 8 * lbo,
            (True, True): width and b % width + b // width * lbo + k % 8 * width + k // 8 * sbo,
        }[is_transposed, width > 0]
        offset ^= (offset >> 7 & width // 16 - 1) << 4 if width else 0
        image[offset : offset + size] = matrix[mn, k : k + 1].view(np.uint8)
    return image, lbo >> 4 << 16 | sbo >> 4 << 32 | (0, 128, 64, 32).index(width) << 62


def stage(name, fields):
    """Copies a tensor's bytes to shared memory, and makes `%name_descriptor`."""
    return f"""
        %{name}_first = arith.muli %i, %x16 : index
        scf.for %j = %{name}_first to %x{IMAGE_BYTES} step %x2048 {{
          %chunk = vector.load %{name.upper()}[%j] : ${name.upper()}, vector<16xi8>
          vector.store %chunk, %{name}[%j] : ${name}, vector<16xi8>
        }}
        %{name}_p = tile.address_of %{name}[%x0] : ${name} to !llvm.ptr<3>
        %{name}_address = llvm.ptrtoint %{name}_p : !llvm.ptr<3> to i32
        %{name}_start = arith.shrui %{name}_address, %c4 : i32
        %{name}_wide = arith.extui %{name}_start : i32 to i64
        %{name}_fields = arith.constant {fields} : i64
        %{name}_descriptor = arith.ori %{name}_wide, %{name}_fields : i64
    """


def wgmma(formats, sum_dtype, width, flags="", in_registers=False, before="", between="", threads=128, n=24):
    k = 32 // np.dtype(DTYPES[formats[0]]).itemsize
    a, b = small_integers((64, k), DTYPES[formats[0]], 1), small_integers((n, k), DTYPES[formats[1]], 2)
    c = small_integers((64, n), sum_dtype, 3)
    tensors = {"C": c_fragments(c, 128)}
    tensors["B"], b_fields = shared_image(b, width, "transpose_b" in flags)
    if in_registers:
        tensors["A"] = a_fragments(a, 128).view(np.int32)
        body, left = load("A", tensors["A"])[0], "%A_row : vector<4xi32>"
    else:
        tensors["A"], a_fields = shared_image(a, width, "transpose_a" in flags)
        body, left = stage("a", a_fields), "%a_descriptor : i64"
    (text, row), acc = load("C", tensors["C"]), f"memref<{n}x{element_of(c)}>"
    body += f"""{stage("b", b_fields)}{text}
        %acc = memref.alloca() {{tile.name = "acc"}} : {acc}
        vector.store %C_row, %acc[%x4] : {acc}, {row}
        nv.wgmma_fence %acc : {acc}
        {before.replace("$acc", acc)}
        nv.wgmma n {n} "{formats[0]}" {left}, "{formats[1]}" %b_descriptor
            into %acc[4] keep %true {{{flags}}} : {acc}
        {COMMIT}
        {between.replace("$acc", acc)}
        nv.wgmma_wait pending 0, %acc : {acc}
        %d = vector.load %acc[%x4] : {acc}, {row}
        vector.store %d, %C[%C_at] : $C, {row}"""
    run(body, threads, shared=dict.fromkeys("ab", (IMAGE_BYTES, "i8")), **tensors)
    assert np.array_equal(tensors["C"], c_fragments(c + a.astype(np.float64) @ b.astype(np.float64).T, 128))


@pytest.mark.parametrize("width", [0, 32, 64, 128])
@pytest.mark.parametrize("flags", ["", "transpose_a", "transpose_b"])
def test_wgmma_descriptors(width, flags):
    wgmma(("f16", "f16"), np.float32, width, flags)


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    ("formats", "sum_dtype"),
    [
        (("f16", "f16"), np.float16),
        (("bf16", "bf16"), np.float32),
        (("tf32", "tf32"), np.float32),
        (("e4m3", "e5m2"), np.float32),
        (("s8", "u8"), np.int32),
    ],
)
def test_wgmma_formats(formats, sum_dtype, in_registers):
    wgmma(formats, sum_dtype, 64, in_registers=in_registers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"between": "nv.wgmma_wait pending 1\n%v = memref.load %acc[%x5] : $acc"},
            "element 5 of `acc` is used",
        ),
        ({"between": "%z = arith.constant 1 : i8\nmemref.store %z, %b[%x0] : $b"}, "`b` changes while"),
        ({"before": "%z = arith.constant 1.0 : f32\nmemref.store %z, %acc[%x4] : $acc"}, "needs a fence"),
        ({"threads": 96}, "needs whole warpgroups, but runs without threads 96-127"),
    ],
)
def test_wgmma_rules(options, message):
    with pytest.raises(SimulationError, match=message):
        wgmma(("f16", "f16"), np.float32, 128, **options)
