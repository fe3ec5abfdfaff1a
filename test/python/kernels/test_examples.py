import runpy
from pathlib import Path

import pytest
from programs import matmul

import tilec

FOLDER = Path(__file__).parents[3] / "examples"
# The library's tests run the one that trains a model, and the one for pairs has a target of its own.
EXAMPLES = sorted({*FOLDER.glob("*.py")} - {FOLDER / "train_transformer.py", FOLDER / "paired_gemm.py"})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.sweep(targets=4)
def test_example_checks_itself_and_keeps_its_fragments_in_registers(path, target, monkeypatch, capsys):
    needs_more_shared_memory = {"gemm": ("sm_80", "sm_89", "sm_120"), "flash_attention": ("sm_89", "sm_120")}
    if target in needs_more_shared_memory.get(path.stem, ()):
        pytest.skip("its default tiles are for a GPU with more shared memory")
    only_for = {
        "warp_gemm": ("sm_80", "sm_90a"),
        "emitter_gemm": ("sm_80",),
        "multicast_gemm": ("sm_90a",),
        "warp_specialized_gemm": ("sm_90a",),
    }
    if target not in only_for.get(path.stem, (target,)):
        pytest.skip("it names its own instructions")
    monkeypatch.setenv("TILEC_TARGET", target)
    runpy.run_path(str(path), run_name="__main__")
    report = capsys.readouterr().out
    assert "local memory: 0 bytes; spills: 0 bytes" in report and "serialised" not in report


def test_the_example_for_pairs_checks_itself(capsys):
    runpy.run_path(str(FOLDER / "paired_gemm.py"), run_name="__main__")
    assert "local memory: 0 bytes; spills: 0 bytes" in capsys.readouterr().out


def test_too_much_shared_memory_says_what_is_needed_and_available():
    program, _ = matmul(512, 512, 512, tile=(128, 128, 64), stages=4)
    with pytest.raises(
        tilec.CompileError, match="needs 131072 bytes of shared memory, but 101376 are available"
    ) as caught:
        tilec.compile(program, target="sm_89")
    assert "with T.Kernel" in str(caught.value) and "`a`: 4 x 16384" in str(caught.value)
