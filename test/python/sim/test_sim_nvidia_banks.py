import numpy as np
import pytest
from lowered_ir import kernel_text, run

from tilec.errors import SimulationError
from tilec.sim import Simulator

LANE = np.arange(64) % 32


def cycles(body, places):
    """What each warp's access at `%at` takes in all, and loses."""
    body = f"%place = memref.load %places[%i] : $places\n%at = arith.index_cast %place : i32 to index\n{body}"
    simulator = run(body, 64, shared={"s": (4096, "i32")}, places=places.astype(np.int32))
    return simulator.bank_cycles["kernel"].total() / 2, simulator.bank_conflicts["kernel"].total() / 2


@pytest.mark.parametrize(
    ("words", "places", "expected"),
    [
        (1, LANE, (1, 0)),
        (1, LANE * 0, (1, 0)),
        (1, LANE * 2, (2, 1)),
        (1, LANE * 32, (32, 31)),
        (1, LANE * 33, (1, 0)),
        (1, LANE // 2 * 32, (16, 15)),
        (2, LANE, (2, 0)),
        (2, LANE * 2, (4, 2)),
        (4, LANE, (4, 0)),
        (4, LANE * 8, (32, 28)),
        # Lanes of different quarters do not meet.
        (4, LANE // 8 * 64 + LANE % 8, (4, 0)),
    ],
)
def test_loads_and_stores_conflict_within_runs_of_lanes(words, places, expected):
    vector = f"vector<{words}xi32>"
    assert cycles(f"%v = vector.load %s[%at] : $s, {vector}", places * words) == expected
    store = f"%v = arith.constant dense<0> : {vector}\nvector.store %v, %s[%at] : $s, {vector}"
    assert cycles(store, places * words) == expected


@pytest.mark.parametrize(
    ("words", "places", "expected"),
    [
        (2, LANE * 0, (1, 0)),
        (2, LANE // 2, (1, 0)),
        (2, LANE % 2, (1, 0)),
        (2, LANE % 4, (2, 0)),
        (2, LANE // 4 * 8, (4, 3)),
        (4, LANE * 0, (2, 0)),
        (4, LANE // 4 * 2 + LANE % 2, (2, 0)),
        (4, LANE % 4, (4, 0)),
        (4, LANE // 2 * 32, (16, 14)),
    ],
)
def test_wide_loads_serve_pairs_of_lanes_together(words, places, expected):
    """The figures are an H100's wavefronts and bank conflicts, by Nsight Compute."""
    assert cycles(f"%v = vector.load %s[%at] : $s, vector<{words}xi32>", places * words) == expected


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(
    ("places", "ways"),
    [(LANE * 32, 8), (LANE * 16, 4), (LANE * 32 + LANE % 8 * 4, 1)],
    ids=["128", "64", "xor"],
)
def test_each_matrix_conflicts_only_with_itself(count, places, ways):
    load = f"%v = nvgpu.ldmatrix %s[%at] {{numTiles = {count} : i32, transpose = false}}"
    store = f"""%p = tile.address_of %s[%at] : $s to !llvm.ptr<3>
        nvvm.stmatrix %p{", %t" * count} {{layout = #nvvm.mma_layout<row>,
            shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>}}
            : !llvm.ptr<3>{", i32" * count}"""
    for body in (f"{load} : $s -> vector<{count}x1xi32>", store):
        assert cycles(body, places) == (count * ways, count * (ways - 1))


def test_cp_async_writes_count():
    body = """%copy = nvgpu.device_async_copy %places[%x0], %s[%at], 4 : $places to $s
        %group = nvgpu.device_async_create_group %copy
        nvgpu.device_async_wait %group"""
    assert cycles(body, np.arange(64) * 8) == (8, 4)


def test_sample_runs_one_block_and_keeps_its_counts_at_the_limit():
    body = "scf.for %k = %c0 to %c100 step %c1 : i32 {\n%v = memref.load %s[%i] : $s\n}"
    text, shared_bytes = kernel_text(body, {}, {}, {"s": (32, "i32")})
    simulator = Simulator(text, sanitize=False)
    simulator.launch("kernel", (1000,), 32, shared_bytes, [], [], sample_steps=10_000)
    assert simulator.bank_cycles["kernel"].total() == 100
    with pytest.raises(SimulationError, match="limit of 50 steps"):
        simulator.launch("kernel", (1000,), 32, shared_bytes, [], [], sample_steps=50)
    assert 0 < simulator.bank_cycles["kernel"].total() < 50
