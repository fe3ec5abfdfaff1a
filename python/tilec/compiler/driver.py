"""Runs one pass, or LLVM, over a module. The target and the options are attributes of the module."""

from __future__ import annotations

import sys
import threading
from typing import Any

from tilec import targets
from tilec._mlir import ir, native
from tilec.compiler.assumptions import Assumptions
from tilec.errors import InternalError, RejectedCodeError, TilecError
from tilec.ir.calls import COMPILE_FLAGS, HEADERS
from tilec.ir.context import diagnostics_as
from tilec.ir.host.reading.function import argument_names, host_function
from tilec.passes.base import Pass
from tilec.passes.options import OPTIONS, Options
from tilec.passes.settings import Settings
from tilec.targets.backend import Backend, Emission

DEFAULT_TARGET = "sm_90a"
_TARGET = "tile.target"
#: Analyses recurse along chains of values, which in unrolled programs are long.
_RECURSION_LIMIT = 50_000


def set_target(module: ir.Module, target: str) -> None:
    module.operation.attributes[_TARGET] = ir.StringAttr.get(targets.find(target).name, module.context)


def target_of(module: ir.Module) -> str:
    attributes = module.operation.attributes
    return str(attributes[_TARGET].value) if _TARGET in attributes else DEFAULT_TARGET


def backend_of(module: ir.Module) -> Backend[Any]:
    return targets.find_backend(target_of(module))


def set_options(module: ir.Module, options: Options) -> None:
    with module.context:
        if changed := {name: ir.BoolAttr.get(value) for name, value in options.changed.items()}:
            module.operation.attributes[OPTIONS] = ir.DictAttr.get(changed)
        if flags := [*map(ir.StringAttr.get, options.compile_flags)]:
            module.operation.attributes[COMPILE_FLAGS] = ir.ArrayAttr.get(flags)
        if headers := {path: ir.StringAttr.get(text) for path, text in options.headers}:
            module.operation.attributes[HEADERS] = ir.DictAttr.get(headers)


def set_assumptions(module: ir.Module, assumptions: Assumptions) -> None:
    """Records them as attributes of the host function's arguments."""
    function = host_function(module)
    names = argument_names(function)
    stated = function.attributes["arg_attrs"] if "arg_attrs" in function.attributes else [()] * len(names)
    arguments = [{each.name: each.attr for each in attributes} for attributes in stated]
    with module.context:
        i64 = ir.IntegerType.get_signless(64)
        for name, attributes in zip(names, arguments, strict=True):
            if (multiple := assumptions.multiples.get(name, 1)) > 1:
                attributes["tile.multiple"] = ir.IntegerAttr.get(i64, multiple)
        for number, members in enumerate(assumptions.overlaps):
            for member in members:
                arguments[member]["tile.overlap_set"] = ir.IntegerAttr.get(i64, number)
        if any(arguments):
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(ir.DictAttr.get, arguments)])


def run_pass(module: ir.Module, step: Pass) -> None:
    """Runs one pass and verifies its result. A failure that is not the program's is an `InternalError`."""
    with module.context, module.operation.location, _deep_recursion:
        settings = Settings(targets.find(target_of(module)), Options.of(module.operation))
        try:
            with diagnostics_as(RejectedCodeError):
                step.run(module.operation, settings)
                if step.changes_ir:
                    module.operation.verify()
        except InternalError as error:
            raise type(error)(f"{step.name} failed: {error.message}", error.where) from error
        except TilecError:
            raise
        except Exception as error:
            raise InternalError(f"{step.name} failed: {type(error).__name__}: {error}") from error


def emit(module: ir.Module) -> Emission:
    """Takes a module in the LLVM dialect through LLVM, for the module's target."""
    try:
        return backend_of(module).emit(module, target_of(module))
    except native.EmitError as error:
        raise RejectedCodeError(f"LLVM failed: {error}") from error


class _DeepRecursion:
    """The limit belongs to the process, so it stays raised until the last thread has left."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._limit, _RECURSION_LIMIT))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                sys.setrecursionlimit(self._limit)


_deep_recursion = _DeepRecursion()
