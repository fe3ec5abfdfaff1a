"""A sample of what `python -m tools.mutate` tries."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("kind", "count", "outcomes"),
    [("mlir", 80, {"invalid", "verified, then refused", "compiled"}), ("exports", 150, {"refused", "ran"})],
)
def test_damaged_input_gets_only_diagnostics(kind, count, outcomes, pytestconfig):
    # The lit tests alone, since tracing the examples takes longer than the sample does.
    seeds = sorted(pytestconfig.rootpath.glob("test/lit/Passes/*.mlir")) if kind == "mlir" else []
    command = [sys.executable, "-m", "tools.mutate", kind, *seeds, f"--count={count}"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcomes <= set(re.findall(r"[:;] \d+ ([a-z, ]+)", done.stdout))
