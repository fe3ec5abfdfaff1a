"""Trial executors on a Ray cluster.

Each is an actor that holds an `IsolatedExecutor`. So a candidate's fault is dealt with on its node, and the
death of an actor means that the node is in trouble.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from tilec.runtime import driver
from tilec.runtime.tuning.bench import Job, Outcome, Problem
from tilec.runtime.tuning.executors import ExecutorLost, IsolatedExecutor, TrialExecutor
from tilec.runtime.tuning.results import AutotuneError

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as error:
    raise AutotuneError("tuning on a cluster needs Ray: pip install 'tilec[ray]'") from error

#: How long to wait for a GPU that other work holds.
_SCHEDULING_SECONDS = 120


def connect() -> None:
    """Joins the cluster that RAY_ADDRESS names or that runs here. It never starts one."""
    if not ray.is_initialized():
        try:
            ray.init(address="auto")
        except ConnectionError as error:
            raise AutotuneError(f"there is no Ray cluster to tune on; call ray.init(): {error}") from None


def gpu_name() -> str | None:
    """The name of one of the cluster's GPUs, if it has any."""
    if not _gpu_count():
        return None
    task = ray.remote(num_gpus=1, num_cpus=0)(_first_gpu_name).remote()
    try:
        return str(ray.get(task, timeout=_SCHEDULING_SECONDS))
    except ray.exceptions.RayError as error:
        ray.cancel(task)
        raise AutotuneError(f"none of the Ray cluster's GPUs answered: {error}") from None


def executors(gpu_name: str | None) -> list[TrialExecutor]:
    """One for each GPU. For the simulator, which `None` stands for, one for each node with a CPU."""
    placements: list[dict[str, Any]]
    if gpu_name is None:
        placements = [
            {"num_cpus": 1, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU", 0) >= 1
        ]
    else:
        placements = [{"num_cpus": 0, "num_gpus": 1}] * _gpu_count()
    if not placements:
        raise AutotuneError(f"the Ray cluster has no {'CPU' if gpu_name is None else 'GPU'}")

    lock, put_once = threading.Lock(), functools.lru_cache(maxsize=1)(ray.put)

    def share(problem: Problem) -> Any:
        with lock:
            return put_once(problem)

    # An actor sees only its own GPU.
    actor, gpu = ray.remote(IsolatedExecutor), None if gpu_name is None else 0
    return [_RemoteExecutor(actor.options(**place).remote(gpu, gpu_name), share) for place in placements]


class _RemoteExecutor(TrialExecutor):
    def __init__(self, actor: Any, share: Callable[[Problem], Any]) -> None:
        self._actor, self._share = actor, share

    def open(self) -> None:
        _wait_for(self._actor.open.remote(), _SCHEDULING_SECONDS)

    def run(self, job: Job, problem: Problem | None) -> Outcome:
        return _wait_for(self._actor.run.remote(job, problem and self._share(problem)), None)

    def close(self) -> None:
        ray.kill(self._actor)


def _wait_for(reference: Any, timeout: float | None) -> Any:
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.RayTaskError as error:
        raise ExecutorLost(f"a Ray worker failed: {error.cause}") from None
    except ray.exceptions.RayError as error:
        raise ExecutorLost(f"a Ray worker was lost: {error}") from None


def _gpu_count() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def _first_gpu_name() -> str:
    return driver.device(0).name
