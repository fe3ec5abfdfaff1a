import pytest
import torch


@pytest.fixture(scope="session")
def device():
    """Where tests put their tensors. Kernels on "cpu" tensors run in the simulator."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=["sm_80", "sm_89", "sm_90a"])
def target(request, device):
    """Each generation of instructions. A GPU runs the older ones through their PTX."""
    if device == "cuda":
        from tilec.runtime.target import runs_on

        if not runs_on(request.param, torch.cuda.get_device_capability()):
            pytest.skip(f"this GPU cannot run {request.param}")
    return request.param
