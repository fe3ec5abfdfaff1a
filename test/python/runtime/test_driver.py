"""A process can load only one copy of a driver, so the tests of each stand-in get their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilec.runtime import driver

pytestmark = [
    pytest.mark.skipif(driver.device_count() > 0, reason="the real driver is loaded, and other tests use it"),
    pytest.mark.skipif(shutil.which("cc") is None, reason="a stand-in needs a C compiler"),
]


def run(cases):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name(cases),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_launches_against_a_stand_in_for_cuda():
    run("cuda_cases.py")


def test_the_fast_path_against_a_stand_in_for_cuda():
    run("fast_path_cases.py")


def test_launches_against_a_stand_in_for_hip():
    version = Path("/usr/include/hip/hip_version.h")
    if not version.exists() or "HIP_VERSION_MAJOR 5" not in version.read_text():
        pytest.skip("the stand-in needs HIP 5's headers, from Debian's libamdhip64-dev")
    run("hip_cases.py")
