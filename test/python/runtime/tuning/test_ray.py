"""Ray changes the state of its whole process, so the cluster belongs to a script."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tuned_programs import SIZE, increment, ways

import tilec
from tilec.autotuner import AutotuneError


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs Ray")
def test_a_sweep_on_two_workers_outlives_one(tmp_path):
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        run = subprocess.run(
            [sys.executable, Path(__file__).with_name("ray_sweep.py"), tmp_path / "report"],
            env={**environment, "RAY_TMPDIR": folder},
            capture_output=True,
            text=True,
            timeout=300,
            start_new_session=True,
        )
    assert run.returncode == 0, run.stderr
    report = json.loads((tmp_path / "report").read_text())
    assert report["statuses"] == ["ok", "mismatch", "ok", "mismatch", "fault"]
    assert [event for name, event in report["events"] if name == "victim"] == ["lost"]
    assert len(report["events"]) == 6
    assert report["output"] == list(range(1, SIZE + 1))


def test_asking_for_a_cluster_without_ray_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("TILEC_AUTOTUNE_RAY", "1")
    with pytest.raises(AutotuneError, match=r"tilec\[ray\]"):
        tilec.autotune(configs=ways("right"))(increment()).compile()
