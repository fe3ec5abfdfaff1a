"""Matrix multiplications."""

from __future__ import annotations

from tools.fuzz.generator import copies, explicit
from tools.fuzz.generator.buffers import Shape, Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import FP8, LARGEST, is_float
from tools.fuzz.generator.writer import Writer

#: Hopper keeps about 13 bits of a sum of fp8 products, and tf32 has 11 bits.
_FP8_SUM, _TF32 = 1 << 12, 1 << 11


def operand_dtype(w: Writer) -> str:
    rare = 0.4 if w.is_aligned else 1
    weights = {"float16": 6, "bfloat16": 3, "float32": 2 * rare, "int8": 2 * rare, "float64": rare / 2}
    return w.weighted(
        weights | {FP8[0]: 1, FP8[1]: rare, FP8[2]: rare / 2, FP8[3]: rare / 4, "uint8": rare / 2}
    )


def accumulator_dtype(w: Writer, operands: str) -> str:
    if operands == "float16" and w.chance(0.12):
        return operands
    return "float64" if operands == "float64" else "float32" if is_float(operands) else "int32"


def dimensions(w: Writer) -> tuple[int, int, int]:
    """M, N and K."""
    m, n, k = w.extents if w.is_aligned or w.chance(0.5) else w.random.sample(w.extents, 3)
    return (m, n, k) if w.chance(0.7) else (m, k, n)


def operand(w: Writer, shape: Shape, dtype: str, scope: str, reuse: float) -> tuple[Tile, bool]:
    """A tile of `shape` or, if the flag is set, of its transpose."""
    is_turned = w.chance(0.4)
    old = w.find(lambda x: x.shape in (shape, shape[::-1]) and x.scope != "global")
    if old and w.chance(reuse):
        is_turned = old.shape != shape or (shape[0] == shape[1] and is_turned)
        if old.dtype == dtype or copies.copy(w, old, converted := w.allocate(old.shape, dtype, scope)):
            return old if old.dtype == dtype else converted, is_turned
    shape = shape[::-1] if is_turned else shape
    larger = w.pick((2, *shape), (shape[0] * 2, shape[1]), (shape[0], shape[1] * 2), (shape[0] + 3, shape[1]))
    if (
        scope == "shared"
        and min(shape) > 1
        and w.has_shared_room(larger, dtype)
        and w.chance(0.1 + 0.05 * w.oddity)
    ):
        outer = copies.load(w, larger, dtype, scope, bound=2)
        return copies.part_of(w, outer, (1, *shape)[-len(larger) :]), is_turned
    return copies.load(w, shape, dtype, scope, bound=2), is_turned


def multiply(w: Writer, a: tuple[Tile, bool], b: tuple[Tile, bool], c: Tile, clear: str = "") -> bool:
    """Emits nothing unless the sums are exact. `clear` is the text of `clear_accum`."""
    (left, is_left_turned), (right, is_right_turned) = a, b
    bounds = [w.read(each).buffer.bound for each in (left, right)]
    if c.buffer in (left.buffer, right.buffer) or (left.dtype == "float32" and max(bounds) > _TF32):
        return False
    amount = bounds[0] * bounds[1] * left.shape[not is_left_turned]
    if not w.add(c, amount, capacity=_FP8_SUM if left.dtype in FP8 else LARGEST):
        return False
    flags = ["transpose_A=True"] * is_left_turned + ["transpose_B=True"] * is_right_turned
    arguments = ", ".join(
        [left.region, right.region, c.region, *flags, *[f"clear_accum={clear}"] * bool(clear)]
    )
    special = explicit.wgmma(w, left, right, c, arguments)
    if not special and w.chance(0.2):
        special = f"T.gemm({arguments}, policy=T.GemmWarpPolicy.{w.pick('FullRow', 'FullCol')})"
    w.write_either(c, special, f"T.gemm({arguments})")
    return True


def gemm(w: Writer, c: Tile | None = None, dtype: str | None = None, reuse: float = 0.7) -> None:
    m, n, k = dimensions(w)
    dtype = dtype or operand_dtype(w)
    sums = accumulator_dtype(w, dtype)
    if c is None and w.chance(0.5):
        c = w.find(lambda x: x.scope == "fragment" and x.is_whole and len(x.shape) == 2 and x.dtype == sums)
    if c is not None:
        c = copies.part_of(w, c, (c.shape[0], c.shape[1] // 2)) if min(c.shape) > 3 and w.oddly(0.02) else c
        k = k if c.shape == (m, n) else w.pick(*w.extents)
        m, n = c.shape
    a = operand(w, (m, k), dtype, "fragment" if w.chance(0.2) else "shared", reuse)
    other = w.pick(dtype, *FP8[:2]) if dtype in FP8[:2] else dtype
    b = operand(w, (k, n), other, "fragment" if w.chance(0.07) else "shared", reuse / 2)
    if c is not None:
        multiply(w, a, b, c, w.weighted({"": 8, "True": 0.5, Place(w).condition(): 1.5}))
    elif w.chance(0.5):
        multiply(w, a, b, w.allocate((m, n), sums, "fragment"), "True")
    else:
        multiply(w, a, b, copies.fill(w, w.allocate((m, n), sums, "fragment")))
