"""A whole Blackwell GEMM: warps that load, multiply and store, a ring of stages and two accumulators."""

import numpy as np
import pytest
from blackwell_ir import Kernel, instruction_descriptor
from lowered_ir import small_integers

from tilec.errors import SimulationError

STAGES, FULL, EMPTY, SUMS_FULL, SUMS_EMPTY = 3, 0, 3, 6, 8
A_BYTES, STAGE_BYTES = 1 << 14, 1 << 15


class Gemm(Kernel):
    """C = A @ B.T. A block has 128 rows, and takes N in tiles of 128. Two pairs share B by multicast."""

    def __init__(self, n, k, group=1, blocks=None, without=None):
        super().__init__(192, group, blocks, without)
        self.n, self.steps, self.teams = n, k // 64, self.blocks // group
        self.tensors["A"] = small_integers((128 * self.blocks, k), np.float16, 1)
        self.tensors["B"] = small_integers((n, k), np.float16, 2)
        self.b_rows = 128 // self.blocks
        self.maps = {"a": ("A", (128, 64), 128), "b": ("B", (self.b_rows, 64), 128)}
        self.team = self.divide(self.rank, group)[0]
        self.begin(256, [1] * STAGES + [self.teams] * STAGES + [1, 1] + [128 * group] * 2)
        with self.when("%t", 128), self.loop(n // 128) as tile, self.loop(self.steps) as step:
            self.load(tile, step)
        with self.when(self.sum("%t", (self.half, 1000)), 160), self.loop(n // 128) as tile:
            self.multiply(tile)
        with self.when("%t", 128, "slt"), self.loop(n // 128) as tile:
            self.store(tile)
        self.end(256)

    def ring(self, turn, size, first_parity=0):
        """The slot of a turn, and the parity to wait for."""
        lap, slot = self.divide(turn, size)
        return slot, self.divide(self.sum(lap, first_parity), 2)[1]

    def load(self, tile, step):
        stage, parity = self.ring(self.sum((tile, self.steps), step), STAGES, 1)
        self.wait(self.sum(EMPTY, stage), parity, "wait for an empty stage")
        with self.when(self.half, 0):
            self.expect(self.sum(FULL, stage), A_BYTES * (self.group + 1))
        full = self.in_even_block(self.sum(FULL, stage))
        self.load_box("a", (stage, STAGE_BYTES), full, (self.rank, 128), (step, 64))
        row = self.sum((tile, 128), (self.half, 64), (self.team, self.b_rows))
        target = self.sum((stage, STAGE_BYTES), A_BYTES, (self.team, 128 * self.b_rows))
        self.load_box(
            "b", target, full, row, (step, 64), self.sum(5, (self.half, 5)) if self.teams > 1 else None
        )

    def multiply(self, tile):
        sums, parity = self.ring(tile, 2, 1)
        self.wait(self.sum(SUMS_EMPTY, sums), parity, "wait for an empty accumulator")
        self.fence("after", "fence before the mma")
        with self.loop(self.steps) as step:
            stage, parity = self.ring(self.sum((tile, self.steps), step), STAGES)
            self.wait(self.sum(FULL, stage), parity)
            for byte in range(0, 128, 32):
                starts = [self.sum((stage, STAGE_BYTES), first + byte) for first in (0, A_BYTES)]
                a, b = (self.descriptor(start, stride=1024, mode=2) for start in starts)
                keeps = self.let(f"arith.cmpi ne, {self.sum(step, byte)}, %c0 : i32")
                self.mma((sums, 128), a, b, instruction_descriptor(128 * self.group, 128), keeps)
            self.commit(self.sum(EMPTY, stage), (1 << self.blocks) - 1)
        self.commit(self.sum(SUMS_FULL, sums), self.sum(2 * self.group - 1, (self.team, 9)))

    def store(self, tile):
        sums, parity = self.ring(tile, 2)
        self.wait(self.sum(SUMS_FULL, sums), parity)
        self.fence("after")
        for column in (0, 64):
            self.write(
                "C", self.ld(self.sum((sums, 128), column), 64), 64, self.sum((tile, 128), column), self.n
            )
        self.fence("before", "fence after the loads")
        self.arrive(self.sum(SUMS_EMPTY, sums), (self.team, self.group))

    def check(self, sanitize):
        a, b, c = map(self.run(sanitize).get, "ABC")
        np.testing.assert_array_equal(c.view(np.float32).reshape(len(a), -1), np.float32(a) @ np.float32(b).T)


@pytest.mark.parametrize(("group", "blocks"), [(1, 1), (2, 2), (2, 4)])
def test_a_gemm_is_exact_and_free_of_races(group, blocks):
    Gemm(512, 128, group, blocks).check(sanitize=True)


def test_256_cubed():
    Gemm(256, 256, group=2).check(sanitize=False)


def test_it_is_real_ptx():
    assert ".multicast::cluster.cta_group::2" in Gemm(256, 256, 2, 4).assemble()


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    ("without", "sanitize", "message"),
    [
        ("wait for an empty stage", True, "race on `smem`"),
        ("wait for an empty accumulator", True, "tcgen05.mma writes .* races with the tcgen05.ld|in flight"),
        ("fence before the mma", True, "no tcgen05.fence::after_thread_sync follows .* tcgen05.ld"),
        ("fence after the loads", True, "no tcgen05.fence::before_thread_sync lies between the tcgen05.ld"),
        ("wait::ld", False, "tcgen05.mma writes .* in flight until tcgen05.wait::ld"),
    ],
)
def test_a_mistake_in_the_pipeline_is_reported(group, without, sanitize, message):
    with pytest.raises(SimulationError, match=message):
        Gemm(384, 128, group, without=without).run(sanitize)
