"""Each typical mistake gives one exception, with its author's line, the rule that it breaks and a way out.

A row is `program | rule | way out`, where both are parts of the message. The program's last line is at fault,
unless another ends in `#`.
"""

import linecache
import math
import textwrap

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec import limits

IN_A_KERNEL = """\
@T.prim_func
def main(A: T.Tensor((64, 64)), n: T.int32):
    with T.Kernel(1):
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
        c, row = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment(64, "float32")
        {}
"""
IN_A_PROGRAM = """\
@T.prim_func
def main(A: T.Tensor((4,))):
    {}
"""
AT_A_CALL = """\
@T.prim_func
def copy(A: T.Tensor((4, 8)), B: T.Tensor((4, 8))):
    with T.Kernel(1):
        T.copy(A, B)
kernel, x = tilec.compile(copy, out_idx=-1, execution_backend="reference"), torch.ones(4, 8)
{}
"""
TABLES = {
    IN_A_KERNEL: r"""
T.gemm(a, a, c) | needs equal K | is transpose_B missing
T.gemm(a, b) | missing 1 required | T.gemm(A, B, C, transpose_A=False
T.gemm(a, b, c, trans_b=True) | unexpected keyword argument 'trans_b' | transpose_B=False
T.gemm(a, b, c, "N", "N") | `transpose_A` must be | True or False
T.gemm(A, b, c) | `A` is global | T.copy
T.gemm(a, b, T.alloc_local((64, 64), "float32")) | must be a fragment | T.alloc_fragment
T.gemm(a, b, T.alloc_fragment((64, 32), "float32")) | gives shape (64, 64) | allocate it so
T.gemm(a, T.alloc_shared((32, 64), "bfloat16"), c) | of one dtype | T.copy converts
c = T.gemm(a, b, c)\nT.copy(c, A) | but is None | use the buffer that they wrote
c = a @ b | does not apply to buffers | use T.gemm
T.alloc_shared(64, 64, "float16") | sizes are one argument | ((m, n), dtype)
T.alloc_shared((64 / 2, 64), "float16") | must be an integer, but is 32.0 | `//`
T.alloc_fragment((n, 64), "float16") | known while tracing | a tile of fixed size
T.alloc_shared((64, 64), "fp16") | not a dtype | float16
T.alloc_sharred((64, 64), "float16") | there is no T.alloc_sharred | did you mean T.alloc_shared
block = T.program_id(0) | there is no T.program_id | with T.Kernel(blocks) as block
A[0][1] = 0 | needs 2 indices | all in one bracket
A[n / 2, 0] = 1 | `/` between integers | use `//`
A[A[0, 0], 0] = 1 | must be an integer | T.cast
c[64, 0] = 1 | is outside `c` | count from 0
c[:, :] = 0 | cannot be assigned | T.fill
c *= 2 | is a whole buffer | T.Parallel
T.exp(c) | a scalar is needed | T.Parallel
total = c.sum() | has no attribute `sum` | T.reduce_sum
T.gemm(a, a.T, c) | has no attribute `T` | transpose_B=True
T.reduce_max(c, row, axis=1) | unexpected keyword argument 'axis' | dim=
T.reduce_sum(A, row) | `A` is global | T.copy it first
T.reduce_sum(c, T.alloc_fragment(32, "float32")) | gives shape (64) | change `dim`
T.copy(A, a) | needs equal shapes | slice the larger one
T.copy(0, c) | must be a buffer | T.fill
T.copy(torch.ones(64), row) | a Tensor of the host's | T.Tensor annotation
for i, j in T.Parallel((64, 64)): pass | must be an integer | T.Parallel(m, n)
for i in T.Parallel(64, 64): c[i, 0] = 1 | must be an integer | for i, j in
for i in T.Parallel(64): T.gemm(a, b, c) | involves the whole block | move it out
for i in n: pass | not a sequence | `range`
i = T.Parallel(64)[0] | a loop cannot be used in this way | for i in T.Parallel(n)
total = 0\nfor i in range(n): total += A[i, 0] | cannot carry a value | T.alloc_var
if n > 0: x = 1\nA[0, 0] = x | that has ended | T.alloc_var
A[0, 0] = math.exp(A[0, 1]) | Python needs a number | T's math functions
A[0, 0] = np.exp(A[0, 1]) | cannot compute with a kernel's values | use T's functions
A[0, 0] = [1, 2][n] | Python needs an integer | a buffer in place of a list
A[0, 0] = {1: 2}[n] | dict cannot be indexed | use `if`
T.print("x is", A[0, 0]) | must be a string | put the value first
if T.get_thread_binding() == 0: T.gemm(a, b, c) | whole block must run | move it out
del a | `del` is not supported | leave it out
T.atomic_add(c[0, 0], 1) | global or shared memory | `+=`
return c | returns each tensor from T.empty | `out_idx`
""",
    IN_A_PROGRAM: r"""
A[0] = 1 | must be inside `with T.Kernel | indentation
for block in T.Kernel(2): pass | is not a loop | with T.Kernel(blocks) as block
with T.Kernel(2) as (x, y): pass | 2 names to assign to | one for each of its dimensions
with T.Kernel(5 / 2): pass | a grid size must be an integer | T.ceildiv
with T.Kernel(2, threads=2048): pass | 1 to 1024 threads | more blocks
with T.Kernel(2, num_warps=4): pass | unexpected keyword argument 'num_warps' | threads=
with T.Kernel(1): s = T.alloc_shared(4, "float32")\nT.copy(s, A) | T.Kernel that has ended | in a tensor
with T.Kernel(1):#\n s = T.alloc_shared(1 << 20, "int8")\n T.clear(s) | bytes of shared memory | smaller tiles
""",
    "{}": r"""
@T.prim_func\ndef main(A: torch.Tensor): pass | needs an annotation | T.Tensor(...)
T.Tensor(4, 4, "float16") | sizes are one argument | T.Tensor((m, n), dtype)
T.Tensor(("M", 4)) | must be an integer | T.dynamic
T.Tensor((-1, 4)) | cannot be negative | T.dynamic
@tilec.jit\ndef make():\n @T.prim_func\n def main(): pass\nmake() | returned None | end it with `return`
@tilec.jit\ndef f(A):\n with T.Kernel(1) as i: x = A[i]#\nf(np.ones(4)) | NumPy array cannot | T.Tensor
""",
    AT_A_CALL: r"""
copy(x, x) | cannot be called | tilec.compile
kernel(x, x) | expected 1 arguments (A) | allocates and returns B
kernel(x.half()) | must have dtype float32 | convert it
kernel(torch.ones(5, 8)) | must have size 4 in dimension 0 | T.dynamic
kernel(torch.ones(8, 4).T) | must have stride 8 | contiguous
kernel(x.flatten()) | must have shape (4, 8) | reshape it
kernel([[1]]) | must be a tensor | NumPy array
tilec.compile(copy, target="h100") | cannot compile for target | sm_90a
tilec.compile(copy, pass_configs=dict(fast=1)) | is not a key | tilec.PassConfigKey
kernel[(1,)](x) | takes no grid | just call it
""",
}
PAST_LIMITS = r"""
for i in T.unroll(10**9): A[0, i] = 1 | 65,536 iterations | T.serial
for i in T.unroll(500):\n for j in T.unroll(500): A[i, j] = 1 | with 250,000 | T.serial
T.alloc_fragment((65536, 65536), "float32") | too large for any GPU | smaller tile
T.alloc_fragment((4096, 4096), "float32") | 4,096 elements | more threads
T.alloc_local(10**6, "float32") | bytes in a local buffer | T.alloc_global
for k in T.Pipelined(n, num_stages=10**6): A[0, k] = 1 | 64 stages | 2 to 4
for i in T.Parallel(*[2] * 13): A[0, 0] = 1 | 12 dimensions | fuse
for i in T.grid(*[n] * 33): A[0, 0] = 1 | 32 loops | fuse
for i in T.grid(*[n] * 200): A[0, 0] = 1 | 128 run-time blocks | fuse
@T.macro\ndef again(): again()#\nagain() | 100 macros | end a recursion
def again(): return again()\nagain() | nest too deeply | end any recursion
for i in iter(int, 1): pass | 100,000 macro calls and iterations | T.serial
"""


def rows(template, table):
    return [pytest.param(template, *row.split(" | "), id=row[:48]) for row in table.strip().split("\n")]


def refusal_of(template, program, monkeypatch):
    """The error, and the line that should get the blame."""
    margin = template.partition("{}")[0].rpartition("\n")[2]
    text = template.replace("{}", textwrap.indent(program.replace(r"\n", "\n"), margin).lstrip())
    lines, namespace = text.splitlines(), {"T": T, "tilec": tilec, "torch": torch, "np": np, "math": math}
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, f"{text}\n".splitlines(True), "<cell>"))
    with pytest.raises(tilec.TilecError) as caught:
        exec(compile(text, "<cell>", "exec"), namespace)
        tilec.compile(namespace["main"], target="sm_90a")
    return caught.value, next((n for n, line in enumerate(lines, 1) if line.endswith("#")), len(lines))


@pytest.mark.parametrize(
    ("template", "program", "rule", "way_out"),
    [row for each in (*TABLES.items(), (IN_A_KERNEL, PAST_LIMITS)) for row in rows(*each)],
)
def test_mistake(template, program, rule, way_out, monkeypatch):
    error, line = refusal_of(template, program, monkeypatch)
    assert isinstance(error, (tilec.CompileError, tilec.ArgumentError))
    assert error.where == ("<cell>", line)
    assert error.__cause__ is None and (error.__context__ is None or error.__suppress_context__)
    assert rule in error.message and way_out in error.message.partition(rule)[2]


@pytest.mark.parametrize(
    ("limit", "program"),
    [
        ("OPS", "for i in iter(int, 1): A[0, i] += 1"),
        ("OPS", "sum(A[0, i] for i in range(10**9))"),
        ("EXPANDED_OPS", "for i in T.unroll(500): A[0, 0] += i"),
    ],
)
def test_limits_that_take_seconds_to_reach_hold_when_lowered(limit, program, monkeypatch):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=200))
    error, line = refusal_of(IN_A_KERNEL, program, monkeypatch)
    assert "limit of 200 operations" in error.message and error.line == line


def test_the_authors_own_exceptions_pass_through():
    def clear(x):
        pass

    def program():
        clear()

    with pytest.raises(TypeError, match="missing 1 required"):
        T.prim_func(program)


def test_the_manual_states_every_limit(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "language.md").read_text()
    stated = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert [each for each in stated if f"| {each.most:,} | {each.of} |" not in page] == []
