"""`compile`, and the `JITKernel` that it returns.

`BaseKernel` does the launching. This class compiles the variants, hands a call to PyTorch when that is
tracing it, and has the methods that report on, save and profile a kernel.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tilec.compiler import Assumptions
from tilec.environment import is_set
from tilec.errors import ArgumentError, CompileError
from tilec.frontend.source import user_line
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.arrays import Place
from tilec.runtime.compile.cache import get_signature, get_variant
from tilec.runtime.compile.variant import Variant
from tilec.runtime.launch import backends
from tilec.runtime.launch.fast_path import FastPath
from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.launch.recording import Route
from tilec.runtime.options import options_from
from tilec.runtime.profiling.supply import TensorSupplyType
from tilec.runtime.target import automatic_target, requested_target
from tilec.runtime.torch.capturable import Capturable
from tilec.runtime.torch_state import is_capturing, is_differentiating, is_tracing

if TYPE_CHECKING:
    from tilec.frontend.program import Program
    from tilec.report import Report
    from tilec.runtime.profiling.profiler import Profiler

#: TileLang's backends are ways to reach the same GPU, so all of them mean `auto`.
_AUTOMATIC_BACKENDS = (None, "auto", "tvm_ffi", "dlpack", "ctypes", "cython", "nvrtc", "torch", "cutedsl")


def compile(
    func: Program,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Sequence[str] | str | None = None,
) -> JITKernel:
    """Compiles a `T.prim_func`.

    Args:
        out_idx: the parameters that a call leaves out, and gets back newly allocated.
        execution_backend: `sim` or `reference` to run on the CPU even where there is a GPU.
        target: a name such as `sm_90a`. By default TILEC_TARGET, or else the tensors' device.
        target_host: has no effect, as no host code is compiled.
        verbose: prints `explain()`.
    """
    kernel = JITKernel(func, out_idx, execution_backend, target, pass_configs, compile_flags)
    if verbose:
        print(kernel.explain(), file=sys.stderr)
    return kernel


class JITKernel(Capturable, BaseKernel):
    """A compiled program. Calling it checks the arguments, launches the kernels and returns the outputs.

    The code assumes that pointers are 16-byte aligned, that integers are multiples of 16, and that a tensor
    which is written overlaps no other. A call that breaks this compiles a variant for what holds instead.
    `asm` and `explain` show the variant last chosen.
    """

    #: What the autotuner found, if it made this kernel.
    latency: float | None = None
    config: dict[str, Any] | None = None
    ref_latency: float | None = None

    def __init__(
        self,
        func: Program,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: Any = None,
        pass_configs: Mapping[str, Any] | None = None,
        compile_flags: Sequence[str] | str | None = None,
    ) -> None:
        if not isinstance(getattr(func, "text", None), str):
            raise CompileError(
                f"only a T.prim_func can be compiled, not {type(func).__name__}; "
                "decorate the function with it",
                user_line(),
            )
        self.prim_func = func
        self.signature = get_signature(func.text)
        self.execution_backend = backend_name(execution_backend)
        self.pass_configs = {**self.signature.pass_configs, **(pass_configs or {})}
        self.options = options_from(self.pass_configs, compile_flags, func.text)
        self._requested_target = requested_target(target)
        self.target = self._requested_target or automatic_target()
        self._set_up(out_idx)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_capturing():
            return self.call_captured(arguments, keywords)
        result = self._fast.call(arguments, keywords)
        if result is NotImplemented:
            return self.call_and_record(self._fast, self.binder.order, arguments, keywords)
        return result

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from tilec.runtime.torch import dynamo

        return dynamo.call_kernel(self, arguments, keywords)

    def call_and_record(
        self, fast: FastPath, route: Route, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Runs a call that `fast` has no recording for, and gives it one if the call is on a GPU."""
        if is_capturing():
            # Having given up on `__call__`, Dynamo would trace our own tracing, and the compiler.
            untraced = sys.modules["torch"].compiler.disable(self.call_and_record)
            return untraced(fast, route, arguments, keywords)
        try:
            inputs = route(arguments, keywords)
            if is_tracing(inputs):
                from tilec.runtime.torch import operators

                if operators.can_trace(self, inputs):
                    return operators.call_implicit(operators.define_implicit(self), *inputs)
            if is_differentiating(inputs):
                return self._call_without_gradient(inputs)
            return self._launch(fast, route, arguments, keywords, inputs)
        except ArgumentError as error:
            raise ArgumentError(error.message, error.where or user_line()) from None

    def _call_without_gradient(self, inputs: Sequence[Any]) -> Any:
        from tilec.runtime.torch import autograd

        name, parameters = self.signature.name, self.binder.inputs
        pairs = zip(parameters, inputs, strict=True)
        tensors = {each.name: value for each, value in pairs if each.is_used and arrays.is_torch(value)}
        autograd.refuse_tangents(name, tensors)
        written = [each.name for each in parameters if each.is_written]
        return autograd.without_gradient(name, tensors, written, lambda: self.call_unseen(*inputs))

    def __getitem__(self, grid: object) -> NoReturn:
        raise ArgumentError("a kernel takes no grid, since its T.Kernel has one; just call it", user_line())

    def __repr__(self) -> str:
        return f"<JITKernel {self.signature.name} for {self.target}>"

    @property
    def identity(self) -> Hashable:
        return (
            self.prim_func.text,
            self.options,
            self._requested_target,
            self.target,
            self.execution_backend,
            (*self.out_idx,),
        )

    def _backend(self, place: Place, assumptions: Assumptions) -> tuple[Variant | None, backends.Backend]:
        if self.execution_backend == "reference":
            binder = self.binder
            return None, backends.reference_backend(self.prim_func.text, binder.inputs, binder.outputs)
        return super()._backend(place, assumptions)

    def _variant(self, target: str, assumptions: Assumptions) -> Variant:
        if (variant := self._variants.get((target, assumptions))) is None:
            text = self.prim_func.text
            variant = get_variant(text, self.signature, target, self.options, assumptions, self.steps)
            self._keep_variant(target, assumptions, variant)
        return variant

    @property
    def is_deferred(self) -> bool:
        """Whether no process has compiled it yet."""
        return self.steps is None and not self._variants and self.execution_backend != "reference"

    def write_only_parameters(self) -> set[int]:
        from tilec.analysis.parameters import only_written_parameters
        from tilec.ir.context import parse

        return only_written_parameters(parse(self.prim_func.text))

    def report(
        self, path: str | os.PathLike[str] | None = None, arguments: Sequence[Any] | None = None
    ) -> Report:
        """One HTML page on what the compiler made. It shows in a notebook, and is saved to `path` if given.

        `arguments` are those of a call, on copies of which bank conflicts are counted. By default, zeros.
        """
        from tilec.report import Report
        from tilec.runtime.profiling.sampling import sample

        variant, values, objects = self.variant, None, ()
        if arguments is not None:
            objects = tuple(map(arrays.duplicate, self.binder.order(arguments, {})))
            binding = self.binder.bind(objects)
            variant, values = self._variant(variant.target, binding.assumptions), binding.values
        conflicts = functools.partial(sample, variant, self.signature, self.binder, objects, values)
        report = Report(variant.lowered, variant.target, conflicts)
        if path is not None:
            report.save(path)
        return report

    def save(self, path: str | os.PathLike[str], targets: Any = None) -> None:
        """Writes a file for `tilec.load`, with code for a target or a list of them; by default its own."""
        from tilec.runtime.export import bundle, container

        container.write(Path(path), bundle.collect(self, targets))

    def save_header(self, path: str | os.PathLike[str], targets: Any = None, name: str | None = None) -> None:
        """Writes a C header that holds the code and launches it. Its names start with `name`."""
        from tilec.runtime.export import bundle, header

        header.write(Path(path), bundle.collect(self, targets), name)

    def variants_to_save(self, target: str) -> list[Variant]:
        """The variants that serve any call, and those that calls have needed so far."""
        from tilec.runtime.export import bundle

        used = [variant.assumptions for variant in self._variants.values()]
        return bundle.compile_variants(self.signature, used, functools.partial(self._variant, target))

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        from tilec.runtime.profiling.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return self.get_profiler().run_once(func)

    def get_tuner_result(self) -> dict[str, Any]:
        if self.latency is None:
            raise ValueError(f"{self.signature.name} did not come from the autotuner")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


def backend_name(requested: str | None) -> str:
    if requested in ("sim", "reference"):
        return requested
    if requested not in _AUTOMATIC_BACKENDS:
        raise CompileError(
            f"execution_backend must be auto, sim or reference, not {requested!r}", user_line()
        )
    return "sim" if is_set("TILEC_SIMULATE") else "auto"
