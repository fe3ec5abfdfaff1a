"""The loops that real kernels are built around, which chance alone would rarely write.

Each calls `disturb` between its statements, which may put any other there. So the fast paths meet both what
they are for, and what is nearly that.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable

from tools.fuzz.generator import control, copies, gemms, limits, numbers, parallel, reductions
from tools.fuzz.generator.buffers import Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import Index, Value
from tools.fuzz.generator.tensors import input_tile, output_tile, table, whole_input, whole_output
from tools.fuzz.generator.writer import Writer


def matmul(w: Writer, disturb: Callable[[], None]) -> None:
    m, n, _ = gemms.dimensions(w)
    dtype = gemms.operand_dtype(w)
    c = copies.fill(w, w.allocate((m, n), gemms.accumulator_dtype(w, dtype), "fragment"))
    if w.chance(w.thrift / 2):
        gemms.gemm(w, c, dtype, reuse=0)
    # Only a long sum is worth sharing among blocks.
    steps = w.pick(41, 64) if not w.loops and w.chance(0.15) else None
    with control.loop(w, "pipelined", (w.size(steps, dynamic=0.4), steps) if steps else None):
        disturb()
        for _ in range(w.pick(1, 1, 1, 2)):
            gemms.gemm(w, c, dtype, reuse=0.15)
            disturb()


def promotion(w: Writer, disturb: Callable[[], None]) -> None:
    """Each step's product is scaled by rows, and added to the sums."""
    (m, n, k), dtype = w.extents, w.pick("float16", "bfloat16", numbers.FP8[0])
    c, product = (copies.fill(w, w.allocate((m, n), "float32", "fragment"), 0) for _ in range(2))
    w.tiles.remove(product)
    with control.loop(w, "pipelined"):
        step, clears_late = w.loops[-1].variable, w.chance(0.4)
        if w.chance(0.5):
            scales = copies.load(w, (m,), "float32", w.pick("shared", "shared", "fragment"), bound=2)
            scale, bound = w.read(scales).element("i"), scales.buffer.bound
        else:
            values = table(w, w.random.choices((1, -1, 2), k=step.extent * m), "float32")
            scale, bound = f"{values}[{step.text} * {m} + {w.pick('i', 'i', '0')}]", 2
        a, b = (copies.load(w, (rows, k), dtype, "shared", bound=2) for rows in (m, n))
        if gemms.multiply(w, (a, False), (b, True), product, "" if clears_late else "True"):
            disturb()
            if w.add(c, w.read(product).buffer.bound * bound):
                with parallel.each_element(w, (m, n), "plain"):
                    w.emit(f"{c.element('ij')} += {product.element('ij')} * {scale}")
        if clears_late:
            w.emit(f"T.clear({product.region})")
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
        weights = w.allocate((m, n), dtype, "shared" if w.chance(0.2) else "fragment")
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
        if w.chance(w.farness):
            condition = limits.far_condition(w, Index(f"({step} * {n} + j)", w.loops[-1].trips * n))
        w.write(scores, f"{scores.element('ij')} = {kept.text} if {condition} else -3.0")


def stream(w: Writer, disturb: Callable[[], None]) -> None:
    """A pipeline without a gemm, which sums rows."""
    shape, dtype = w.shape(2), w.dtype()
    total = copies.fill(w, w.allocate(shape[:1], "float32", "fragment"))
    # Only a long one gets a producer, or more stages than it asks for.
    steps = w.pick(8, 9) if not w.loops and w.chance(0.6) else 0
    with control.loop(w, w.pick("pipelined", "pipelined", "serial"), (str(steps), steps) if steps else None):
        tile = copies.load(w, shape, dtype, "shared")
        disturb()
        if w.chance(0.5):
            parallel.elementwise(w, tile := w.allocate(shape, "float32", "fragment"))
        reductions.reduce_into(w, w.pick("sum", "sum", "max"), tile, 1, total, clear=False)
        disturb()


def double_buffer(w: Writer, disturb: Callable[[], None]) -> None:
    """Each step loads one layer of a shared buffer and reads another, or by mistake the same."""
    shape, dtype, layers = w.shape(2), w.dtype(), w.pick(2, 2, 3)
    ring = copies.fill(w, w.allocate((layers, *shape), dtype, "shared"))
    w.tiles.remove(ring)

    def layer(index: str) -> Tile:
        return ring.part([f"({index}) % {layers}", "0", "0"], ring.shape).without(0)

    with control.loop(w, "serial"):
        step = w.loops[-1].variable.text
        filled = layer(
            w.pick(f"{step} + 1", f"{step} + 1", f"{step} + {layers}", f"{step} // 2", f"({step} % 2) ^ 1")
        )
        with w.under(f"if {Place(w).condition()}:") if w.chance(0.4) else contextlib.nullcontext():
            copies.copy(w, input_tile(w, shape, dtype), filled)
        disturb()
        copies.store(w, layer(step))


def scaled_sum(w: Writer, disturb: Callable[[], None]) -> None:
    """A running sum of rows, whose scales may not be finite. So no other statement may use it."""
    shape, dtype = w.shape(2), w.pick("float32", "float32", "float16")
    total = copies.fill(w, w.allocate(shape[:1], "float32", "fragment"), 0)
    w.tiles.remove(total)
    with control.loop(w, w.pick("serial", "pipelined")):
        tile = copies.load(w, shape, dtype, w.pick("fragment", "fragment", "shared"))
        disturb()
        step, per_row = w.loops[-1].variable, w.pick(1, shape[0])
        choices = 1, 1, 1, 1, -1, 0, math.inf, -math.inf, math.nan, 2.0**127
        scales = table(w, w.random.choices(choices, k=step.extent * per_row), "float32")
        with parallel.each_element(w, shape[:1], "plain"):
            index = step.text if per_row == 1 else f"{step.text} * {per_row} + j"
            w.emit(f"{total.element('j')} *= {scales}[{index}]")
        if w.add(total, w.read(tile).buffer.bound * shape[1]):
            w.emit(f"T.reduce_sum({tile.region}, {total.region}, dim={tile.axes[1]}, clear=False)")
    w.emit(f"T.copy({total.region}, {output_tile(w, total.shape, 'float32').region})")


def batch(w: Writer, disturb: Callable[[], None]) -> None:
    """Each block takes one of some sequences of different lengths, which lie end to end in a tensor."""
    (rows, columns), steps, dtype = w.shape(2), w.pick(1, 2, 3), w.pick("float16", "float32", "int32")
    most = steps * rows
    lengths = [w.pick(0, rows, most, *w.random.choices(range(most), k=3)) for _ in range(w.block.extent)]
    offsets = table(w, [0, *itertools.accumulate(lengths)], "int32")
    start, stop = w.name("v"), w.name("v")
    w.emit(f"{start} = {offsets}[{w.block.text}]", defines=start)
    w.emit(f"{stop} = {offsets}[{w.block.text} + 1]", defines=stop)
    tensors = [each(w, (sum(lengths) + 1, columns), dtype) for each in (whole_input, whole_output)]
    end = w.pick(str(steps), f"T.ceildiv({stop} - {start}, {rows})")
    with control.loop(w, w.pick("pipelined", "pipelined", "serial"), (end, steps)):
        first = f"{start} + {w.loops[-1].variable.text} * {rows}"
        source, target = (each.part([first, "0"], (rows, columns)) for each in tensors)
        last = w.pick(stop, f"T.min({first} + {rows}, {stop})")
        tile = w.allocate(source.shape, dtype, w.pick("shared", "shared", "fragment"))
        w.write(tile, f"T.copy({source.until(last)}, {tile.region})")
        disturb()
        if w.chance(0.5):
            # Rows past the end of the sequence are no longer zeros, so a store of them would show.
            parallel.elementwise(w, tile := w.allocate(source.shape, dtype))
        if w.chance(0.3) and w.add(target, tile.buffer.bound):
            w.emit(f"T.atomic_add({target.until(last)}, {w.read(tile).region})")
        else:
            w.emit(f"T.copy({w.read(tile).region}, {target.until(last)})")
        if w.chance(0.5):
            copies.store(w, tile)
