"""Fixtures for the runtime's tests. This file also lets them import the helper modules beside it."""

import pytest

from tilec.runtime.launch.fast_path import FastPath


@pytest.fixture(params=["C++", "Python"])
def either_path(request, monkeypatch):
    """Runs a test twice: with C++ replaying its launches, and with Python making each one."""
    if request.param == "Python":
        monkeypatch.setattr(FastPath, "learn", lambda *_: NotImplemented)
