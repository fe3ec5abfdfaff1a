"""A whole Hopper GEMM: a TMA producer, two wgmma consumers, a ring of stages and persistent blocks."""

import ml_dtypes
import numpy as np
import pytest
from lowered_ir import run, small_integers

from tilec.errors import SimulationError
from tilec.sim import RESIDENT_BLOCKS

STAGES, P3, ACC = 3, "!llvm.ptr<3>", "memref<128xf32>"
FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"


class Gemm:
    """C = A @ B.T in tiles of 128x256x64. `without` names a line to leave out."""

    def __init__(self, m, n, k, without=None):
        self.lines, self.without, self.steps, self.columns = [], without, k // 64, n // 256
        self.tiles = m // 128 * self.columns
        self.begin_if("eq", "%t", 0)
        for stage in range(STAGES):
            self.emit(f"nvvm.mbarrier.init {self.pointer('full', stage)}, %c1 : {P3}, i32")
            self.emit(f"nvvm.mbarrier.init {self.pointer('empty', stage)}, %c2 : {P3}, i32")
        self.emit("}")
        self.emit("nvvm.barrier", "barrier after init")
        self.begin_if("sge", "%t", 256)
        self.begin_if("eq", "%t", 256)
        self.over_tiles(self.produce)
        self.emit("}\n} else {")
        self.emit(f'%acc = memref.alloca() {{tile.name = "acc"}} : {ACC}')
        self.over_tiles(self.consume)
        self.emit("nvvm.cp.async.bulk.wait_group 0 {read}", "last store wait")
        self.emit("}")

    def emit(self, text, name=""):
        if name != self.without:
            self.lines.append(text)

    def let(self, text):
        self.emit(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def op(self, name, a, b):
        a, b = (x if isinstance(x, str) else f"%c{x}" for x in (a, b))
        return self.let(f"arith.{name} {a}, {b} : i32")

    def affine(self, a, scale, b):
        return self.op("addi", self.op("muli", a, scale), b)

    def begin_if(self, predicate, a, b):
        self.emit(f"scf.if {self.op(f'cmpi {predicate},', a, b)} {{")

    def pointer(self, buffer, index):
        index = self.let(f"arith.index_cast {self.op('addi', index, 0)} : i32 to index")
        return self.let(f"tile.address_of %{buffer}[{index}] : ${buffer} to {P3}")

    def descriptor(self, buffer, index):
        address = self.let(f"llvm.ptrtoint {self.pointer(buffer, index)} : {P3} to i32")
        start = self.let(f"arith.extui {self.op('shrui', address, 4)} : i32 to i64")
        return self.let(f"arith.ori {start}, {self.let(f'arith.constant {1 << 62 | 64 << 32} : i64')} : i64")

    def over_tiles(self, body):
        self.let(
            f"scf.for %tile = %block to %c{self.tiles} step %c{RESIDENT_BLOCKS}"
            " iter_args(%first = %c0) -> (i32) : i32 {"
        )
        row, column = self.op("divui", "%tile", self.columns), self.op("remui", "%tile", self.columns)
        body(self.op("muli", row, 128), self.op("muli", column, 256))
        self.emit(f"scf.yield {self.op('addi', '%first', self.steps)} : i32\n}}")

    def begin_step(self, barrier, flip):
        self.emit(f"scf.for %k = %c0 to %c{self.steps} step %c1 : i32 {{")
        step = self.op("addi", "%first", "%k")
        stage, parity = self.op("remui", step, STAGES), self.op("andi", self.op("divui", step, STAGES), 1)
        operands = f"{self.pointer(barrier, stage)}, {self.op('xori', parity, flip)}, %c1000"
        self.emit(f"nvvm.mbarrier.try_wait.parity {operands} : {P3}, i32, i32", f"wait for {barrier}")
        return stage

    def produce(self, row, column):
        stage = self.begin_step("empty", 1)
        full, k = self.pointer("full", stage), self.op("muli", "%k", 64)
        self.emit(f"nvvm.mbarrier.arrive.expect_tx {full}, %c{384 * 128} : {P3}, i32")
        for name, rows, origin in (("a", 128, row), ("b", 256, column)):
            target = self.pointer(name, self.op("muli", stage, rows * 64))
            self.emit(
                f"nvvm.cp.async.bulk.tensor.shared.cluster.global {target}, %{name}_map, {full},"
                f" box[{k}, {origin}] {{isCTAOnly = true}} : {P3}, !llvm.ptr",
                f"load of {name}",
            )
        self.emit("}")

    def consume(self, row, column):
        half, thread = self.op("divui", "%t", 128), self.op("remui", "%t", 128)
        stage = self.begin_step("full", 0)
        self.emit("nv.wgmma_fence @1", "wgmma fence")
        for k in range(0, 64, 16):
            a = self.descriptor("a", self.affine(self.affine(stage, 2, half), 64 * 64, k))
            b = self.descriptor("b", self.affine(stage, 256 * 64, k))
            keep = "%true" if k else self.op("cmpi ne,", "%k", 0)
            self.emit(f'nv.wgmma n 256 "bf16" {a} : i64, "bf16" {b} into %acc[0] keep {keep} : {ACC}')
        self.emit("nvvm.wgmma.commit.group.sync.aligned")
        self.emit(f"nv.wgmma_wait pending 0, %acc : {ACC}", "wgmma wait")
        self.begin_if("eq", thread, 0)
        self.emit(f"nvvm.mbarrier.arrive {self.pointer('empty', stage)} : {P3}", "release")
        self.emit("}\n}")
        for piece in range(4):
            self.store_piece(piece, half, thread, self.affine(half, 64, row), column)

    def store_piece(self, piece, half, thread, row, column):
        meet = f"nvvm.barrier id = {self.op('addi', half, 1)} number_of_threads = %c128"
        self.emit("nvvm.cp.async.bulk.wait_group 0 {read}", "store wait")
        self.emit(meet)
        lane, base = self.op("remui", thread, 32), self.op("muli", half, 64 * 64)
        line = self.affine(self.op("divui", thread, 32), 16, self.op("remui", lane, 16))
        for j in range(4):
            words = []
            for first in range(piece * 32 + j * 8, piece * 32 + j * 8 + 8, 2):
                pair = self.let(f"vector.load %acc[%x{first}] : {ACC}, vector<2xf32>")
                pair = self.let(f"arith.truncf {pair} : vector<2xf32> to vector<2xbf16>")
                words.append(self.let(f"llvm.bitcast {pair} : vector<2xbf16> to i32"))
            chunk = self.op(
                "xori", self.op("addi", self.op("divui", lane, 16), 2 * j), self.op("remui", lane, 8)
            )
            self.emit(
                f"nvvm.stmatrix {self.pointer('c', self.affine(self.affine(line, 8, chunk), 8, base))},"
                f" {', '.join(words)} {{layout = #nvvm.mma_layout<row>,"
                " shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>}"
                f" : {P3}, i32, i32, i32, i32"
            )
        self.emit(FENCE, "proxy fence")
        self.emit(meet, "barrier before store")
        self.begin_if("eq", thread, 0)
        self.emit(
            f"nvvm.cp.async.bulk.tensor.global.shared.cta %c_map, {self.pointer('c', base)},"
            f" box[{self.op('addi', column, piece * 64)}, {row}] : !llvm.ptr, {P3}"
        )
        self.emit("nvvm.cp.async.bulk.commit.group\n}")


def multiply(m, n, k, without=None, sanitize=False):
    a, b = small_integers((m, k), ml_dtypes.bfloat16, 1), small_integers((n, k), ml_dtypes.bfloat16, 2)
    c = np.zeros((m, n), ml_dtypes.bfloat16)
    shared = {"a": (STAGES * 128 * 64, "bf16"), "b": (STAGES * 256 * 64, "bf16"), "c": (128 * 64, "bf16")}
    shared |= {"full": (STAGES, "i64"), "empty": (STAGES, "i64")}
    maps = {"a_map": ("A", (128, 64), 128), "b_map": ("B", (256, 64), 128), "c_map": ("C", (64, 64), 128)}
    run("\n".join(Gemm(m, n, k, without).lines), 384, RESIDENT_BLOCKS, shared, maps, sanitize, A=a, B=b, C=c)
    return c, (a.astype(np.float32) @ b.astype(np.float32).T).astype(ml_dtypes.bfloat16)


def test_1024_cubed():
    assert np.array_equal(*multiply(1024, 1024, 1024))


def test_sanitizer_accepts_it():
    assert np.array_equal(*multiply(256, 512, 320, sanitize=True))


@pytest.mark.parametrize(
    ("without", "message"),
    [
        ("wait for empty", "counts 1 arrivals but got 2"),
        ("wait for full", "arrivals|the block ends|deadlock"),
        ("load of b", "(?s)deadlock.*32768 bytes fewer"),
        ("release", "(?s)deadlock.*lacks 2 of 2 arrivals"),
        ("wgmma fence", "wgmma needs a fence"),
        ("wgmma wait", "`acc` is used before the wait"),
        ("store wait", "`c` is overwritten before the wait"),
        ("last store wait", "the block ends while this copy may still be reading `c`"),
    ],
)
def test_a_missing_step_is_an_error(without, message):
    with pytest.raises(SimulationError, match=message):
        multiply(128, 256, 320, without)


@pytest.mark.parametrize(
    ("without", "message"),
    [
        ("barrier after init", "race on the mbarrier `empty`.*initialisation"),
        ("wait for full", "race on `b`.*write by a TMA load"),
        ("wgmma wait", "race on `a`.*read by a wgmma of thread 0"),
        ("barrier before store", "race on `c`.*asynchronous read"),
        ("proxy fence", "missing proxy fence.*`c`"),
    ],
)
def test_sanitizer_finds_a_missing_step(without, message):
    with pytest.raises(SimulationError, match=message):
        multiply(128, 256, 320, without, sanitize=True)
