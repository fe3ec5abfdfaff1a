"""A program at every stage of its compilation. Each stage is fetched or made when it is first asked for."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilec import targets
from tilec.compiler.assumptions import Assumptions
from tilec.errors import UnsupportedError
from tilec.ir.host import HostCode
from tilec.ir.host.encoding import decode_host_code
from tilec.ir.printing import PrintLog
from tilec.passes.options import Options

if TYPE_CHECKING:
    from tilec._mlir import ir

Record = Mapping[str, bytes]
#: Given everything that a step depends on, and the step, it returns the step's record, perhaps a stored one.
Fetch = Callable[[Sequence[str | bytes], Callable[[], Record]], Record]


def lower(
    text: str,
    target: str,
    options: Options | None = None,
    assumptions: Assumptions | None = None,
    fetch: Fetch | None = None,
) -> Lowered:
    """Compiles printed `tile` IR.

    It goes as far as the `gpu` stage at once, which finds what is wrong with a program.
    """
    steps = _Steps(target, fetch or (lambda inputs, step: step()))
    record = steps.run_passes(text, options or Options(), assumptions or Assumptions())
    program = json.loads(record["program"])
    kernels = {
        name: _KernelInProgress(target, name, log and PrintLog(tuple(log["formats"]), log["capacity"]), steps)
        for name, log in program["kernels"].items()
    }
    stages = {
        "tile": lambda: record["tile"].decode(),
        "gpu": lambda: record["gpu"].decode(),
        "llir": lambda: "\n".join(kernel.llir for kernel in kernels.values()),
    }

    def explain() -> str:
        return steps.explain(
            {name: kernel.assembly for name, kernel in kernels.items()},
            {name: kernel.remarks for name, kernel in kernels.items()},
        )

    return Lowered(target, decode_host_code(program["host"]), kernels, stages, explain)


class CompiledKernel:
    """One kernel function of a program. It has `ptx` and `cubin`, or `amdgcn` and `hsaco`."""

    def __init__(self, target: str, name: str, print_log: PrintLog | None) -> None:
        self.target, self.name = target, name
        #: How a GPU without `printf` records what the kernel prints, if it prints.
        self.print_log = print_log

    @property
    def text(self) -> str:
        raise NotImplementedError

    @property
    def binary(self) -> bytes | None:
        """None if there was no assembler, so that the driver has to compile the text."""
        raise NotImplementedError

    def __getattr__(self, stage: str) -> Any:
        if "target" in vars(self) and stage in (stages := targets.last_stages(self.target)):
            return self.text if stage == stages[0] else self.binary
        return object.__getattribute__(self, stage)


class Lowered:
    def __init__(
        self,
        target: str,
        host: HostCode,
        kernels: Mapping[str, CompiledKernel],
        stages: Mapping[str, Callable[[], str]],
        explain: Callable[[], str],
    ) -> None:
        """`stages` gives those before the target's assembly text."""
        self.host, self.kernels, self.explain = host, kernels, explain
        text_stage, binary_stage = targets.last_stages(target)
        self.asm: Mapping[str, Any] = _Stages(
            {
                **stages,
                text_stage: lambda: "\n".join(kernel.text for kernel in kernels.values()),
                binary_stage: lambda: _only_binary(kernels),
            }
        )


def _only_binary(kernels: Mapping[str, CompiledKernel]) -> bytes | None:
    if len(kernels) != 1:
        raise UnsupportedError(f"this program has {len(kernels)} kernels, each with its own binary")
    return next(iter(kernels.values())).binary


class _Steps:
    """Fetches the records of one program. Only a step that has to run loads the compiler.

    A step's key holds the text of the stage before it, so records agree with each other even when different
    processes made them.
    """

    def __init__(self, target: str, fetch: Fetch) -> None:
        self._target, self._fetch = target, fetch
        self._lowered: Record = {}

    def run_passes(self, text: str, options: Options, assumptions: Assumptions) -> Record:
        def step() -> Record:
            from tilec.compiler import stages

            return stages.run_passes(text, self._target, options, assumptions)

        inputs = "passes", text, self._target, repr(options), repr(assumptions)
        # The plan of shared memory is printed by a pass.
        self._lowered = step() if options.shared_plan else self._fetch(inputs, step)
        return self._lowered

    def emit(self, name: str) -> Record:
        def step() -> Record:
            from tilec.compiler import stages

            module, lock = _parsed(self._lowered["gpu"])
            with lock:
                return stages.emit(module, name)

        return self._fetch(("emit", self._lowered["gpu"], name), step)

    def assemble(self, text: str) -> Record:
        def step() -> Record:
            from tilec.compiler import stages

            return stages.assemble(text, self._target)

        return self._fetch(("assemble", text, self._target), step)

    def explain(self, assemblies: Mapping[str, Any], remarks: Mapping[str, Sequence[str]]) -> str:
        from tilec.compiler import explanation

        module, lock = _parsed(self._lowered["gpu"])
        with lock:
            return explanation.explain(module, assemblies, remarks)


@functools.lru_cache(maxsize=4)
def _parsed(text: bytes) -> tuple[ir.Module, threading.Lock]:
    """An MLIR context takes a megabyte or more, so no kernel keeps one. It serves one thread at a time."""
    from tilec.ir.context import parse

    return parse(text.decode()), threading.Lock()


class _KernelInProgress(CompiledKernel):
    def __init__(self, target: str, name: str, print_log: PrintLog | None, steps: _Steps) -> None:
        super().__init__(target, name, print_log)
        # In Python 3.11, `cached_property` would let only one thread of the process compile at a time.
        emitted = self._emitted = functools.cache(lambda: steps.emit(name))
        text = self._text = functools.cache(lambda: emitted()["text"].decode())
        self._assembled = functools.cache(lambda: steps.assemble(text()))

    @property
    def llir(self) -> str:
        return self._emitted()["llir"].decode()

    @property
    def text(self) -> str:
        return self._text()

    @property
    def binary(self) -> bytes | None:
        return self._assembled().get("binary")

    @property
    def remarks(self) -> list[str]:
        """Each way in which the kernel's size changed how LLVM or the assembler optimises it."""
        return list(json.loads(self._emitted()["remarks"]))

    @property
    def assembly(self) -> Any:
        """The backend's record of the machine code and its resources."""
        from tilec.compiler import stages

        return stages.assembly_of(self._assembled(), self.target)


class _Stages(Mapping[str, Any]):
    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers = {stage: functools.cache(make) for stage, make in makers.items()}

    def __getitem__(self, stage: str) -> Any:
        return self._makers[stage]()

    def __contains__(self, stage: object) -> bool:
        return stage in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
