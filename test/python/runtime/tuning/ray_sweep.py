"""Tunes on a Ray cluster of two workers on this machine, and kills one in the middle of a trial.

It writes what happened to a file. The cluster listens on the loopback address, and contacts no other.
"""

import dataclasses
import json
import os
import sys
import threading
from pathlib import Path

os.environ |= {
    # Otherwise Ray finds its own address by opening a socket towards a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_open_telemetry": "0",
    "RAY_enable_metrics_collection": "0",
}

from unittest import mock

import numpy as np
import ray
from ray.cluster_utils import Cluster
from tuned_programs import SIZE, increment, statuses, ways

import tilec
from tilec.runtime.tuning.cluster import _RemoteExecutor
from tilec.runtime.tuning.executors import ExecutorLost

#: Saying that there is no TPU keeps Ray from asking a cloud's metadata service about one.
NODE = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "include_log_monitor": False}
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


def start(cluster):
    # Even with the dashboard and usage statistics off, this server probes the metadata services of clouds.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster.add_node(
            num_cpus=0, include_dashboard=False, no_monitor=True, _system_config=HEALTH_CHECKS, **NODE
        )
    workers = [cluster.add_node(num_cpus=1, **NODE) for _ in range(2)]
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
    return {node.node_id: node for node in workers}


def sweep(cluster, workers):
    real_open, real_run = _RemoteExecutor.open, _RemoteExecutor.run
    nodes, events, both_are_open = {}, [], threading.Barrier(2)
    victim = min(workers)

    def open(executor):
        real_open(executor)
        nodes[executor] = ray.get(
            executor._actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        )
        both_are_open.wait(120)

    def run(executor, job, problem):
        name = "victim" if nodes[executor] == victim else "survivor"
        if name == "victim":
            job = dataclasses.replace(job, options=dataclasses.replace(job.options, rep=90_000))
            threading.Timer(1, cluster.remove_node, [workers[victim], False]).start()
        try:
            outcome = real_run(executor, job, problem)
        except ExecutorLost:
            events.append([name, "lost"])
            raise
        events.append([name, outcome.trial.status])
        return outcome

    def check(actual, expected):
        np.testing.assert_array_equal(actual, expected)

    configs = [*ways("right", "wrong"), {"way": "right", "threads": 64}, {"way": "wrong", "threads": 64}]
    function = tilec.autotune(
        configs=[*configs, *ways("stray")],
        rep=100,
        ref_prog=lambda a: a + 1,
        manual_check_prog=check,
        ray=True,
    )(increment(execution_backend="sim"))
    a = np.arange(SIZE, dtype=np.int32)
    with mock.patch.multiple(_RemoteExecutor, open=open, run=run):
        result = function.tune(a)
    return {"statuses": statuses(result), "events": events, "output": function(a).tolist()}


if __name__ == "__main__":
    cluster = Cluster(enable_token_auth=False)
    try:
        Path(sys.argv[1]).write_text(json.dumps(sweep(cluster, start(cluster))))
    finally:
        ray.shutdown()
        cluster.shutdown()
