"""The simulator's reading of Blackwell's encodings, against values that CUTLASS's headers give."""

import json
from pathlib import Path

import numpy as np
import pytest
from blackwell_ir import Kernel, scale_chunks

from tilec.sim.nvidia.tcgen05.descriptors import Input, Instruction, decode_instruction, place_matrix
from tilec.sim.nvidia.tcgen05.layouts import data_path, scale_cells

FACTS = json.loads((Path(__file__).parents[1] / "facts" / "blackwell.json").read_text())
CELLS = np.arange(128 * 128, dtype=np.int32).reshape(128, 128)


def facts(name):
    return pytest.mark.parametrize("fact", FACTS[name]["records"])


@facts("shared_descriptors")
def test_a_shared_descriptor_finds_each_element(fact):
    size, is_transposed = fact["element_bytes"], fact["major"] == "MN"
    input = Input({1: "e4m3", 2: "f16", 4: "tf32"}[size], is_transposed=is_transposed)
    for mn, k, offset in fact["samples"]:
        step, k = divmod(k, 32 // size)
        chunks = place_matrix(int(fact["descriptors"][step], 16), fact["mn"], input).chunks
        row, byte = (k, mn * size) if is_transposed else (mn, k * size)
        assert chunks[row, byte // 16] + byte % 16 == fact["start"] + offset


def inputs(fact, scales=0):
    for name in "ab":
        first = fact.get(f"{name}_scale_id", 0)
        yield Input(
            fact[name], fact[f"negate_{name}"], fact[f"{name}_major"] == "MN", range(first, first + scales)
        )


@facts("instruction_descriptors")
def test_instruction_descriptors(fact):
    expected = Instruction(fact["m"], fact["n"], *inputs(fact), fact["d"], fact["saturate"], None)
    assert decode_instruction(int(fact["value"], 16), fact["kind"], fact["group"]) == expected


@facts("scaled_instruction_descriptors")
def test_block_scaled_instruction_descriptors(fact):
    scales = (32 if fact["kind"] == "mxf8f6f4" else 64) // fact["block"]
    found = decode_instruction(int(fact["value"], 16), fact["kind"], fact["group"], f"block{fact['block']}")
    assert found == Instruction(fact["m"], fact["n"], *inputs(fact, scales), "f32", False, fact["scale"])


@facts("loads")
def test_each_register_of_a_load(fact):
    k, count = Kernel().begin(), fact["registers"]
    k.st(0, k.read("cells", CELLS), 128)
    k.write("out", k.ld(0, count, fact["shape"], packs=fact["pack"], split=fact["split"]), count)
    registers = k.end().run()["out"][0]
    for thread, register, lane, column in fact["samples"]:
        high = CELLS[64 + lane, column + 1] << 16 if fact["pack"] else 0
        assert registers[64 + thread, register] == CELLS[64 + lane, column] | high


@facts("copies")
def test_each_lane_of_a_copy(fact):
    k, count = Kernel().begin(), 8 if fact["shape"].endswith("256b") else 4
    for half in range(2):
        k.store_shared(k.read("cells", CELLS, 4 * half, 4), 2048 * half)
    k.fence_proxy()
    k.sync()
    with k.when("%t", 0):
        k.cp(0, k.descriptor(0, leading=2048), fact["shape"], fact["multicast"])
    k.finish(0)
    k.dump("out", 0, count)
    lanes = k.end().run()["out"][0]
    for lane, row in fact["samples"]:
        np.testing.assert_array_equal(lanes[lane], CELLS[row, :count])


@facts("matrices")
def test_matrices_in_tensor_memory(fact):
    path = data_path(fact["m"], fact["columns"], fact["group"])
    for row, index, lane, column, byte in fact["samples"]:
        assert path.rows[divmod(lane, 32)] == row
        if fact["matrix"] == "D":
            assert (path.columns[lane // 32 % len(path.columns), column], byte) == (index, 0)
        else:
            assert 32 * column + 8 * byte == index * fact["element_bits"]


@facts("scales_in_tensor_memory")
def test_each_quarter_finds_a_copy_of_its_scales(fact):
    path = data_path(fact["m"], fact["rows"], fact["group"])
    own = path.rows if fact["matrix"] == "A" else np.broadcast_to(path.columns, (4, path.columns.shape[1]))
    lanes, columns = scale_cells(own if fact["matrix"] == "A" else np.indices(own.shape)[1])
    for row, scale, copies, column, byte in fact["samples"]:
        assert set(lanes[own == row]) <= set(copies)
        assert (set(columns[own == row]), byte) == ({column}, scale)


@facts("scales_in_shared_memory")
def test_the_gemm_tests_lay_out_scales_as_cutlass_does(fact):
    numbers = np.arange(fact["size_bytes"]).reshape(fact["rows"], -1)
    for row, scale, offset in fact["samples"]:
        assert scale_chunks(numbers).ravel()[offset] == numbers[row, scale]
