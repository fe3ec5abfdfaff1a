"""Tracing in several threads at once."""

import tilec.language as T


def test_threads_that_make_equal_expressions_get_one_object(in_eight_threads):
    made = in_eight_threads(lambda _: [T.dynamic(f"size{n}") + n for n in range(3000)], switch=1e-6)
    assert all(len(set(map(id, equal))) == 1 for equal in zip(*made, strict=True))
