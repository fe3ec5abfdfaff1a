"""The autotuner's interface and records. Trials run in this process, on a clock that the tests control."""

import json
import logging
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec.autotuner import AutotuneError, AutoTuner, Status, Trial, autotune, set_autotune_inputs
from tilec.runtime.arguments import arrays
from tilec.runtime.profiling import timing
from tilec.runtime.tuning import bench, packing, records
from tilec.runtime.tuning.describing import digest

SIZE = 8
STEPS = [{"step": step} for step in (2, 1, 4)]


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """Runs each timed function several times, and says that the second of every three is the fastest."""
    calls = []

    def time_on_host(function, budget_ms):
        for _ in range(3):
            function()
        calls.append(function)
        return [[5.0, 3.0, 4.0][(len(calls) - 1) % 3]]

    monkeypatch.setattr(timing, "time_on_host", time_on_host)
    monkeypatch.setattr(tilec.JITKernel, "default_place", lambda self: arrays.Place("torch", "cpu"))
    return calls


def shift(size, step=1):
    assert step > 0, "step must be positive"

    @T.prim_func
    def main(A: T.Tensor((size,)), B: T.Tensor((size,))):
        with T.Kernel(size, threads=32) as i:
            B[i] = A[i] + step

    return main


def tuned_shift(configs=STEPS, **options):
    @autotune(configs=configs, isolate=False, **options)
    @tilec.jit(out_idx=1, execution_backend="reference")
    def factory(size, step=1):
        return shift(size, step)

    return factory


def tuned_sum(configs=STEPS, **options):
    @autotune(configs=configs, isolate=False, **options)
    @tilec.jit(execution_backend="reference")
    def accumulate(A, Total, step=1):
        n = T.const("n")
        A: T.Tensor((n,), "float32")
        Total: T.Tensor((1,), "float32")
        with T.Kernel(n // step, threads=32) as block:
            for i in T.Parallel(step):
                T.atomic_add(Total[0], A[block * step + i])

    return accumulate


def test_a_factory_returns_the_fastest_kernel_and_tunes_once_for_each_problem(timed):
    factory = tuned_shift()
    kernel = factory(SIZE)
    assert kernel.get_tuner_result() == {"latency": 3.0, "config": {"step": 1}, "ref_latency": None}
    assert kernel(torch.zeros(SIZE)).tolist() == [1] * SIZE
    assert factory(size=SIZE) is kernel
    assert len(timed) == 3
    assert factory(2 * SIZE) is not kernel
    assert len(timed) == 6


@pytest.mark.parametrize(("arguments", "keywords"), [((SIZE, 7), {}), ((SIZE,), {"step": 7})])
def test_passing_a_tuned_argument_skips_the_search(timed, arguments, keywords):
    assert tuned_shift()(*arguments, **keywords)(torch.zeros(SIZE)).tolist() == [7] * SIZE
    assert timed == []


def test_configurations_may_depend_on_the_arguments():
    assert tuned_shift(lambda size: [{"step": size}])(SIZE).config == {"step": SIZE}


def test_a_configuration_that_disagrees_with_the_reference_is_skipped():
    kernel = tuned_shift(ref_prog=lambda a: a + 4)(SIZE)
    assert (kernel.config, kernel.ref_latency) == ({"step": 4}, 3.0)


def test_each_failure_is_explained_when_none_works():
    with pytest.raises(AutotuneError, match=r"(?s)'step': 0.*must be positive.*'step': 1.*differ in 8 of 8"):
        tuned_shift([{"step": 0}, {"step": 1}], ref_prog=lambda a: a)(SIZE)


def test_a_configuration_must_name_parameters():
    with pytest.raises(TypeError, match="has no parameter `stride`"):
        tuned_shift([{"stride": 1}])(SIZE)


def test_a_configuration_may_carry_pass_configs():
    kernel = tuned_shift([{"step": 2, "pass_configs": {"tl.enable_fast_math": True}}])(SIZE)
    assert kernel.options.fast_math
    assert kernel(torch.zeros(SIZE)).tolist() == [2] * SIZE


@pytest.mark.parametrize("is_captured", [False, True])
def test_trials_leave_the_callers_tensors_alone(is_captured):
    a, total = torch.ones(SIZE), torch.zeros(1)
    accumulate = tuned_sum(ref_prog=lambda a, total: total + a.sum(), rtol=0, atol=0)
    if is_captured:
        with set_autotune_inputs(a, total):
            accumulate(a, total)
    else:
        accumulate(a, total)
    assert total.item() == SIZE


def test_an_eager_function_is_tuned_by_shape_not_by_tensor(timed):
    accumulate = tuned_sum()
    for size in (SIZE, SIZE, 2 * SIZE):
        total = torch.zeros(1)
        accumulate(torch.ones(size), total)
        assert total.item() == size
    assert len(timed) == 6


def test_trials_keep_the_strides_and_alignment_of_their_inputs():
    original = torch.randn(5, 9)[1:, 2:7]
    for value in (original, original.numpy()):
        for copy in (arrays.duplicate(value), packing.unpack(packing.pack(value), "cpu")):
            assert arrays.fingerprint(copy) == arrays.fingerprint(value)
            assert (copy == value).all()
            copy[0, 0] += 1
            assert copy[0, 0] != value[0, 0]


@pytest.mark.parametrize(
    "value",
    [
        torch.tensor([True, False]),
        torch.arange(3.0).to(torch.float8_e4m3fn),
        torch.arange(3.0, requires_grad=True).expand(2, 3),
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.empty(4, 0),
        np.arange(6).reshape(2, 3).T,
        np.arange(3.0)[::-1],
        np.arange(3).astype(ml_dtypes.bfloat16),
        np.empty((0, 3)),
    ],
)
def test_arrays_of_every_kind_survive_packing(value):
    copy = packing.unpack(packing.pack(value), "cpu")
    assert (type(copy), copy.dtype, copy.shape) == (type(value), value.dtype, value.shape)
    assert copy.tolist() == value.tolist()


def test_a_supply_program_is_given_the_input_parameters(timed):
    tuned_shift(supply_prog=lambda params: [torch.full(p.shape, 9.0) for p in params])(SIZE)
    assert [call.args[0].tolist() for call in timed] == [[9] * SIZE] * 3


def test_the_tuner_object_takes_a_plain_factory():
    tuner = AutoTuner.from_kernel(lambda step=None: shift(SIZE, step), [{"step": 0}, *STEPS])
    result = (
        tuner.set_compile_args(out_idx=[-1], execution_backend="reference")
        .set_profile_args(skip_check=True, isolate=False)
        .run(1, 1)
    )
    assert (result.config, result.latency) == ({"step": 1}, 3.0)
    assert [config for config, _ in result.failures] == [{"step": 0}]
    assert result.kernel(torch.zeros(SIZE)).tolist() == [1] * SIZE


def test_every_trial_is_reported_in_order():
    result = tuned_shift([{"step": 0}, *STEPS], ref_prog=lambda a: a + 1).tune(SIZE)
    assert [trial.status for _, trial in result.trials] == ["compile", "mismatch", "ok", "mismatch"]
    assert "step must be positive" in result.trials[0][1].reason


def test_a_candidate_that_writes_nothing_does_not_inherit_the_last_ones_results():
    @autotune(configs=[{"count": SIZE}, {"count": 0}], ref_prog=lambda a: a, isolate=False)
    @tilec.jit(execution_backend="reference")
    def copy(A: T.Tensor((SIZE,)), count=SIZE):
        B = T.empty((SIZE,), "float32")
        with T.Kernel(SIZE, threads=32) as i:
            if i < count:
                B[i] = A[i]
        return B

    [(config, trial)] = copy.tune(torch.zeros(SIZE)).failures
    assert config == {"count": 0} and "nan against 0.0" in trial.reason


def tuned_copy(counts, out_idx=1, **options):
    @autotune(configs=[{"count": count} for count in counts], isolate=False, **options)
    @tilec.jit(out_idx=out_idx, execution_backend="reference")
    def copy(count=0):
        @T.prim_func
        def main(A: T.Tensor((256,), "int32"), B: T.Tensor((256,), "int32")):
            with T.Kernel(1, threads=32):
                for i in T.Parallel(count):
                    B[i] = A[i]

        return main

    return copy


@pytest.mark.parametrize("out_idx", [1, None])
@pytest.mark.parametrize(
    "options",
    [{}, {"ref_prog": lambda a, *_: a}, {"ref_prog": lambda a, *_: a, "manual_check_prog": lambda *_: None}],
)
def test_the_fastest_loses_if_it_leaves_an_element_unwritten(out_idx, options):
    a = torch.full((256,), -1, dtype=torch.int32)
    with set_autotune_inputs([a] if out_idx else [a, a.clone()]):
        result = tuned_copy([256, 255], out_idx, **options).tune()
    [(config, trial)] = result.failures
    assert (result.config, config, trial.status) == ({"count": 256}, {"count": 255}, "mismatch")
    assert "never writes 1 of the 256 elements of `B`" in trial.reason


def test_without_a_reference_all_configurations_may_leave_elements_unwritten():
    result = tuned_copy([254, 255]).tune()
    assert (result.config, result.failures) == ({"count": 255}, [])


@pytest.mark.parametrize(("counts", "is_recalled"), [([255, 256], True), ([256, 255], False)])
def test_the_winner_of_a_record_from_before_strict_checks_is_checked(cache_folder, counts, is_recalled):
    def tune():
        return tuned_copy(counts, ref_prog=lambda a: a).tune()

    with mock.patch.object(bench, "assert_results_close"):
        assert tune().config == {"count": counts[1]}
    path = only_record(cache_folder)
    fields = json.loads(path.read_text())
    del fields["strict"], fields["checksum"]
    path.write_text(json.dumps({**fields, "checksum": digest(fields)}))
    result = tune()
    assert (result.config, result.is_recalled) == ({"count": 256}, is_recalled)


def test_a_store_into_the_trials_own_data_is_noticed(monkeypatch):
    monkeypatch.setattr(timing, "time_on_host", lambda call, budget_ms: [call.args[0].add_(1).numel()])
    a = torch.zeros(SIZE)
    with set_autotune_inputs(a), pytest.raises(tilec.DriverError, match="wrote outside its own tensors"):
        tuned_shift()(SIZE)
    assert not a.any()


def test_a_reference_may_work_in_place():
    def reference(a, total):
        total += a[:6].sum()

    result = tuned_sum([{"step": 1}, {"step": 3}], ref_prog=reference).tune(torch.ones(SIZE), torch.zeros(1))
    assert [trial.status for _, trial in result.trials] == ["mismatch", "ok"]


def test_a_reference_that_fails_is_the_reason():
    with pytest.raises(AutotuneError, match=r"and 2 more \(inputs\): ZeroDivisionError"):
        tuned_shift(ref_prog=lambda a: 1 / 0)(SIZE)


def test_configurations_may_change_the_shapes():
    tuner = AutoTuner(lambda size: shift(size), [{"size": 4}, {"size": 8}, {"size": 4}])
    tuner.set_compile_args(-1, execution_backend="reference")
    assert tuner.set_profile_args(ref_prog=lambda a: a + 1, isolate=False).run().failures == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": -1}, "timeout must not be negative"),
        ({"backend": "clock"}, "backend must be one of"),
        ({"ray": True, "isolate": False}, "excludes `ray`"),
    ],
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        autotune(configs=STEPS, **options)


@pytest.mark.parametrize("progress", [None, True])
def test_the_progress_bar_keeps_out_of_a_log_file_unless_asked(capsys, progress):
    tuned_shift(progress=progress)(SIZE)
    assert ("Tuning factory" in capsys.readouterr().err) == bool(progress)


def only_record(cache_folder):
    [path] = (cache_folder / "autotune").iterdir()
    return path


def test_a_record_spares_the_trials(timed):
    first, second = (tuned_shift(ref_prog=lambda a: a + 1).tune(SIZE) for _ in range(2))
    assert (first.is_recalled, second.is_recalled, len(timed)) == (False, True, 2)
    assert (second.config, second.trials, second.ref_latency) == (first.config, first.trials, 3.0)
    assert second.kernel(torch.zeros(SIZE)).tolist() == [1] * SIZE


def adding(amount):
    return lambda a: a + amount


@pytest.mark.parametrize(
    "change",
    [
        {"size": 2 * SIZE},
        {"configs": STEPS[:2]},
        {"rtol": 1e-3},
        {"skip_check": True},
        {"ref_prog": adding(2)},
        {"ref_prog": lambda a: 1 + a},
        {"supply_type": tilec.TensorSupplyType.One},
        {"target": "sm_89"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_record_serves_only_its_own_problem(monkeypatch, change):
    def is_recalled(size=SIZE, target="sm_80", **options):
        monkeypatch.setenv("TILEC_TARGET", target)
        return tuned_shift(**{"ref_prog": adding(1), **options}).tune(size).is_recalled

    assert [is_recalled(), is_recalled(**change), is_recalled()] == [False, False, True]


def test_a_record_does_not_vouch_for_a_winner_that_has_changed():
    class Hidden:
        """A key sees no further into a class than its name."""

        amount = 1

    def tune():
        tuner = AutoTuner(lambda step: shift(SIZE, Hidden.amount if step == 1 else step), STEPS)
        return tuner.set_compile_args(-1, execution_backend="reference").set_profile_args(isolate=False).run()

    assert [tune().is_recalled, tune().is_recalled] == [False, True]
    Hidden.amount = 7
    assert not tune().is_recalled


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"best": 1', '"best": 0'),
        lambda text: text.replace('"version": 1', '"version": "1"'),
    ],
)
def test_a_damaged_record_is_a_miss_and_is_replaced(cache_folder, damage):
    tuned_shift()(SIZE)
    path = only_record(cache_folder)
    path.write_text(damage(path.read_text()))
    assert [tuned_shift().tune(SIZE).is_recalled for _ in range(2)] == [False, True]


def test_a_later_releases_record_is_a_miss_and_is_kept(cache_folder):
    tuned_shift()(SIZE)
    path = only_record(cache_folder)
    path.write_text(newer := json.dumps({**json.loads(path.read_text()), "version": 2}))
    assert not tuned_shift().tune(SIZE).is_recalled
    assert path.read_text() == newer


def test_tuning_works_where_records_cannot_be_written(monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEC_AUTOTUNE_DIR", str(tmp_path / "file" / "records"))
    with caplog.at_level(logging.WARNING, "tilec"):
        assert tuned_shift()(SIZE).config == {"step": 1}
    assert "cannot save the tuning record" in caplog.text


@pytest.mark.parametrize("variable", ["TILELANG_DISABLE_CACHE", "TILELANG_AUTO_TUNING_DISABLE_CACHE"])
def test_records_can_be_switched_off(monkeypatch, cache_folder, variable):
    monkeypatch.setenv(variable, "1")
    assert not any(tuned_shift().tune(SIZE).is_recalled for _ in range(2))
    assert not (cache_folder / "autotune").exists()


def test_a_record_of_version_1_opens(monkeypatch):
    """The fixture is never to be written again."""
    [path] = (Path(__file__).parents[1] / "fixtures" / "autotune-v1").iterdir()
    key = json.loads(path.read_text())["key"]
    assert path.name == f"{digest(key)}.json"
    monkeypatch.setenv("TILEC_AUTOTUNE_DIR", str(path.parent))
    record = records.load(key)
    assert (record.best, record.ref_latency) == (2, 3.0)
    assert record.trials[2] == ({"step": 1}, Trial(Status.OK, 5.0))
    assert [trial.status for _, trial in record.trials] == ["compile", "mismatch", "ok", "mismatch"]


def test_a_tuned_argument_that_does_not_specialize_is_a_placeholder(timed):
    tuned = tuned_shift(do_not_specialize=["step"])
    kernel = tuned(SIZE, step=9)
    assert kernel.config == {"step": 1} and kernel(torch.zeros(SIZE)).tolist() == [1] * SIZE
    assert tuned(SIZE, 7) is kernel and len(timed) == len(STEPS)
