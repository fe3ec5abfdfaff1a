"""The production TileLang libraries that the `corpus` suite runs, and how their tests are sampled."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Library(NamedTuple):
    #: On GitHub. Its checkout is the folder of the same last name.
    repository: str
    commit: str
    #: What pytest is given.
    tests: str
    #: The first sample has at most this many cases of a test function, and of a file.
    per_function: int
    per_file: int
    #: How many processes its tests can share one GPU's memory among.
    most_workers: int
    #: The tests that count, by their pytest IDs.
    pattern: str = ""


LIBRARIES = {
    "FlashQLA": Library(
        "QwenLM/FlashQLA", "c18a486", "tests/test_gdr_unit.py", 3, 99, 3, r"test_(fwd|bwd)(_auto_cp)?\["
    ),
    "TileKernels": Library("deepseek-ai/TileKernels", "36d9e45", "tests", 4, 99, 8),
    "TileOPs": Library(
        "tile-ai/TileOPs", "52dbc086", "tests/ops", 1, 4, 16,
        "^(?!.*(distributed|tune|compile|docstring|selection|install))",
    ),
}  # fmt: skip


def digest(text: str) -> str:
    return hashlib.md5(text.encode()).hexdigest()[:12]


def sample(library: Library, tests: Iterable[str], number: int) -> list[str]:
    """Sample `number` takes that many times the quotas, from the tests that the earlier samples left.

    Tests are taken in the order of their IDs' hashes, so a sample is fixed, but owes nothing to their order.
    """
    left, chosen = sorted((test for test in tests if re.search(library.pattern, test)), key=digest), {}
    for scale in range(1, number + 1):
        left, chosen, taken = [test for test in left if test not in chosen], {}, Counter[str]()
        for test in left:
            function, file = test.partition("[")[0], test.partition("::")[0]
            if taken[function] < scale * library.per_function and taken[file] < scale * library.per_file:
                taken.update([function, file])
                chosen[test] = None
    return list(chosen)
