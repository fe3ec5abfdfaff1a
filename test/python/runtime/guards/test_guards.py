"""A `@jit` function follows whatever it reads while it is traced. fast_path_cases.py has C++'s replays."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import logging
import os
import sys
import types
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec.runtime.guards import table
from tilec.runtime.profiling import timing

GAIN, DTYPE, LOG, COUNT = 1, "float32", [], 0
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def fresh_globals(monkeypatch):
    for name, value in {"GAIN": 1, "DTYPE": "float32", "LOG": [], "COUNT": 0}.items():
        monkeypatch.setitem(globals(), name, value)
    monkeypatch.setitem(sys.modules, "settings", settings)
    monkeypatch.setenv("GAIN_OF_TEST", "1")
    settings.gain = 1


def set_gain(value):
    globals()["GAIN"] = value


def gain():
    return GAIN


@T.macro
def macro_gain():
    return gain()


def imported_gain():
    from settings import gain

    return gain


class Layer:
    shared = 1

    def __init__(self):
        self._gain = self.gain = 1

    @property
    def computed(self):
        return self._gain

    def method(self):
        return self.gain

    def __float__(self):
        return float(self._gain)


class Derived(Layer):
    def method(self):
        return super().method()


class Slotted:
    __slots__ = ("gain",)


class Forwarding:
    def __init__(self):
        self.values = {"gain": 1}

    def __getattr__(self, name):
        try:
            return self.values[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclasses.dataclass(frozen=True)
class Frozen:
    inner: object


class Mode(enum.Enum):
    ONLY = 1

    def gain(self):
        return GAIN


def setter(owner, name):
    return functools.partial(setattr, owner, name)


def item_setter(owner, key):
    return functools.partial(owner.__setitem__, key)


def places():
    """A function that reads 1 from somewhere, and one that puts another number there."""
    variable, layer, derived, slotted, forwarding = 1, Layer(), Derived(), Slotted(), Forwarding()
    slotted.gain, name, kind, nothing = (
        1,
        "gain",
        type("Kind", (Layer,), {}),
        types.SimpleNamespace(gain=None),
    )
    mapping, items, many, nested = {"gain": 1}, [1], [1] * 100, {"a": [{"gain": 1}]}
    sparse, growing, members, ordered = {}, [0], {0}, collections.OrderedDict(gain=1)
    array, tensor, module, frozen = np.ones(3), torch.ones(3), torch.nn.Module(), Frozen(Layer())
    module.register_buffer("gain", torch.ones(()))
    bound, partial, shaped = layer.method, functools.partial(lambda of: of.gain, layer), torch.empty(1)
    context, weak = contextvars.ContextVar("gain", default=1), weakref.ref(layer)

    def set_variable(value):
        nonlocal variable
        variable = value

    return {
        "global": (lambda: GAIN, set_gain),
        "helper": (lambda: gain(), set_gain),
        "macro": (macro_gain, set_gain),
        "comprehension": (lambda: sum([GAIN for _ in range(1)]), set_gain),
        "enum method": (lambda: Mode.ONLY.gain(), set_gain),
        "globals()": (lambda: globals()["GAIN"], set_gain),
        "closure": (lambda: variable, set_variable),
        "module": (lambda: settings.gain, setter(settings, "gain")),
        "import": (imported_gain, setter(settings, "gain")),
        "environment": (
            lambda: int(os.getenv("GAIN_OF_TEST")),
            lambda x: os.environ.update(GAIN_OF_TEST=str(x)),
        ),
        "context": (lambda: context.get(), context.set),
        "weak": (lambda: weak().gain, setter(layer, "gain")),
        "item": (lambda: mapping["gain"], item_setter(mapping, "gain")),
        "computed key": (lambda: mapping[name], item_setter(mapping, "gain")),
        "new key": (lambda: sparse.get("gain", 1), item_setter(sparse, "gain")),
        "other mapping": (lambda: ordered.get("gain"), item_setter(ordered, "gain")),
        "list": (lambda: sum(items), item_setter(items, 0)),
        "long list": (lambda: max(many), item_setter(many, 77)),
        "length": (lambda: len(growing), growing.append),
        "set": (lambda: len(members), members.add),
        "nested": (lambda: nested["a"][0][name], item_setter(nested["a"][0], "gain")),
        "attribute": (lambda: layer.gain, setter(layer, "gain")),
        "either": (lambda: (layer if name else derived).gain, setter(layer, "gain")),
        "wrapped": (lambda: Frozen(layer).inner.gain, setter(layer, "gain")),
        "getattr": (lambda: getattr(layer, name), setter(layer, "gain")),
        "new attribute": (lambda: getattr(layer, "extra", 1), setter(layer, "extra")),
        "none": (lambda: 1 if nothing.gain is None else nothing.gain, setter(nothing, "gain")),
        "class": (lambda: kind().shared, setter(kind, "shared")),
        "slot": (lambda: slotted.gain, setter(slotted, "gain")),
        "property": (lambda: layer.computed, setter(layer, "_gain")),
        "special method": (lambda: float(layer), setter(layer, "_gain")),
        "super": (lambda: derived.method(), setter(derived, "gain")),
        "new method": (lambda: layer.method(), lambda x: setattr(layer, "method", lambda: x)),
        "bound method": (bound, setter(layer, "gain")),
        "partial": (partial, setter(layer, "gain")),
        "default": (lambda of=items: of[0], item_setter(items, 0)),
        "__getattr__": (lambda: forwarding.gain, item_setter(forwarding.values, "gain")),
        "inside frozen": (lambda: frozen.inner.gain, setter(frozen.inner, "gain")),
        "array": (lambda: float(array[1]), item_setter(array, 1)),
        "tensor": (lambda: tensor[1].item(), item_setter(tensor.numpy(), 1)),
        "shape": (lambda: shaped.shape[0], shaped.resize_),
        "buffer": (lambda: module.gain.item(), module.gain.fill_),
    }


def eager(read):
    @tilec.jit(execution_backend="reference")
    def fill(Out: T.Tensor((1,)), salt=0):
        with T.Kernel(1, threads=32):
            Out[0] = read()

    return fill


def factory(read):
    @tilec.jit(execution_backend="reference")
    def make(salt=0):
        @T.prim_func
        def fill(Out: T.Tensor((1,))):
            with T.Kernel(1, threads=32):
                Out[0] = read()

        return fill

    return lambda out, salt=0: make(salt)(out)


def value_of(function, *arguments):
    function(out := np.zeros(1, np.float32), *arguments)
    return out[0]


@pytest.fixture
def traces(monkeypatch):
    """Gains an item for each trace that is not a probe."""
    from tilec.frontend import program

    calls, real = [], program.trace
    monkeypatch.setattr(program, "trace", lambda *all: calls.append(1) or real(*all))
    return calls


@pytest.mark.parametrize("form", [eager, factory])
@pytest.mark.parametrize("place", places())
def test_a_change_is_followed_and_nothing_else_traces_again(form, place, traces):
    read, write = places()[place]
    function = form(read)
    assert [value_of(function), value_of(function), len(traces)] == [1, 1, 1]
    write(2)
    assert [value_of(function), value_of(function), len(traces)] == [2, 2, 2]


@pytest.mark.parametrize(
    ("make", "read", "write"),
    [
        (Layer, lambda x: x.gain, lambda x: setattr(x, "gain", 2)),
        (lambda: [Frozen(Layer())], lambda x: x[0].inner.method(), lambda x: setattr(x[0].inner, "gain", 2)),
        (lambda: gain, lambda x: x(), lambda _: set_gain(2)),
        (lambda: [1], sum, lambda x: x.append(1)),
        (lambda: np.ones(()), float, lambda x: x.fill(2)),
        (lambda: torch.ones(()), float, lambda x: x.data.add_(1)),
        (lambda: {"a": torch.ones(2)}, lambda x: x["a"][1].item(), lambda x: x["a"].add_(1)),
    ],
)
def test_an_argument_that_changes_in_place_is_followed(make, read, write):
    @tilec.jit(execution_backend="reference")
    def fill(Out: T.Tensor((1,)), source):
        with T.Kernel(1, threads=32):
            Out[0] = read(source)

    source = make()
    assert value_of(fill, source) == 1
    write(source)
    assert value_of(fill, source) == 2


def test_a_global_in_an_annotation_of_the_body_is_followed():
    @tilec.jit(execution_backend="reference")
    def fill(Out):
        Out: T.Tensor((1,), DTYPE)
        with T.Kernel(1, threads=32):
            Out[0] = 3

    assert value_of(fill) == 3
    globals()["DTYPE"] = "int32"
    fill(out := np.zeros(1, np.int32))
    assert out[0] == 3


def test_equal_numbers_trace_alike_only_if_their_types_and_signs_are(traces):
    function = eager(gain)
    for value in (0.0, float("0"), -0.0, 0, -0.0):
        set_gain(value)
        assert np.signbit(value_of(function)) == np.signbit(value)
    assert len(traces) == 3


def count_and_log():
    global COUNT
    COUNT += 1
    LOG.append("traced")
    return 1


@pytest.mark.parametrize("form", [eager, factory])
def test_what_tracing_only_writes_is_not_watched(form, traces):
    function = form(count_and_log)
    for _ in range(3):
        value_of(function)
        LOG.clear()
        globals()["COUNT"] = 0
    assert len(traces) == 1


@pytest.mark.parametrize("form", [eager, factory])
def test_traces_that_read_their_own_counts_do_not_undo_each_other(form, traces):
    counts, spy = {}, mock.Mock()

    def read():
        counts["n"] = counts.get("n", 0) + count_and_log()
        logging.getLogger("test").debug("%d %d", COUNT, len(LOG))
        return spy() and 1

    functions = form(read), form(read)
    for _ in range(3):
        for function in functions:
            value_of(function, 1), value_of(function, 2)
    assert len(traces) == 4


def test_a_value_that_tracing_sets_is_still_watched():
    def clamp():
        set_gain(min(GAIN, 4))
        return GAIN

    function = eager(clamp)
    for given in (9, 8, 3):
        set_gain(given)
        assert value_of(function) == min(given, 4)


def test_neighbours_of_what_is_read_may_change(traces):
    layer, state = Layer(), {"gain": 1, "weight": torch.ones(4)}
    function = eager(lambda: layer.method() * state["gain"] * state["weight"].shape[0])
    for step in range(3):
        layer.step = state["step"] = step
        state["weight"] = torch.full((4,), step)
        assert value_of(function) == 4
    assert len(traces) == 1


def test_a_module_may_train_while_a_kernel_reads_its_settings(traces):
    class Model(torch.nn.Linear):
        def gain(self):
            name, one = "max", torch.ones(()).float().item()
            return getattr(T, name)(one, self.in_features * (self.bias is not None))

    model = Model(2, 2)
    function = eager(lambda: model.gain())
    for _ in range(3):
        model.weight.data += 1
        model.bias.data += 1
        assert value_of(function) == 2
    assert len(traces) == 1


def test_a_change_that_leaves_the_program_alone_keeps_the_kernel(caplog):
    function = eager(lambda: min(GAIN, 1))
    kernel = function.compile()
    set_gain(5)
    with caplog.at_level(logging.INFO, "tilec"):
        assert function.compile() is kernel
    assert "`GAIN` has changed" in caplog.text


def test_a_tuned_function_is_checked_again_if_its_program_changes(monkeypatch):
    monkeypatch.setattr(timing, "time_on_host", lambda call, budget_ms: [1.0])

    @tilec.autotune(configs=[{"salt": 1}, {"salt": 2}], ref_prog=lambda out: out + 2, isolate=False)
    @tilec.jit(execution_backend="reference")
    def fill(Out: T.Tensor((1,)), salt=0):
        with T.Kernel(1, threads=32):
            Out[0] = min(GAIN, 2) * salt

    out, results = np.zeros(1, np.float32), []
    for value in (1, 2, 3):
        set_gain(value)
        results.append(fill.tune(out))
        assert value_of(fill) == 2
    assert [result.config["salt"] for result in results] == [2, 1, 1] and results[1] is results[2]


@pytest.mark.parametrize("form", [eager, factory])
def test_a_graph_of_torch_compile_follows_a_change(form):
    function, graphs = form(gain), []

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def model(out):
        function(out)
        return out * 10

    torch.compiler.reset()
    for value in (1, 1, 2, 1):
        set_gain(value)
        assert model(torch.zeros(1)).item() == 10 * value
    assert len(graphs) == 2


def test_the_kernel_that_was_used_longest_ago_is_dropped(monkeypatch):
    monkeypatch.setattr(table, "CAPACITY", 4)
    function, kernels = eager(gain), []
    for salt in range(8):
        function.compile(salt=0)
        kernels.append(weakref.ref(function.compile(salt=salt)))
    gc.collect()
    assert [salt for salt, kernel in enumerate(kernels) if kernel()] == [0, 5, 6, 7]
    for value in range(8):
        set_gain(value)
        kernels.append(weakref.ref(function.compile()))
    gc.collect()
    assert sum(kernel() is not None for kernel in kernels) == 4
