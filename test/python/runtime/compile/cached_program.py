"""A program for the cache's tests, and the other processes that they need.

`python cached_program.py SCENARIO` fails unless the kernel computes the right result.
"""

import multiprocessing
import os
import resource
import signal
import sys

import numpy as np

import tilec
import tilec.language as T

NOBODY = 65534


def scale(factor=3):
    m = T.dynamic("m")

    @T.prim_func
    def main(A: T.Tensor((m, 32), "float32"), B: T.Tensor((m, 32), "float32")):
        assert m < 100, "too many rows"
        with T.Kernel(m, threads=32) as row:
            for j in T.Parallel(32):
                B[row, j] = A[row, j] * factor

    return main


def check(factor=3, **options):
    kernel = tilec.compile(scale(factor), out_idx=-1, execution_backend="sim", **options)
    a = np.arange(16 * 32, dtype=np.float32).reshape(16, 32)
    np.testing.assert_array_equal(kernel(a), a * factor)
    return kernel


def hit():
    kernel = check(target="sm_90a")
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    assert "tilec.passes.pipeline" not in sys.modules


def crowd():
    """Sixteen processes start at the same moment."""
    # Loading the compiler here saves each of them from doing so.
    tilec.disable_cache()
    check(factor=4, target="sm_90a").explain()
    tilec.enable_cache()

    def work():
        barrier.wait(60)
        assert check(target="sm_90a").asm["cubin"].startswith(b"\x7fELF")

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(16)
    processes = [context.Process(target=work) for _ in range(16)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 16


def full():
    """Writes fail after 500 bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    check()


def killed():
    """The kernel ends the process as it writes past 500 bytes."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    full()


def read_only():
    """Permissions do not bind root, so it becomes another user wherever it changes a file."""

    def as_nobody(function):
        def call(*arguments):
            os.seteuid(NOBODY)
            try:
                return function(*arguments)
            finally:
                os.seteuid(0)

        return call

    if os.geteuid() == 0:
        from tilec.runtime.storage.disk import DiskCache

        DiskCache._write, os.utime = as_nobody(DiskCache._write), as_nobody(os.utime)
    hit()
    check(factor=5)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    globals()[sys.argv[1]]()
