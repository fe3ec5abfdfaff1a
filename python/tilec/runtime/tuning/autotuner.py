"""The two ways to ask for tuning: the `@autotune` decorator, and the `AutoTuner` object."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.guards import GuardedTable, Guards, watch
from tilec.runtime.jit.decorator import jit
from tilec.runtime.jit.functions import Factory, JITFunction, freeze
from tilec.runtime.jit.kernel import JITKernel, compile
from tilec.runtime.torch.capturable import Capturable
from tilec.runtime.torch_state import is_capturing
from tilec.runtime.tuning.options import TrialOptions, get_autotune_inputs
from tilec.runtime.tuning.results import AutotuneResult, Config
from tilec.runtime.tuning.search import Request, search

#: Dictionaries of keyword arguments, or a function that takes a call's arguments and returns them.
Configs = Iterable[Config] | Callable[..., Iterable[Config]]


def autotune(
    *, configs: Configs, do_not_specialize: Collection[str] | None = None, **options: Any
) -> Callable[[JITFunction], TunedFunction]:
    """Goes above `@jit`, and searches `configs` for the fastest on the first call with given arguments.

    Args:
        configs: each may have a `pass_configs` entry beside the function's own parameters.
        do_not_specialize: parameters whose values are not to cause a new search. If one is tuned, a
            value that the call gives for it is only a placeholder.
        options: the fields of `TrialOptions`.
    """
    trial_options = TrialOptions(**options)
    return lambda function: TunedFunction(function, configs, trial_options, do_not_specialize or ())


class TunedFunction(Capturable):
    def __init__(
        self, function: JITFunction, configs: Configs, options: TrialOptions, ignored: Collection[str]
    ) -> None:
        if not isinstance(function, JITFunction):
            raise TypeError("@autotune must go directly above @jit")
        functools.update_wrapper(self, function.func, updated=())
        self.jit_impl = function
        self._configs = configs if callable(configs) else list(configs)
        self._options, self._ignored = options, ignored
        self._choices: GuardedTable[AutotuneResult | None] = GuardedTable()
        self._functions: GuardedTable[JITFunction] = GuardedTable()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """A factory returns the best kernel, and an eager function runs it."""
        if is_capturing():
            return self.call_captured(arguments, keywords)
        return self._apply("__call__", arguments, keywords)

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from tilec.runtime.torch import dynamo

        if isinstance(self.jit_impl, Factory):
            return dynamo.call_factory(self, arguments, keywords)
        # An eager function is tuned on its tensors, and Dynamo has only fake ones.
        return dynamo.call_outside_graph(self, arguments, keywords)

    def compile(self, *arguments: Any, **keywords: Any) -> JITKernel:
        return self._apply("compile", arguments, keywords)

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        return self.compile(*arguments, **keywords).get_kernel_source()

    def guards_of(self, made: JITKernel) -> list[Guards]:
        functions = self.jit_impl, *(entry.value for entry in self._functions.entries())
        return [guards for function in functions for guards in function.guards_of(made)]

    def tune(self, *arguments: Any, **keywords: Any) -> AutotuneResult | None:
        """All that tuning found for these arguments. None if they include one that would be tuned."""
        return self._choose(arguments, keywords)

    def _apply(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        best = self._choose(arguments, keywords)
        result = self._call(method, best.config if best else {}, arguments, keywords)
        if best and isinstance(result, JITKernel):
            best.describe(result)
        return result

    def _choose(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> AutotuneResult | None:
        """None if the call itself gives an argument that would be tuned."""
        parameters = self.jit_impl.signature.parameters
        given = {**dict(zip(parameters, arguments, strict=False)), **keywords}
        problem = tuple((name, _key(given[name])) for name in sorted(given) if name not in self._ignored)
        key = problem, _key(arguments[len(parameters) :]), _key(get_autotune_inputs())
        if entry := self._choices.get(key):
            return entry.value
        stale = self._choices.newest(key)
        fixed = {name: value for name, value in given.items() if not hasattr(value, "__dlpack__")}
        tune = functools.partial(self._search, arguments, keywords, given, stale.value if stale else None)
        result, guards = watch(self.jit_impl.func, fixed, tune)
        return self._choices.put(key, result, guards).value

    def _search(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        given: dict[str, Any],
        stale: AutotuneResult | None,
    ) -> AutotuneResult | None:
        """An earlier result stands if what has changed since leaves its winner's program as it was."""
        configs = list(self._configs(*arguments, **keywords)) if callable(self._configs) else self._configs
        _check_names(self.jit_impl.func, configs)

        def build(config: Config) -> JITKernel:
            return self._call("compile", config, arguments, keywords)

        def draft(config: Config) -> JITKernel:
            program = self._call("get_tir", config, arguments, keywords)
            return compile(program, **{**self._function_for(config).options, "verbose": False})

        tuned = {name for config in configs for name in config}
        if any(name in tuned and name not in self._ignored for name in given):
            return None
        defaults = {
            name: parameter.default
            for name, parameter in self.jit_impl.signature.parameters.items()
            if parameter.default is not parameter.empty and name not in tuned
        }
        function = self.jit_impl.func
        request = Request(function, configs, self._options, draft, build, defaults | given, self._ignored)
        return stale if stale and request.is_answered_by(stale) else search(request)

    def _call(self, method: str, config: Config, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Calls a method of the `@jit` function, with the configuration in place of any placeholders."""
        chosen = {name: value for name, value in config.items() if name != "pass_configs"}
        names = self.jit_impl.signature.parameters
        named = [chosen.pop(name, value) for name, value in zip(names, arguments, strict=False)]
        function = getattr(self._function_for(config), method)
        return function(*named, *arguments[len(named) :], **keywords | chosen)

    def _function_for(self, config: Config) -> JITFunction:
        """The function that has the configuration's `pass_configs`."""
        if not (pass_configs := config.get("pass_configs")):
            return self.jit_impl
        key = _key(pass_configs)
        if not (entry := self._functions.get(key)):
            function = jit(self.jit_impl.func, **_with_pass_configs(self.jit_impl.options, pass_configs))
            entry = self._functions.put(key, function, Guards())
        return entry.value


class AutoTuner:
    """Tunes a function that takes a configuration as keywords and returns a `T.prim_func`."""

    def __init__(self, fn: Callable[..., Any], configs: Configs) -> None:
        self.fn = fn
        self.configs = list(configs() if callable(configs) else configs)
        self._compile_options: Mapping[str, Any] = {}
        self._trial_options = TrialOptions()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, target: Any = None, **options: Any) -> AutoTuner:
        """Takes the options of `tilec.compile`."""
        self._compile_options = {"out_idx": out_idx, "target": target, **options}
        inspect.signature(compile).bind(None, **self._compile_options)
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        """Takes the fields of `TrialOptions`."""
        self._trial_options = TrialOptions(**options)
        return self

    def run(
        self,
        warmup: float | None = None,
        rep: float | None = None,
        timeout: float | None = None,
        use_pipeline: bool = False,
        enable_grouped_compile: bool = False,
        group_compile_size: int = 2,
        benchmark_devices: Sequence[int] | None = None,
        benchmark_multi_gpu: bool = False,
        early_stop: bool | None = None,
        early_stop_factor: float | None = None,
    ) -> AutotuneResult:
        """Compiles always overlap trials and each other, so the options to pipeline and group do nothing."""
        _check_names(self.fn, self.configs)
        changes = {
            "warmup": warmup,
            "rep": rep,
            "timeout": timeout,
            "devices": (benchmark_devices or range(driver.device_count())) if benchmark_multi_gpu else None,
            "early_stop": early_stop,
            "early_stop_factor": early_stop_factor,
        }
        given: dict[str, Any] = {name: value for name, value in changes.items() if value is not None}
        options = dataclasses.replace(self._trial_options, **given)
        draft = functools.partial(self._build, verbose=False)
        return search(Request(self.fn, self.configs, options, draft, self._build))

    __call__ = run

    def _build(self, config: Config, **changes: Any) -> JITKernel:
        keywords = dict(config)
        options = _with_pass_configs(self._compile_options, keywords.pop("pass_configs", None))
        made = self.fn(**keywords)
        return made if isinstance(made, JITKernel) else compile(made, **options | changes)


def _key(value: Any) -> Hashable:
    """Tensors count by their layout, and not by their contents."""
    if isinstance(value, (list, tuple)):
        return type(value), *map(_key, value)
    value = arrays.borrow(value) if arrays.is_foreign(value) else value
    return arrays.fingerprint(value) if hasattr(value, "__dlpack__") else freeze(value)


def _with_pass_configs(options: Mapping[str, Any], pass_configs: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**options, "pass_configs": {**(options.get("pass_configs") or {}), **(pass_configs or {})}}


def _check_names(function: Callable[..., Any], configs: Iterable[Config]) -> None:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for config in configs:
        for name in config.keys() - parameters.keys() - {"pass_configs"}:
            raise TypeError(
                f"{function.__name__} has no parameter `{name}`, which the configuration {config} sets"
            )
