import pytest
import torch

from tilec.runtime.target import current_gpu

TARGETS = ["sm_80", "sm_89", "sm_90a", "gfx942"]


def pytest_addoption(parser):
    parser.addoption("--target", action="append", help=f"a target to test, in place of {', '.join(TARGETS)}")


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        metafunc.parametrize("target", metafunc.config.getoption("target") or TARGETS, indirect=True)


@pytest.fixture(scope="session")
def device():
    """Where tests put their tensors. Kernels on "cpu" tensors run in the simulator."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def target(request, device):
    """Each generation of instructions. An NVIDIA GPU runs the older ones through their PTX."""
    if device == "cuda" and not current_gpu().runs(request.param):
        pytest.skip(f"this GPU cannot run {request.param}")
    return request.param
