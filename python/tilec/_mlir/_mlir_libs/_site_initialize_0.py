"""The hook through which MLIR's bindings, as they are first imported, let a project set up its contexts."""

import importlib.util
import sys
from types import ModuleType

from . import _mlir


def _load_entry_point(name: str) -> ModuleType:
    """Imports another extension module from the shared object of `_mlir`, as if it had a file of its own."""
    spec = importlib.util.spec_from_file_location(f"{__package__}.{name}", _mlir.__file__)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


for _dialect in ("GPU", "LLVM", "NVGPU"):
    _load_entry_point(f"_mlirDialects{_dialect}")

_tilec = _load_entry_point("_tilec")
_tilec.register_passes()

register_dialects = _tilec.register_dialects

# A module holds one kernel, which leaves a thread pool nothing to do but get in the way of `fork`.
disable_multithreading = True
