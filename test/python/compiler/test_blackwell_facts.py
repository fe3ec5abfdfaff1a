"""Compares the compiler's encodings with values that a program built on CUTLASS's headers printed."""

import json
from pathlib import Path

import numpy as np
import pytest

from tilec import blockscaled
from tilec.layout.scales import CHUNK_LINES, byte_in_chunk, chunk_column
from tilec.layout.shared import SharedLayout, Swizzle
from tilec.layout.tmem import TmemLayout
from tilec.targets.nvidia import descriptors
from tilec.targets.nvidia.tmem import transfers
from tilec.targets.nvidia.tmem.tcgen05_forms import Instruction

FACTS = json.loads((Path(__file__).parents[1] / "facts" / "blackwell.json").read_text())
TYPES = {
    **{name: name for name in ("f16", "bf16", "f32")},
    **{"tf32": "f32", "e4m3": "f8E4M3FN", "e5m2": "f8E5M2", "e2m1x2": "f4E2M1FN"},
    **{"s8": "i8", "u8": "ui8", "s32": "i32", "ue8m0": "f8E8M0FNU", "ue4m3": "f8E4M3FN"},
}
SHAPES = {
    shape.name: shape
    for shape in (transfers.WHOLE_ROWS, transfers.HALF_ROWS, transfers.SINGLES, transfers.PAIRS)
}


def facts(name, is_used=lambda fact: True):
    """Those about the forms that the compiler emits."""
    chosen = [*filter(is_used, FACTS[name]["records"])]
    assert chosen
    return pytest.mark.parametrize("fact", chosen)


def keeps_panels_whole(fact):
    """The compiler stacks a panel's rows before it starts the next. CUTLASS can do that, or the reverse."""
    return fact["atoms_first_along"] == ("MN" if fact["major"] == "K" else "K")


@facts("shared_descriptors", keeps_panels_whole)
def test_shared_layout_and_descriptors(fact):
    is_mn_major, size = fact["major"] == "MN", fact["element_bytes"]

    def stored(mn, k):
        return (k, mn) if is_mn_major else (mn, k)

    swizzle = Swizzle(fact["swizzle_bytes"] or 16, fact["atom_bytes"])
    layout = SharedLayout(stored(fact["mn"], fact["k"]), 8 * size, *swizzle)
    assert descriptors.atom(is_mn_major, 8 * size, swizzle.panel_bytes // size) == swizzle
    assert [layout.offset(stored(mn, k)) * size for mn, k, _ in fact["samples"]] == [
        at for *_, at in fact["samples"]
    ]

    # An instruction that stays within one panel has no use for the distance to the next.
    is_one_panel = swizzle.panel_bytes >= (fact["mn"] * size if is_mn_major else 32)
    unused = 0x3FFF << (32 if swizzle.panel_bytes == 16 else 16) if is_one_panel else 0
    fields = descriptors.fields(descriptors.TCGEN05, layout, is_mn_major)
    for step, expected in enumerate(fact["descriptors"]):
        start = fact["start"] + layout.offset(stored(0, step * 32 // size), swizzle=False) * size
        assert (fields | start >> 4) & ~unused == int(expected, 16) & ~unused


def is_emitted(fact):
    is_plain = not any(fact.get(flag) for flag in ("negate_a", "negate_b", "saturate"))
    return is_plain and fact["a"] in TYPES and fact["b"] in TYPES


def instruction(fact, **rest):
    types = (TYPES[name] for name in (fact["a"], fact["b"], fact.get("d", "f32")))
    return Instruction(*types, fact["m"], fact["n"], fact["a_major"] == "MN", fact["b_major"] == "MN", **rest)


@facts("instruction_descriptors", is_emitted)
def test_instruction_descriptor(fact):
    assert (instruction(fact).kind, instruction(fact).descriptor()) == (fact["kind"], int(fact["value"], 16))


@facts("scaled_instruction_descriptors", is_emitted)
def test_block_scaled_instruction_descriptor(fact):
    scaled = instruction(fact, scale=TYPES[fact["scale"]])
    assert scaled.descriptor(fact["a_scale_id"], fact["b_scale_id"]) == int(fact["value"], 16)


@facts("loads", lambda fact: fact["shape"] in SHAPES)
def test_cells_that_a_load_gives_to_each_register(fact):
    shape, per_word = SHAPES[fact["shape"]], 2 if fact["pack"] else 1
    columns = fact["registers"] * per_word * 32 // shape.lanes
    buffer = TmemLayout((4 * shape.lanes, columns), 32 // per_word, is_unpacked=True)
    transfer = transfers.Transfer(shape, buffer, 4 * shape.lanes, columns, 1)
    assert transfer.is_possible and transfer.packs == fact["pack"]
    for thread, register, lane, column in fact["samples"]:
        if fact["split"] and thread >= 16:
            column += transfer.stretch - fact["split"]
        assert buffer.cell(transfer.layout().coordinates(thread, register * per_word)) == (lane, column)


@facts("matrices", lambda fact: (fact["group"], fact["m"]) != (2, 128))
def test_matrices_in_tensor_memory(fact):
    shape, bits = (fact["m"] // fact["group"], fact["columns"]), fact["element_bits"]
    layout = TmemLayout(shape, bits, is_unpacked=fact["matrix"] == "D")
    for row, column, *place in fact["samples"]:
        assert [*layout.cell((row, column)), column % layout.per_cell * bits // 8] == place


@facts("scales_in_tensor_memory", lambda fact: "4by1" in fact["type"])
def test_scales_in_tensor_memory(fact):
    """A chunk's line goes to the same lane of each quarter."""
    for row, scale, lanes, column, byte in fact["samples"]:
        line, within = divmod(byte_in_chunk(row, scale), 16)
        first = chunk_column(row // 128, 0, -(-fact["rows"] // 128))
        assert ([*range(line, 128, CHUNK_LINES)], first + within // 4, within % 4) == (lanes, column, byte)


@facts("scales_in_global_memory")
def test_scales_in_global_memory(fact):
    for row, scale, offset in fact["samples"]:
        scales = np.zeros((fact["rows"], fact["k"] // fact["block"]), np.uint8)
        scales[row, scale] = 1
        chunks = blockscaled.to_chunks(scales)
        assert (chunks.nbytes, np.flatnonzero(chunks).tolist()) == (fact["size_bytes"], [offset])
        assert offset % 512 == byte_in_chunk(row, scale)
