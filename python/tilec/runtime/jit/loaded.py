"""`load`, and the kernel that it returns. Nothing here needs the compiler's native module."""

from __future__ import annotations

import hashlib
import importlib
import itertools
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from tilec import targets
from tilec.compiler import Assumptions
from tilec.errors import ArgumentError, UnsupportedError
from tilec.runtime import driver
from tilec.runtime.arguments.arrays import Place
from tilec.runtime.compile.variant import Variant
from tilec.runtime.export import container
from tilec.runtime.jit.kernel import JITKernel, backend_name
from tilec.runtime.launch import backends
from tilec.runtime.target import current_gpu, determine_target


def load(
    path: str | os.PathLike[str], target: Any = None, execution_backend: str | None = None
) -> LoadedKernel:
    """Opens a file that `kernel.save` wrote, in this release or an earlier one.

    Args:
        target: one of the file's targets. By default the newest that the tensors' device runs.
        execution_backend: `sim` to run in the simulator, which needs the compiler's native module.

    Raises:
        FormatError: if the file is damaged, or needs a later release.
    """
    return LoadedKernel(Path(path), target, execution_backend)


class LoadedKernel(JITKernel):
    """A kernel that chooses among the variants in a file, and compiles none. It has no `prim_func`."""

    def __init__(self, path: Path, target: Any, execution_backend: str | None) -> None:
        self.path, self._bundle = path, container.read(path)
        self._checksum = hashlib.sha256(path.read_bytes()).digest()
        self.targets = list(self._bundle.variants)
        self.signature = self._bundle.signature
        self.pass_configs = self.signature.pass_configs
        self.execution_backend = backend_name(execution_backend)
        if self.execution_backend == "reference":
            raise UnsupportedError("a saved kernel does not hold the program that `reference` would run")
        self._requested_target = None if target in (None, "auto") else determine_target(target)
        gpu, usual = current_gpu(), determine_target()
        self.target = self._requested_target or (usual if usual in self.targets else self.targets[0])
        if gpu:
            self.target = self._target_for(gpu)
        self._set_up(self._bundle.out_idx)

    @property
    def identity(self) -> Hashable:
        return self._checksum, self._requested_target, self.target, self.execution_backend

    def variants_to_save(self, target: str) -> list[Variant]:
        if target not in self.targets:
            raise UnsupportedError(
                f"{self.path} has no code for {target}, only for {', '.join(self.targets)}"
            )
        return list(self._bundle.variants[target])

    def write_only_parameters(self) -> set[int]:
        """None is known, since a saved file does not hold the program."""
        return set()

    def _target_for(self, gpu: driver.Device) -> str:
        runnable = [name for name in targets.NAMES if name in self.targets and gpu.runs(name)]
        return self._requested_target or (runnable[-1] if runnable else self.target)

    def _variant(self, target: str, assumptions: Assumptions) -> Variant:
        variants = self.variants_to_save(target)
        for pair in (pair for members in assumptions.overlaps for pair in itertools.combinations(members, 2)):
            variants = [variant for variant in variants if variant.assumptions.allows_overlap(*pair)]
            if not variants:
                first, second = (self.signature.parameters[number].name for number in pair)
                raise ArgumentError(
                    f"{self.signature.name}: `{first}` and `{second}` may overlap, and {self.path} has no "
                    "code for that; pass a copy of one, or compile and save the kernel again"
                )
        known = assumptions.multiples
        for variant in variants:
            unmet = [(name, m) for name, m in variant.multiples.items() if known.get(name, 1) % m]
            if not unmet:
                return variant
        name, multiple = unmet[0]
        is_address = any(p.name == name and p.is_address for p in self.signature.parameters)
        subject = f"the address of `{name}`" if is_address else f"`{name}`"
        raise ArgumentError(
            f"{self.signature.name}: {subject} must be a multiple of {multiple}, "
            f"since {self.path} has no code for other values"
        )

    def _backend(self, place: Place, assumptions: Assumptions) -> tuple[Variant | None, backends.Backend]:
        if self.execution_backend == "sim" or (place.gpu is None and not self._usable_gpu()):
            self._require_simulator()
        return super()._backend(place, assumptions)

    def _require_simulator(self) -> None:
        problem = f"{self.signature.name} is not being run on a GPU for {self.target}, and the simulator"
        if "gpu" not in self.asm:
            raise UnsupportedError(f"{problem} runs only files that this release of tilec compiled")
        try:
            importlib.import_module("tilec._mlir.ir")
        except ImportError as error:
            raise UnsupportedError(f"{problem} needs the compiler's native module: {error}") from None
