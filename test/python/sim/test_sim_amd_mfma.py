"""MFMA, against AMD's published layouts and against products of whole matrices."""

import csv
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import element_of, only, run, small_integers

from tilec.errors import SimulationError

#: A folder of `<cdna2|cdna3>_<mnemonic>.csv`, with the columns matrix, lane, element, row and col.
TABLES = Path(os.environ.get("TILEC_MFMA_TABLES", "no tables"))
FNUZ = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
OCP = {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2}
DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "xf32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
}


def mfma(target, size, a, b, c, attributes="", guard=lambda text: text):
    """Each of `a`, `b` and `c` has a row of elements for each thread, and so has the result."""
    lines, types, d = [], [], c.copy()
    for name, array in {"a": a, "b": b, "d": d}.items():
        count, element = array.shape[1], element_of(array)
        types.append(f"vector<{count}x{element}>" if count > 1 else element)
        lines.append(f"%{name}_at = arith.muli %i, %x{count} : index")
        load = f"vector.load %{name}[%{name}_at] : ${name}, {types[-1]}"
        lines.append(f"%{name}_in = {load if count > 1 else f'memref.load %{name}[%i] : ${name}'}")
    shape = f"{size}x{size}x{a.shape[1] * 64 // size}"
    product = f"""
        %sum = amdgpu.mfma {shape} %a_in * %b_in + %d_in {{{attributes}}} blgp = none : {", ".join(types)}
        vector.store %sum, %d[%d_at] : $d, {types[-1]}"""
    run("\n".join([*lines, guard(product)]), len(a), target=target, a=a, b=b, d=d)
    return d


def check_product(target, size, formats, a_at, b_at, d_at):
    """Each of the last three gives the row and the column of every lane's elements. Two waves run."""
    dtypes = {**DTYPES, **(FNUZ if target == "gfx942" else OCP)}
    depth, wide = a_at[1].max() + 1, {"f64": np.float64, "i8": np.int32}.get(formats[0], np.float32)
    a, b = (
        small_integers((2, size, depth), dtypes[formats[0]]),
        small_integers((2, depth, size), dtypes[formats[1]], 1),
    )
    c = small_integers((2, size, size), wide, 2)

    def registers(matrices, places):
        return matrices[:, places[0], places[1]].reshape(128, -1)

    attributes = "reducePrecision" if formats[0] == "xf32" else ""
    d = mfma(target, size, registers(a, a_at), registers(b, b_at), registers(c, d_at), attributes)
    np.testing.assert_array_equal(d, registers(a.astype(wide) @ b.astype(wide) + c, d_at))


@pytest.mark.skipif(not TABLES.is_dir(), reason="TILEC_MFMA_TABLES names no folder of AMD's tables")
@pytest.mark.parametrize("table", sorted(path.stem for path in TABLES.glob("*.csv")))
def test_layouts_equal_amds_tables(table):
    generation, size, formats = re.fullmatch(
        r"cdna(\d)_v_mfma_\w32_(\d+)x\d+x\d+_?(\w+?)(?:_1k)?", table
    ).groups()
    with open(TABLES / f"{table}.csv") as file:
        records = list(csv.DictReader(file))
    places = []
    for matrix in "ABD":
        rows = [
            [int(record[key]) for key in ("lane", "element", "row", "col")]
            for record in records
            if record["matrix"] == matrix
        ]
        places.append(np.array(sorted(rows)).reshape(64, -1, 4).transpose(2, 0, 1)[2:])
    check_product(
        {"2": "gfx90a", "3": "gfx942"}[generation], int(size), (formats.split("_") * 2)[:2], *places
    )


@pytest.mark.parametrize(
    ("target", "formats", "count", "size"),
    [
        (target, formats.split(), count, size)
        for target, forms in {
            "gfx90a": {"f16 f16": 4, "bf16 bf16": 2, "i8 i8": 4, "f32 f32": 1, "f64 f64": 1},
            "gfx942": {"bf16 bf16": 4, "xf32 xf32": 2, "i8 i8": 8, "fp8 bf8": 8, "bf8 fp8": 8},
            "gfx950": {"f16 f16": 8, "bf16 bf16": 8, "i8 i8": 16, "fp8 fp8": 8, "fp8 bf8": 32},
        }.items()
        for formats, count in forms.items()
        for size in ((16,) if formats == "f64 f64" else (16, 32))
    ],
)
def test_layouts_follow_the_isas_formulas(target, formats, count, size):
    lane, element = np.indices((64, count))
    k = count * (lane // size) + element
    if count == 32:
        k = 16 * (lane // size) + element % 16 + 1024 // size * (element // 16)
    a_at, b_at = (lane % size, k), (k, lane % size)
    lane, element = np.indices((64, size * size // 64))
    row = 256 // size * (element // 4) + 4 * (lane // size) + element % 4
    if formats[0] == "f64":
        row = 4 * element + lane // 16
    check_product(target, size, formats, a_at, b_at, (row, lane % size))


@pytest.mark.parametrize("declared", [FNUZ["fp8"], OCP["fp8"]])
@pytest.mark.parametrize(("target", "value"), [("gfx942", 1), ("gfx950", 2)])
def test_the_chip_decides_what_eight_bits_mean(declared, target, value):
    a = np.full((64, 8), 0x40, np.uint8).view(declared)
    assert (mfma(target, 16, a, a, np.zeros((64, 4), np.float32)) == 32 * value**2).all()


def test_xf32_drops_the_low_13_bits():
    a, b = np.full((64, 2), 1 + 2**-10 + 2**-11, np.float32), np.ones((64, 2), np.float32)
    d = mfma("gfx942", 16, a, b, np.zeros((64, 4), np.float32), "reducePrecision")
    assert (d == 8 * (1 + 2**-10)).all()


@pytest.mark.parametrize(
    ("target", "dtype", "count", "attributes"),
    [
        ("gfx90a", FNUZ["fp8"], 8, ""),
        ("gfx90a", np.int8, 8, ""),
        ("gfx90a", np.float32, 2, "reducePrecision"),
        ("gfx942", np.int8, 4, ""),
        ("gfx942", np.float16, 8, ""),
        ("gfx942", np.float32, 2, ""),
        ("gfx942", ml_dtypes.bfloat16, 2, ""),
        ("gfx950", np.float32, 2, "reducePrecision"),
    ],
)
def test_an_instruction_that_the_chip_lacks_is_refused(target, dtype, count, attributes):
    a, c = np.zeros((64, count), dtype), np.zeros((64, 4), np.int32 if dtype == np.int8 else np.float32)
    with pytest.raises(SimulationError, match=f"{target} has no MFMA 16x16x{4 * count}"):
        mfma(target, 16, a, a, c, attributes)


def test_part_of_a_wave_cannot_multiply():
    a, c = np.ones((128, 4), np.float16), np.zeros((128, 4), np.float32)
    d = mfma("gfx942", 16, a, a, c, guard=lambda text: only("sge, %t, %c64", text))
    assert (d[:64] == 0).all() and (d[64:] == 16).all()
    with pytest.raises(SimulationError, match="MFMA needs whole waves, but runs without threads 96-127"):
        mfma("gfx942", 16, a, a, c, guard=lambda text: only("slt, %t, %c96", text))
