import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilec.runtime import driver


@pytest.mark.skipif(driver.device_count() > 0, reason="the real driver is loaded, and other tests use it")
@pytest.mark.skipif(shutil.which("cc") is None, reason="the fake driver needs a C compiler")
def test_launches_against_a_fake_driver():
    """A process can load only one driver, so those tests get their own."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("driver_cases.py"),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
