"""Runs passes over a module, which says for itself what it is being compiled for."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tilec import targets
from tilec._mlir import ir, native
from tilec.errors import InternalError, TilecError
from tilec.ir.context import diagnostics_as
from tilec.ir.walk import walk
from tilec.passes.pipeline import Pass
from tilec.passes.settings import Options, Settings
from tilec.targets.backend import Backend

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


def set_multiples(module: ir.Module, multiples: Mapping[str, int]) -> None:
    """Records what the named arguments are known to be multiples of."""
    for function in walk(module.operation, "func.func"):
        if "arg_attrs" not in function.attributes:
            continue
        arguments = [
            {each.name: each.attr for each in attributes} for attributes in function.attributes["arg_attrs"]
        ]
        with module.context:
            for attributes in arguments:
                if (
                    "tile.name" in attributes
                    and (multiple := multiples.get(attributes["tile.name"].value, 1)) > 1
                ):
                    attributes["tile.multiple"] = ir.IntegerAttr.get(
                        ir.IntegerType.get_signless(64), multiple
                    )
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(ir.DictAttr.get, arguments)])


def run_pass(module: ir.Module, step: Pass) -> None:
    """Runs one pass and verifies its result. A failure that is not the program's is an `InternalError`."""
    with module.context, module.operation.location, _deep_recursion():
        settings = Settings(targets.find(target_of(module)), Options.of(module.operation))
        try:
            with diagnostics_as(InternalError):
                step.run(module.operation, settings)
                module.operation.verify()
        except InternalError as error:
            raise InternalError(f"{step.name} failed: {error.message}", error.where) from error
        except TilecError:
            raise
        except Exception as error:
            raise InternalError(f"{step.name} failed: {type(error).__name__}: {error}") from error


def emit(module: ir.Module) -> tuple[str, str]:
    """The optimised LLVM IR and the target's assembly text, for a module in the LLVM dialect."""
    try:
        return backend_of(module).emit(module, target_of(module))
    except native.EmitError as error:
        raise InternalError(f"LLVM failed: {error}") from error


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
