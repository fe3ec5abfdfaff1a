"""Fixtures for the runtime's tests. This file also lets them import the helper modules beside it."""

import pytest

from tilec.runtime.launch.fast_path import FastPath


@pytest.fixture(autouse=True)
def bytecode_for_child_processes(monkeypatch):
    """Without bytecode, each process that a test starts spends a second compiling tilec's sources."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(params=["C++", "Python"])
def either_path(request, monkeypatch):
    """Runs a test twice: with C++ replaying its launches, and with Python making each one."""
    if request.param == "Python":
        monkeypatch.setattr(FastPath, "learn", lambda *_: NotImplemented)
