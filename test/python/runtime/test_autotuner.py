"""The autotuner, with a clock that the tests control."""

import pytest
import torch

import tilec
import tilec.language as T
from tilec.autotuner import AutotuneError, AutoTuner, autotune, set_autotune_inputs
from tilec.runtime import tuning

SIZE = 8
STEPS = [{"step": step} for step in (2, 1, 4)]


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """Runs each timed function several times, and says that the second of every three is the fastest."""
    calls = []

    def do_bench(function, *arguments, **options):
        for _ in range(3):
            function()
        calls.append(function)
        return [5.0, 3.0, 4.0][(len(calls) - 1) % 3]

    monkeypatch.setattr(tuning, "do_bench", do_bench)
    return calls


def shift(size, step=1):
    assert step > 0, "step must be positive"

    @T.prim_func
    def main(A: T.Tensor((size,)), B: T.Tensor((size,))):
        with T.Kernel(size, threads=32) as i:
            B[i] = A[i] + step

    return main


def tuned_shift(configs=STEPS, **options):
    @autotune(configs=configs, **options)
    @tilec.jit(out_idx=1, execution_backend="reference")
    def factory(size, step=1):
        return shift(size, step)

    return factory


def tuned_sum(configs=STEPS, **options):
    @autotune(configs=configs, **options)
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
        copy = tilec.runtime.arrays.duplicate(value)
        assert tilec.runtime.arrays.fingerprint(copy) == tilec.runtime.arrays.fingerprint(value)
        assert (copy == value).all()
        copy[0, 0] += 1
        assert copy[0, 0] != value[0, 0]


def test_a_supply_program_is_given_the_input_parameters(timed):
    tuned_shift(supply_prog=lambda params: [torch.full(p.shape, 9.0) for p in params])(SIZE)
    assert [call.args[0].tolist() for call in timed] == [[9] * SIZE] * 3


def test_the_tuner_object_takes_a_plain_factory():
    tuner = AutoTuner.from_kernel(lambda step=None: shift(SIZE, step), [{"step": 0}, *STEPS])
    result = (
        tuner.set_compile_args(out_idx=[-1], execution_backend="reference")
        .set_profile_args(skip_check=True)
        .run(1, 1)
    )
    assert (result.config, result.latency) == ({"step": 1}, 3.0)
    assert [config for config, _ in result.failures] == [{"step": 0}]
    assert result.kernel(torch.zeros(SIZE)).tolist() == [1] * SIZE
