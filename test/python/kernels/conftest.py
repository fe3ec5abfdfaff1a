import pytest
import torch
from harness import Runner


@pytest.fixture(autouse=True)
def seeded_and_sanitized(monkeypatch):
    """Warps mostly run in step in the simulator, so only the sanitizer notices a missing barrier."""
    torch.manual_seed(0)
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.fixture
def run(target, device, disabling):
    return Runner(target, device, disabling)


@pytest.fixture
def hopper(device, disabling):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("this GPU cannot run sm_90a")
    return Runner("sm_90a", device, disabling)


@pytest.fixture
def blackwell(disabling):
    """Always in the simulator, and through ptxas."""
    return Runner("sm_100a", "cpu", disabling)
