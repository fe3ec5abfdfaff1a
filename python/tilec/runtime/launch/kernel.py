"""The core of a kernel: it checks a call's arguments, chooses the variant that suits them, and launches it.

`JITKernel` adds to this where the variants come from, and the methods that save, profile and trace a kernel.
The packages that do that work take a `BaseKernel`, so none of them has to import `JITKernel`.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from tilec.compiler import Assumptions
from tilec.errors import ArgumentError, CompileError
from tilec.ir.host import Parameter, Signature
from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.arrays import Place
from tilec.runtime.arguments.binding import Binder, Binding, best_case
from tilec.runtime.compile.cache import Steps
from tilec.runtime.compile.inspection import Inspectable
from tilec.runtime.compile.variant import Variant
from tilec.runtime.launch import backends, foreign
from tilec.runtime.launch.fast_path import FastPath
from tilec.runtime.launch.recording import Route
from tilec.runtime.log import logger
from tilec.runtime.target import current_gpu

#: How many combinations of argument shapes a kernel remembers having checked.
_MAX_CALLS = 1024
#: How many variants a kernel keeps.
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


class BaseKernel(Inspectable, ABC):
    """A subclass sets the attributes below, and then calls `_set_up`."""

    signature: Signature
    #: `auto`, `sim` or `reference`.
    execution_backend: str
    #: The target to use when no GPU decides it.
    target: str
    #: The target that the user named, if any. It is used whichever GPU the tensors are on.
    _requested_target: str | None
    #: What another process has compiled for it.
    steps: Steps | None = None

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

    @abstractmethod
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Launches the kernel, and returns its outputs."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """A key that is equal for two kernels that behave the same."""

    @abstractmethod
    def _variant(self, target: str, assumptions: Assumptions) -> Variant:
        """Code for `target` that is right for any call that meets `assumptions`."""

    @abstractmethod
    def variants_to_save(self, target: str) -> list[Variant]:
        """The variants that a saved copy needs, those that assume the most first."""

    @abstractmethod
    def write_only_parameters(self) -> set[int]:
        """The numbers of the parameters that are known to be written and never read."""

    def call_unseen(self, *inputs: Any) -> Any:
        """Launches without telling PyTorch's tracers or autograd, for a caller that has dealt with them."""
        result = self._fast.call(inputs, {})
        if result is NotImplemented:
            return self._launch(self._fast, self.binder.order, inputs, {}, inputs)
        return result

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

        if (
            variant
            and (gpu := place.gpu) is not None
            and self.execution_backend == "auto"
            and self.binder.can_be_recorded
        ):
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

    def without_code(self) -> Self:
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
        """Where to allocate and run when the call has no array to decide it."""
        if not arrays.has_torch():
            return Place("numpy", "cpu")
        gpu = self._usable_gpu()
        return Place("torch", f"cuda:{gpu.index}" if gpu else "cpu")

    def _usable_gpu(self) -> driver.Device | None:
        gpu = current_gpu()
        return gpu if gpu and gpu.runs(self.target) else None

    def _backend(self, place: Place, assumptions: Assumptions) -> tuple[Variant | None, backends.Backend]:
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
        return variant, backends.simulator_backend(variant, self.binder.inputs, self.binder.outputs)

    def _target_for(self, gpu: driver.Device) -> str:
        return self._requested_target or gpu.best_target or self.target

    def _keep_variant(self, target: str, assumptions: Assumptions, variant: Variant) -> None:
        _remember(self._variants, (target, assumptions), variant, _MAX_VARIANTS)

    @property
    def variant(self) -> Variant:
        """The code that the last call ran. Before any call, the code for aligned arguments that lie apart."""
        return self._latest[0] or self._variant(self.target, best_case(self.signature.parameters))


def _remember(table: dict[Hashable, _Value], key: Hashable, value: _Value, capacity: int) -> _Value:
    """A table that is full starts again, which is safe while other threads read it."""
    if len(table) >= capacity:
        table.clear()
    table[key] = value
    return value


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
