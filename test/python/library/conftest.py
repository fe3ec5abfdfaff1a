import sys

import pytest


@pytest.fixture
def machine(target, monkeypatch):
    """Has the library choose tiles for `target`, and compile for it."""
    monkeypatch.setenv("TILEC_TARGET", target)
    _forget_choices()
    yield
    _forget_choices()


def _forget_choices():
    for name, module in list(sys.modules.items()):
        if name.startswith("tilec.kernels."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
