"""Tracing in several threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import tilec.language as T

THREADS = 8


def test_threads_that_make_equal_expressions_get_one_object():
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def work(_):
        barrier.wait(60)
        return [T.dynamic(f"size{number}") + number for number in range(3000)]

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            made = list(pool.map(work, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)
    assert all(len(set(map(id, equal))) == 1 for equal in zip(*made, strict=True))
