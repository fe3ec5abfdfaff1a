"""Loads the kernels of examples, which are in no package."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def load(module_name: str, function: str) -> Any:
    return getattr(load_file(EXAMPLES / f"{module_name}.py"), function)


def load_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))  # As when it runs as a script.
    spec = importlib.util.spec_from_file_location(f"examples.{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
