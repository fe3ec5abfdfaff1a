import gc
import os
import random
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tilec import PassConfigKey as Key
from tilec.runtime.target import current_gpu

TARGETS = ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120", "gfx942"]
#: What switches each optimisation off.
SWITCHES = {
    "producer": {Key.TL_DISABLE_WARP_SPECIALIZED: True},
    "bulk-copies": {Key.TL_DISABLE_TMA_LOWER: True},
    "async-loads": {Key.TL_ENABLE_ASYNC_COPY: False},
    "persistence": {Key.TILEC_DISABLE_PERSISTENCE: True},
    "dynamic-scheduling": {Key.TILEC_DISABLE_DYNAMIC_SCHEDULING: True},
    "stream-k": {Key.TILEC_DISABLE_STREAM_K: True},
    "ping-pong": {Key.TILEC_DISABLE_PING_PONG: True},
    "rotation": {Key.TILEC_DISABLE_LOOP_ROTATION: True},
    "gemm-scheduling": {Key.TILEC_DISABLE_GEMM_SCHEDULING: True},
    "operand-swapping": {Key.TILEC_DISABLE_OPERAND_SWAPPING: True},
    "mask-skipping": {Key.TILEC_DISABLE_MASK_SKIPPING: True},
    "deferred-sums": {Key.TILEC_DISABLE_DEFERRED_SUMS: True},
    "added-threads": {Key.TILEC_DISABLE_ADDED_THREADS: True},
    "added-stages": {Key.TILEC_DISABLE_ADDED_STAGES: True},
    "batched-loads": {Key.TILEC_DISABLE_BATCHED_LOADS: True},
    "tensor-memory": {Key.TILEC_DISABLE_TENSOR_MEMORY: True},
    "issuer": {Key.TILEC_DISABLE_ISSUER: True},
    "multicast": {Key.TILEC_DISABLE_MULTICAST: True},
}


def pytest_addoption(parser):
    parser.addoption("--target", action="append", help=f"a target to test, in place of {', '.join(TARGETS)}")
    parser.addoption(
        "--each-optimisation-off",
        action="store_true",
        help="repeat each kernel test without each optimisation in turn",
    )


def pytest_configure(config):
    """Whatever compiles outside a test keeps out of the user's cache too."""
    folder = tempfile.TemporaryDirectory(prefix="tilec-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["TILEC_CACHE_DIR"] = folder.name
    for variable in ("TILEC_CACHE_SIZE_MB", "TILELANG_DISABLE_CACHE"):
        os.environ.pop(variable, None)


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        metafunc.parametrize("target", metafunc.config.getoption("target") or TARGETS, indirect=True)
    if "switch" in metafunc.fixturenames:
        metafunc.parametrize("switch", SWITCHES.values(), ids=list(SWITCHES))
    elif "disabling" in metafunc.fixturenames and metafunc.config.getoption("each_optimisation_off"):
        metafunc.parametrize("disabling", SWITCHES.values(), ids=[f"no-{name}" for name in SWITCHES])


def pytest_collection_modifyitems(config, items):
    """Unless `--target` names some, each case of a sweep runs on the few targets that its name selects."""
    if not config.getoption("target"):
        items[:] = filter(_is_sampled, items)


def pytest_collection_finish():
    """The garbage collector need not walk PyTorch's objects and the tests themselves again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _is_sampled(item):
    sweep = item.get_closest_marker("sweep")
    if sweep is None:
        return True
    target = item.callspec.params["target"]
    return target in random.Random(item.name.replace(target, "")).sample(TARGETS, sweep.kwargs["targets"])


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch):
    """Each test has its own, so one that patches the compiler neither gets nor leaves stale entries."""
    folder = tempfile.mkdtemp(dir=os.environ["TILEC_CACHE_DIR"])
    monkeypatch.setenv("TILEC_CACHE_DIR", folder)
    return Path(folder)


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


@pytest.fixture
def disabling():
    """The `pass_configs` that a kernel test's results must not depend on."""
    return {}


@pytest.fixture
def in_eight_threads():
    """Starts `work(number)` in each at the same moment, and has them take turns every `switch` seconds."""

    def run(work, switch):
        barrier, interval = threading.Barrier(8), sys.getswitchinterval()

        def start(number):
            barrier.wait(60)
            return work(number)

        sys.setswitchinterval(switch)
        try:
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(start, range(8)))
        finally:
            sys.setswitchinterval(interval)

    return run
