"""A program at every stage of its compilation. Each stage is made when it is first asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilec._mlir import ir
from tilec.compiler import driver, report
from tilec.errors import UnsupportedError
from tilec.ir.context import parse, to_text
from tilec.ir.printing import PrintLog
from tilec.ir.walk import body
from tilec.passes import pipeline
from tilec.passes.settings import Options


def lower(
    text: str, target: str, options: Options | None = None, multiples: Mapping[str, int] | None = None
) -> Lowered:
    """Compiles printed `tile` IR. `multiples` says what arguments' addresses or values are multiples of."""
    module = parse(text)
    driver.set_target(module, target)
    driver.set_multiples(module, multiples or {})
    with module.context:
        (options or Options()).attach(module.operation)
    return Lowered(module)


class CompiledKernel:
    """One kernel function of a program. It has `ptx` and `cubin`, or `amdgcn` and `hsaco`."""

    def __init__(self, program: ir.Module, name: str) -> None:
        self._program, self.name = program, name
        self._backend = driver.backend_of(program)

    @functools.cached_property
    def _emitted(self) -> tuple[str, str]:
        with self._program.context, self._program.operation.location:
            module = ir.Module.create()
            for name, value in self._program.operation.attributes.items():
                module.operation.attributes[name] = value
            for op in self._program.body:
                if op.operation.name == "memref.global" or op.attributes["sym_name"].value == self.name:
                    op.operation.clone(ir.InsertionPoint(module.body))
        for step in self._backend.pipeline:
            driver.run_pass(module, step)
        return driver.emit(module)

    @property
    def llir(self) -> str:
        return self._emitted[0]

    @property
    def text(self) -> str:
        return self._emitted[1]

    @functools.cached_property
    def assembly(self) -> Any:
        """The backend's record of the machine code and its resources."""
        return self._backend.assemble(self.text, driver.target_of(self._program))

    @property
    def binary(self) -> bytes | None:
        """None on a machine without the vendor's assembler."""
        return self._backend.binary(self.assembly)

    @property
    def print_log(self) -> PrintLog | None:
        """How a GPU without `printf` records what the kernel prints, if it prints."""
        return PrintLog.of(ir.SymbolTable(self._program.operation)[self.name])

    def __getattr__(self, stage: str) -> Any:
        if not stage.startswith("_") and stage in (self._backend.text_stage, self._backend.binary_stage):
            return self.text if stage == self._backend.text_stage else self.binary
        return object.__getattribute__(self, stage)


class Lowered:
    def __init__(self, module: ir.Module) -> None:
        self._tile = to_text(module)
        for step in pipeline.PIPELINE:
            driver.run_pass(module, step)
        self._module = module
        names = [
            op.attributes["sym_name"].value
            for op in body(module.operation)
            if op.operation.name == "llvm.func"
        ]
        self.kernels = {name: CompiledKernel(module, name) for name in names}
        backend = driver.backend_of(module)
        self.asm: Mapping[str, Any] = _Stages(
            tile=lambda: self._tile,
            gpu=lambda: to_text(module),
            llir=lambda: "\n".join(kernel.llir for kernel in self.kernels.values()),
            **{
                backend.text_stage: lambda: "\n".join(kernel.text for kernel in self.kernels.values()),
                backend.binary_stage: self._only_binary,
            },
        )

    def explain(self) -> str:
        assemblies = {name: kernel.assembly for name, kernel in self.kernels.items()}
        return report.explain(self._module, assemblies)

    def _only_binary(self) -> bytes | None:
        if len(self.kernels) != 1:
            raise UnsupportedError(f"this program has {len(self.kernels)} kernels, each with its own binary")
        return next(iter(self.kernels.values())).binary


class _Stages(Mapping[str, Any]):
    def __init__(self, **makers: Callable[[], Any]) -> None:
        self._makers = {stage: functools.cache(make) for stage, make in makers.items()}

    def __getitem__(self, stage: str) -> Any:
        return self._makers[stage]()

    def __contains__(self, stage: object) -> bool:
        return stage in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
