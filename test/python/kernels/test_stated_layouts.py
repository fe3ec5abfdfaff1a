"""Layouts that a program states change where elements are, and never a result."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T


def transposition(layout, shape=(32, 32), dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape[::-1], dtype)):
        with T.Kernel(1, threads=64):
            shared = T.alloc_shared(shape, dtype)
            T.annotate_layout({shared: layout})
            for i, j in T.Parallel(*shape):
                shared[i, j] = X[i, j]
            T.transpose(shared, Y)

    return main


@pytest.mark.parametrize(
    ("layout", "size_bytes", "has_xor"),
    [
        (lambda i, j: [i, j], 4096, False),
        (lambda i, j: [j, i], 4096, False),
        (lambda i, j: i * 33 + j, 4224, False),
        (lambda i, j: [i, (i + j) % 32], 4096, False),
        (lambda i, j: [i, j ^ i], 4096, True),
        (lambda i, j: (i << 5 | j) ^ ((i & 6) << 2), 4096, True),
        (lambda i, j: [31 - i, j // 4, j % 4], 4096, False),
    ],
)
@pytest.mark.sweep(targets=3)
def test_shared_buffer_is_stored_as_stated(run, layout, size_bytes, has_xor):
    x, y = integers(32, 32, limit=1000), torch.zeros(32, 32)
    kernel = run(transposition(layout), x, y)
    assert_equal(y, x.T)
    assert f"shared memory: {size_bytes} bytes" in kernel.explain() and "stated" not in remarks(kernel)
    assert (count(kernel, "arith.xori") > 0) == has_xor


def test_a_function_of_numbers_only_is_checked_and_left_to_the_compiler(run):
    x, y = integers(32, 32, limit=1000), torch.zeros(32, 32)
    kernel = run(transposition(lambda i, j: [i, j if i < 7 else 31 - j]), x, y)
    assert_equal(y, x.T)
    assert "`shared` does not have the stated layout" in remarks(kernel)


def test_a_gemm_keeps_its_layouts_and_says_so(run):
    def product(is_stated):
        @T.prim_func
        def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
            with T.Kernel(1, threads=128):
                a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
                rows = T.Fragment((64, 64), lambda i, j: (i * 2 + j // 32, j % 32))
                if is_stated:
                    T.annotate_layout({a: lambda i, j: [j, i], c: rows})
                T.copy(A, a)
                T.gemm(a, a, c, clear_accum=True)
                T.copy(c, C, loop_layout=rows if is_stated else None)

        return main

    a, c = integers(64, 64, dtype=torch.float16), torch.zeros(64, 64)
    kernel = run(product(True), a, c)
    assert_equal(c, a.float() @ a.float())
    assert all(f"{what} does not have the stated" in remarks(kernel) for what in ("`a`", "`c`", "this loop"))
    assert kernel.get_kernel_source() == tilec.compile(product(False), target=run.target).get_kernel_source()


PAIRS = T.Fragment((2, 4), lambda i, j: (j // 2 * 2 + i, j % 2))


@pytest.mark.parametrize(
    ("layout", "thread_of"),
    [
        (T.Fragment((8, 16), forward_thread_fn=lambda i, j: j * 4 + i % 4), lambda i, j: j * 4 + i % 4),
        (
            PAIRS.repeat([4, 2], repeat_on_thread=True).repeat([1, 2]),
            lambda i, j: (i // 2 * 2 + j // 4 % 2) * 4 + j // 2 % 2 * 2 + i % 2,
        ),
        (T.Fragment((8, 16), lambda i, j: (j, i)).replicate(4), lambda i, j: j),
    ],
)
@pytest.mark.parametrize("stated_on", ["loop", "fragment"])
def test_each_iteration_runs_in_the_stated_thread(run, layout, thread_of, stated_on):
    @T.prim_func
    def main(Who: T.Tensor((8, 16), "int32"), Total: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            who = T.alloc_fragment((8, 16), "int32")
            if stated_on == "fragment":
                T.annotate_layout({who: layout})
            for i, j in T.Parallel(8, 16, loop_layout=layout if stated_on == "loop" else None):
                who[i, j] = T.get_thread_binding()
                T.atomic_add(Total[0], 1)
            T.copy(who, Who)

    who, total = torch.zeros(8, 16, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    run(main, who, total)
    assert_equal(who, thread_of(*torch.meshgrid(torch.arange(8), torch.arange(16), indexing="ij")))
    assert total == 128


@pytest.mark.parametrize(
    ("scope", "layout", "message"),
    [
        ("shared", lambda i, j: [i, j // 2], r"elements \(0, 0\) and \(0, 1\) both go to \(0, 0\)"),
        ("shared", lambda i, j: i * 7 + j, r"elements \(0, 7\) and \(1, 0\) both go to \(7\)"),
        ("shared", lambda i, j: [i, min(j, 6)], r"elements \(0, 6\) and \(0, 7\)"),
        ("shared", lambda i, j: [i, j - 1], r"gives element \(0, 0\) a negative index"),
        ("global", lambda i, j: [i, j | 1], r"elements \(0, 0\) and \(0, 1\)"),
        (
            "local.fragment",
            T.Fragment((8, 8), lambda i, j: (i % 4, j)),
            r"elements \(0, 0\) and \(4, 0\) both go to slot 0 of thread 0",
        ),
    ],
)
def test_a_layout_that_is_not_one_to_one_is_refused(scope, layout, message):
    def main(X: T.Tensor((8, 8), "float32")):
        with T.Kernel(1):
            buffer = X if scope == "global" else T.alloc_buffer((8, 8), scope=scope)
            T.annotate_layout({buffer: layout})

    with pytest.raises(tilec.CompileError, match=message) as caught:
        T.prim_func(main)
    assert "T.annotate_layout" in str(caught.value)
