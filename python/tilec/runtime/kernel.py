"""`compile`, and the kernel that it returns."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from tilec.compiler import Assumptions
from tilec.environment import is_set
from tilec.errors import ArgumentError, CompileError
from tilec.frontend.source import user_line
from tilec.ir.host import Parameter, Signature
from tilec.runtime import arrays, backends, driver, foreign
from tilec.runtime.arrays import Place
from tilec.runtime.binding import Binder, Binding, best_case
from tilec.runtime.cache import Steps, get_signature, get_variant
from tilec.runtime.capture import Capturable, is_capturing, is_differentiating, is_tracing
from tilec.runtime.fast_path import FastPath
from tilec.runtime.inspection import Inspectable
from tilec.runtime.log import logger
from tilec.runtime.options import options_from
from tilec.runtime.recording import Route
from tilec.runtime.supply import TensorSupplyType
from tilec.runtime.target import automatic_target, current_gpu, requested_target
from tilec.runtime.variant import Variant

if TYPE_CHECKING:
    from tilec.frontend.program import Program
    from tilec.report import Report
    from tilec.runtime.profiler import Profiler

#: TileLang's backends are ways to reach the same GPU, so all of them mean `auto`.
_AUTOMATIC_BACKENDS = (None, "auto", "tvm_ffi", "dlpack", "ctypes", "cython", "nvrtc", "torch", "cutedsl")
#: How many combinations of argument shapes a kernel remembers having checked.
_MAX_CALLS = 1024
#: How many variants it keeps.
_MAX_VARIANTS = 64

_Value = TypeVar("_Value")


class _Call(NamedTuple):
    """What the calls whose arguments have certain fingerprints share."""

    binding: Binding
    place: Place
    #: For each output, its parameter's number and a function that allocates it.
    allocators: list[tuple[int, Callable[[], Any]]]
    address_of: Callable[[Any], int]


_is_deferring = contextvars.ContextVar("is_deferring", default=False)


@contextlib.contextmanager
def deferring_compiles() -> Iterator[None]:
    """A kernel made in this block compiles only when it is used, so another process can do that for it."""
    token = _is_deferring.set(True)
    try:
        yield
    finally:
        _is_deferring.reset(token)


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


class JITKernel(Capturable, Inspectable):
    """A compiled program. Calling it checks the arguments, launches the kernels and returns the outputs.

    The code assumes that pointers are 16-byte aligned, that integers are multiples of 16, and that a tensor
    which is written overlaps no other. A call that breaks this compiles a variant for what holds instead.
    `asm` and `explain` show the variant last chosen.
    """

    #: What the autotuner found, if it made this kernel.
    latency: float | None = None
    config: dict[str, Any] | None = None
    ref_latency: float | None = None
    #: What another process has compiled for it.
    steps: Steps | None = None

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
        self.options = options_from(self.pass_configs, compile_flags)
        self._requested_target = requested_target(target)
        self.target = self._requested_target or automatic_target()
        self._set_up(out_idx)

    def _set_up(self, out_idx: int | Sequence[int] | None) -> None:
        self.params: list[Parameter] = [p for p in self.signature.parameters if p.kind != "symbol"]
        self.binder = Binder(self.signature, _output_numbers(self.signature, self.params, out_idx))
        self.out_idx = [self.params.index(parameter) for parameter in self.binder.outputs]
        self._calls: dict[Hashable, _Call] = {}
        self._variants: dict[Hashable, Variant] = {}
        self._backends: dict[Hashable, tuple[Variant | None, backends.Backend]] = {}
        self._fast = FastPath()
        #: Its one item is the variant that ran last. C++ sets it too.
        self._latest: list[Variant | None] = [None]
        if self.execution_backend != "reference" and not _is_deferring.get():
            self._latest[0] = self.variant

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_capturing():
            return self.call_captured(arguments, keywords)
        result = self._fast.call(arguments, keywords)
        if result is NotImplemented:
            return self.call_and_record(self._fast, self.binder.order, arguments, keywords)
        return result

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
                from tilec.runtime import torch_ops

                if torch_ops.can_trace(self, inputs):
                    return torch_ops.call_implicit(torch_ops.define_implicit(self), *inputs)
            if is_differentiating(inputs):
                return self._call_without_gradient(inputs)
            return self._launch(fast, route, arguments, keywords, inputs)
        except ArgumentError as error:
            raise ArgumentError(error.message, error.where or user_line()) from None

    def call_unseen(self, *inputs: Any) -> Any:
        """A call that PyTorch's tracers and autograd do not see, for when they already have."""
        result = self._fast.call(inputs, {})
        if result is NotImplemented:
            return self._launch(self._fast, self.binder.order, inputs, {}, inputs)
        return result

    def _call_without_gradient(self, inputs: Sequence[Any]) -> Any:
        from tilec.runtime import autograd

        name, parameters = self.signature.name, self.binder.inputs
        pairs = zip(parameters, inputs, strict=True)
        tensors = {each.name: value for each, value in pairs if each.is_used and arrays.is_torch(value)}
        autograd.refuse_tangents(name, tensors)
        written = [each.name for each in parameters if each.is_written]
        return autograd.without_gradient(name, tensors, written, lambda: self.call_unseen(*inputs))

    def _launch(
        self,
        fast: FastPath,
        route: Route,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        inputs: Sequence[Any],
    ) -> Any:
        key = tuple(map(operator.call, self.binder.fingerprints, inputs))
        call = self._calls.get(key)
        if call is None or (call.binding.place is None and call.place != self.default_place()):
            if any(map(arrays.is_foreign, inputs)):
                return foreign.call(self, self.binder.inputs, inputs)
            call = self._prepare(key, inputs)
        binding, place, values = call.binding, call.place, call.binding.values.copy()
        for (number, read), argument in zip(binding.readers, inputs):  # noqa: B905 (`strict` is slow)
            values[number] = read(argument)
        overlaps = self.binder.overlaps(binding.footprints, values)
        choice = place, Assumptions(binding.assumptions.multiples, overlaps)
        variant, run = self._backends.get(choice) or _remember(
            self._backends, choice, self._backend(*choice), _MAX_VARIANTS
        )

        if variant and (gpu := place.gpu) is not None and self.execution_backend == "auto":
            result = fast.learn(
                arguments,
                keywords,
                lambda new: new.plan(route, self.binder, variant, gpu, self._latest),
                self,
                self._latest,
            )
            if result is not NotImplemented:
                return result
        self._latest[0], outputs = variant, []
        for number, allocate in call.allocators:
            outputs.append(output := allocate())
            values[number] = call.address_of(output)
        arrays.bump_versions([inputs[position] for position in self.binder.written])
        run(values, (*inputs, *outputs))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def __getitem__(self, grid: object) -> NoReturn:
        raise ArgumentError("a kernel takes no grid, since its T.Kernel has one; just call it", user_line())

    def __repr__(self) -> str:
        return f"<JITKernel {self.signature.name} for {self.target}>"

    @property
    def identity(self) -> Hashable:
        """Equal for kernels that do the same."""
        return (
            self.prim_func.text,
            self.options,
            self._requested_target,
            self.target,
            self.execution_backend,
            (*self.out_idx,),
        )

    def without_code(self) -> JITKernel:
        """A copy that has run nothing, and gets its variants again when it is called."""
        blank = copy.copy(self)
        blank.steps = None
        with deferring_compiles():
            blank._set_up(None if self.signature.outputs else self.out_idx)
        return blank

    def _prepare(self, key: Hashable, arguments: Sequence[Any]) -> _Call:
        """Does all the work that later calls with arguments like these can skip."""
        binding = self.binder.bind(arguments)
        place = binding.place or self.default_place()
        allocators = [(p.number, arrays.allocator(place, p.dtype, *layout)) for p, *layout in binding.outputs]
        call = _Call(binding, place, allocators, arrays.address_reader(place.library))
        return _remember(self._calls, key, call, _MAX_CALLS)

    def default_place(self) -> Place:
        """Where arrays go when no argument shows it."""
        if not arrays.has_torch():
            return Place("numpy", "cpu")
        gpu = self._usable_gpu()
        return Place("torch", f"cuda:{gpu.index}" if gpu else "cpu")

    def _usable_gpu(self) -> driver.Device | None:
        gpu = current_gpu()
        return gpu if gpu and gpu.runs(self.target) else None

    def _backend(self, place: Place, assumptions: Assumptions) -> tuple[Variant | None, backends.Backend]:
        owners = self.binder.inputs, self.binder.outputs
        if self.execution_backend == "reference":
            return None, backends.reference_backend(self.prim_func.text, *owners)

        if self.execution_backend == "auto" and place.gpu is not None:
            gpu = driver.device(place.gpu)
            target = self._target_for(gpu)
            if not gpu.runs(target):
                raise ArgumentError(
                    f"{self.signature.name} is compiled for {target}, which {place.device} ({gpu.name}) "
                    'cannot run; choose another target, or execution_backend="sim"'
                )
            variant = self._variant(target, assumptions)
            return variant, backends.gpu_backend(variant, place)

        if self.execution_backend == "auto":
            if self._usable_gpu():
                names = (f"argument `{p.name}` is" for p in self.binder.inputs if p.is_address and p.is_used)
                name = next(names, "its outputs would be")
                raise ArgumentError(
                    f"{self.signature.name}: {name} on the CPU; pass GPU tensors, or run in the simulator "
                    'with execution_backend="sim" or TILEC_SIMULATE=1'
                )
            _announce_simulation(self.target)
        variant = self._variant(self.target, assumptions)
        return variant, backends.simulator_backend(variant, *owners)

    def _target_for(self, gpu: driver.Device) -> str:
        return self._requested_target or gpu.best_target or self.target

    def _variant(self, target: str, assumptions: Assumptions) -> Variant:
        if (variant := self._variants.get((target, assumptions))) is None:
            text = self.prim_func.text
            variant = get_variant(text, self.signature, target, self.options, assumptions, self.steps)
            _remember(self._variants, (target, assumptions), variant, _MAX_VARIANTS)
        return variant

    @property
    def variant(self) -> Variant:
        """The code that the last call ran. Before any call, the code for aligned arguments that lie apart."""
        return self._latest[0] or self._variant(self.target, best_case(self.signature.parameters))

    @property
    def is_deferred(self) -> bool:
        """Whether no process has compiled it yet."""
        return self.steps is None and not self._variants and self.execution_backend != "reference"

    def report(
        self, path: str | os.PathLike[str] | None = None, arguments: Sequence[Any] | None = None
    ) -> Report:
        """One HTML page on what the compiler made. It shows in a notebook, and is saved to `path` if given.

        `arguments` are those of a call, on copies of which bank conflicts are counted. By default, zeros.
        """
        from tilec.report import Report
        from tilec.runtime.sampling import sample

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
        """Those that serve any call, and those that calls have needed so far."""
        from tilec.runtime.export import bundle

        used = [variant.assumptions for variant in self._variants.values()]
        return bundle.compile_variants(self.signature, used, functools.partial(self._variant, target))

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        from tilec.runtime.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return self.get_profiler().run_once(func)

    def get_tuner_result(self) -> dict[str, Any]:
        if self.latency is None:
            raise ValueError(f"{self.signature.name} did not come from the autotuner")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


def _remember(table: dict[Hashable, _Value], key: Hashable, value: _Value, capacity: int) -> _Value:
    """A table that is full starts again, which is safe while other threads read it."""
    if len(table) >= capacity:
        table.clear()
    table[key] = value
    return value


def backend_name(requested: str | None) -> str:
    if requested in ("sim", "reference"):
        return requested
    if requested not in _AUTOMATIC_BACKENDS:
        raise CompileError(
            f"execution_backend must be auto, sim or reference, not {requested!r}", user_line()
        )
    return "sim" if is_set("TILEC_SIMULATE") else "auto"


def _output_numbers(signature: Signature, params: Sequence[Parameter], out_idx: Any) -> Sequence[int]:
    positions = [] if out_idx is None else list(out_idx) if isinstance(out_idx, Sequence) else [out_idx]
    if not positions:
        return signature.outputs
    if signature.outputs:
        raise CompileError(
            f"{signature.name} returns its outputs from T.empty, so it takes no out_idx", signature.where
        )
    numbers: list[int] = []
    for position in positions:
        if not isinstance(position, int) or not -len(params) <= position < len(params):
            raise CompileError(
                f"out_idx {position!r} is not one of {signature.name}'s {len(params)} parameters",
                signature.where,
            )
        parameter = params[position]
        if parameter.kind != "tensor":
            raise CompileError(
                f"out_idx {position} is `{parameter.name}`, which is not a tensor", signature.where
            )
        if parameter.number in numbers:
            raise CompileError(f"out_idx names `{parameter.name}` twice", signature.where)
        numbers.append(parameter.number)
    return numbers


@functools.cache
def _announce_simulation(target: str) -> None:
    logger.warning("tilec: this machine has no GPU for %s, so kernels run in the simulator", target)
