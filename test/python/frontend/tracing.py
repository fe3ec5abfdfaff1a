"""Runs traced programs by their serial meaning, so that these tests do not depend on the compiler."""

import linecache

import numpy as np
import pytest

import tilec
import tilec.language as T

jit = tilec.jit(execution_backend="reference")


def run(program, *arguments, **options):
    return tilec.compile(program, execution_backend="reference", **options)(*arguments)


def each(function, result, *arrays):
    """Applies `function`, as a macro, to the elements of one-dimensional arrays."""
    x, y, z = (*arrays, *arrays, *arrays)[:3]
    body, count = T.macro(function), len(arrays)

    @T.prim_func
    def program(
        X: T.Tensor(len(x), x.dtype),
        Y: T.Tensor(len(x), y.dtype),
        Z: T.Tensor(len(x), z.dtype),
        Out: T.Tensor(len(x), result),
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(x)):
                Out[i] = body(*(X[i], Y[i], Z[i])[:count])

    return run(program, x, y, z, out_idx=-1)


def in_kernel(body, size=8, threads=1):
    """Runs `body(Out)` as a macro in one block, and returns `Out`, which starts as int32 zeros, as a list."""
    traced = T.macro(body)

    @T.prim_func
    def program(Out: T.Tensor(size, "int32")):
        with T.Kernel(1, threads=threads):
            traced(Out)

    out = np.zeros(size, np.int32)
    run(program, out)
    return out.tolist()


def assert_refused(action, message, kind=tilec.CompileError):
    """`action()` must raise at the line that ends in `# here`."""
    with pytest.raises(kind, match=message) as caught:
        action()
    assert linecache.getline(caught.value.file, caught.value.line).rstrip().endswith("# here"), caught.value


def refusal(message, kind=tilec.CompileError):
    """Turns the body of a kernel that has a (64, 64) float32 tensor `A` and an int32 `n` into a test."""

    def decorate(body):
        def trace():
            traced = T.macro(body)

            @T.prim_func
            def program(A: T.Tensor((64, 64)), n: T.int32):
                with T.Kernel(1):
                    traced(A, n)

        return lambda: assert_refused(trace, message, kind)

    return decorate
