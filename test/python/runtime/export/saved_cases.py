"""Saved kernels on a stand-in GPU, in a process that cannot import the compiler. test_export.py runs it."""

import sys
from pathlib import Path

sys.modules["tilec._mlir"] = None

import pytest  # noqa: E402
import torch  # noqa: E402
from gpu_calls import on_gpu, pretend_to_have_cuda  # noqa: E402

import tilec  # noqa: E402

pytestmark = pytest.mark.usefixtures("either_path")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.tilec"


@pytest.fixture(autouse=True)
def state(monkeypatch):
    return pretend_to_have_cuda(monkeypatch)


def test_calls_launch_the_variant_that_fits(state):
    kernel, memory = tilec.load(FIXTURE), torch.zeros(64 * 20)
    for rows, skip, times, multiples in [
        (16, 0, 0, {"A": 16, "times": 16, "B": 16, "m": 16}),
        *[(9, 0, 3, {"A": 16, "B": 16})] * 3,
        (9, 1, 1, {}),
    ]:
        del state.launches[:]
        result = kernel(on_gpu(memory[skip:][: rows * 64].view(rows, 64)), times, factor=2.0)
        assert result.shape == (2 * rows, 64) and kernel.variant.multiples == multiples
        launches = [(each.function.name, each.grid[0], each.stream) for each in state.launches]
        repeats = [("repeat_kernel_1", 2 * rows, 0x500)] * ((times + 1) // 2)
        assert launches == [("repeat_kernel", 2, 0x500), *repeats]
        assert state.launches[0].function.image.startswith(b"\x7fELF")
    assert state.tensor_maps[0]["sizes"] == [64, 16]


def test_arguments_are_checked(state):
    kernel = tilec.load(FIXTURE)
    with pytest.raises(tilec.ArgumentError, match="must have size 64 in dimension 1") as error:
        kernel(on_gpu(torch.zeros(4, 63)), 1, 1.0)
    assert error.value.file == __file__
    with pytest.raises(tilec.ArgumentError, match=r"kernel\.py:8: assertion failed: too many times"):
        kernel(on_gpu(torch.zeros(4, 64)), 10, 1.0)
    with pytest.raises(
        tilec.ArgumentError, match=r"compiled for sm_90a, which cuda:2 \(Fake GPU\) cannot run"
    ):
        kernel(on_gpu(torch.zeros(4, 64), 2), 1, 1.0)
    assert state.launches == []


def test_the_simulator_is_refused_and_a_header_is_written(tmp_path):
    kernel = tilec.load(FIXTURE, execution_backend="sim")
    with pytest.raises(tilec.UnsupportedError, match="the simulator"):
        kernel(torch.zeros(4, 64), 1, 1.0)
    kernel.save_header(tmp_path / "repeat.h", "sm_90a")
    assert "repeat_launch(" in (tmp_path / "repeat.h").read_text()
