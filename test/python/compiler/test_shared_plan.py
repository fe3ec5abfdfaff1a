import re

import tilec
import tilec.language as T


@T.prim_func
def two_phases(A: T.Tensor((256,)), B: T.Tensor((256,))):
    with T.Kernel(1):
        first, second, flag = (
            T.alloc_shared((256,), "float32"),
            T.alloc_shared((256,), "float32"),
            T.alloc_shared((4,), "float32"),
        )
        T.fill(flag, 1)
        T.fill(first, flag[0])
        T.copy(first, A)
        T.fill(second, flag[1])
        T.copy(second, B)


def test_the_plan_gives_each_buffers_place_lifetime_and_neighbours(capsys):
    tilec.compile(two_phases, target="sm_80")
    assert capsys.readouterr().out == ""
    key = tilec.PassConfigKey.TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS
    tilec.compile(two_phases, target="sm_80", pass_configs={key: True})
    title, _, *rows = capsys.readouterr().out.splitlines()
    with open(__file__) as source:
        line = next(number for number, text in enumerate(source, 1) if "T.fill(first" in text)
    assert __file__ in title and title.endswith("1152 of 166912 bytes")
    assert [re.split(r"  +", row.strip()) for row in rows] == [
        ["first", "0", "1024", f"lines {line}-{line + 1}", "second"],
        ["second", "0", "1024", f"lines {line + 2}-{line + 3}", "first"],
        ["flag", "1024", "128", "throughout", "-"],
    ]
