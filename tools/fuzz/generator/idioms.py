"""The loops that real kernels are built around, which chance alone would rarely write.

Each calls `disturb` between its statements, which may put any other there. So the fast paths meet both what
they are for, and what is nearly that.
"""

from __future__ import annotations

from collections.abc import Callable

from tools.fuzz.generator import control, copies, gemms, numbers, parallel, reductions
from tools.fuzz.generator.buffers import Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import Value
from tools.fuzz.generator.writer import Writer


def matmul(w: Writer, disturb: Callable[[], None]) -> None:
    m, n, _ = gemms.dimensions(w)
    dtype = gemms.operand_dtype(w)
    c = copies.fill(w, w.allocate((m, n), gemms.accumulator_dtype(w, dtype), "fragment"))
    if w.chance(w.thrift / 2):
        gemms.gemm(w, c, dtype, reuse=0)
    with control.loop(w, "pipelined"):
        disturb()
        for _ in range(w.pick(1, 1, 1, 2)):
            gemms.gemm(w, c, dtype, reuse=0.15)
            disturb()


def attention(w: Writer, disturb: Callable[[], None]) -> None:
    """With signs in place of exponentials."""
    (m, n, d), dtype = gemms.dimensions(w), w.pick("float16", "float16", "bfloat16")
    q = copies.load(w, (m, d), dtype, w.pick("shared", "shared", "fragment"), bound=1)
    out, largest, total = (
        copies.fill(w, w.allocate(shape, "float32", "fragment"), 0) for shape in ((m, d), (m,), (m,))
    )
    with control.loop(w, "pipelined"):
        k = copies.load(w, (n, d), dtype, "shared", bound=2)
        v = copies.load(w, (n, d), dtype, "shared", bound=2) if w.chance(0.3) else None
        scores, start = w.allocate((m, n), "float32", "fragment"), w.pick("True", "True", "zeros", "mask")
        if start == "zeros":
            copies.fill(w, scores, 0)
        elif start == "mask":
            _mask(w, scores, Value("0.0", "float32", 0))
        gemms.multiply(w, (q, False), (k, True), scores, "True" if start == "True" else "")
        if w.chance(0.5):
            _mask(w, scores, scores.value("ij"))
        disturb()
        if w.chance(0.8):
            reductions.reduce_into(w, "max", scores, 1, largest, clear=False)
            with parallel.each_element(w, (m, n), "plain") as indices:
                shifted = numbers.binary("-", w.read(scores).value("ij"), w.read(largest).value("i"))
                parallel.assign(Place(w, indices), scores, ["i", "j"], numbers.narrow(shifted, 5))
        if w.chance(0.7):
            decay = w.allocate((m,), "float32", "fragment")
            with parallel.each_element(w, (m,), "plain"):
                w.write(decay, f"{decay.element('j')} = 1 if {w.read(largest).element('j')} % 2 > 0 else -1")
            for scaled, own in ((total, "j"), (out, "ij")):
                with parallel.each_element(w, scaled.shape, "plain"):
                    w.emit(f"{scaled.element(own)} *= {w.read(decay).element(own[0])}")
        if w.chance(0.8):
            reductions.reduce_into(w, "sum", scores, 1, total, clear=False)
        disturb()
        weights = w.allocate((m, n), dtype, "shared" if w.oddly(0.1) else "fragment")
        if copies.copy(w, scores, weights):
            v = v or (k if w.chance(0.15) else copies.load(w, (n, d), dtype, "shared", bound=2))
            gemms.multiply(w, (weights, False), (v, False), out)
        disturb()


def _mask(w: Writer, scores: Tile, kept: Value) -> None:
    (m, n), step, block = scores.shape, w.loops[-1].variable.text, w.blocks[0].text
    causal = f"{step} * {n} + j {w.pick('<=', '<')} {block} * {m} + i"
    ragged = f"{step} * {n} + j < {w.size(w.random.randint(0, 3 * n), dynamic=0.5)}"
    with parallel.each_element(w, (m, n), "plain") as indices:
        condition = w.pick(
            causal, ragged, f"{causal} and {ragged}", Place(w, indices, [scores.buffer]).condition()
        )
        w.write(scores, f"{scores.element('ij')} = {kept.text} if {condition} else -3.0")


def stream(w: Writer, disturb: Callable[[], None]) -> None:
    """A pipeline without a gemm, which sums rows."""
    shape, dtype = w.shape(2), w.dtype()
    total = copies.fill(w, w.allocate(shape[:1], "float32", "fragment"))
    with control.loop(w, "pipelined"):
        tile = copies.load(w, shape, dtype, "shared")
        disturb()
        if w.chance(0.5):
            parallel.elementwise(w, tile := w.allocate(shape, "float32", "fragment"))
        reductions.reduce_into(w, w.pick("sum", "sum", "max"), tile, 1, total, clear=False)
        disturb()
