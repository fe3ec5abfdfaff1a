"""Compiles and trials in other processes, and what happens when those fail."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tuned_programs import SIZE, increment, statuses, ways

import tilec
import tilec.language as T
from tilec.autotuner import AutotuneError, autotune
from tilec.compiler import stages
from tilec.runtime.compile import workers

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def tuned(configs, backend="sim", **options):
    return autotune(configs=configs, warmup=1, rep=1, **options)(increment(execution_backend=backend))


@pytest.fixture
def no_compiling_here(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("this process compiled")

    for step in ("run_passes", "emit", "assemble"):
        monkeypatch.setattr(stages, step, refuse)


@pytest.mark.parametrize("is_cached", [True, False])
def test_workers_compile_and_check_each_candidate(monkeypatch, no_compiling_here, cache_folder, is_cached):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", str(int(not is_cached)))
    function = tuned(ways("too large", "wrong", "stray", "assert", "right"), ref_prog=lambda a: a + 1)
    a = torch.arange(SIZE + 1, dtype=torch.int32)[1:]
    result = function.tune(a)
    assert statuses(result) == ["compile", "mismatch", "fault", "fault", "ok"]
    reasons = [trial.reason for _, trial in result.failures]
    assert "shared memory" in reasons[0] and "must be negative" in reasons[3]
    assert torch.equal(function(a), a + 1)
    assert any(cache_folder.iterdir()) == is_cached


def test_the_users_own_check_runs_in_the_caller():
    seen = []

    def check(actual, expected):
        seen.append((actual[0] - expected[0]).unique().item())
        assert seen[-1] == 1, "not one more"

    function = tuned(ways("right", "wrong"), ref_prog=lambda a: a + 1, manual_check_prog=check)
    result = function.tune(torch.arange(SIZE, dtype=torch.int32))
    assert (statuses(result), seen) == (["mismatch", "ok"], [0, 1])
    assert "not one more" in result.failures[0][1].reason


def test_a_worker_makes_up_inputs_that_nobody_else_needs():
    assert tuned(ways("right")).compile().config == {"way": "right"}


def test_a_record_compiles_only_the_winner(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEC_AUTOTUNE_DIR", str(tmp_path / "records"))
    a = torch.arange(SIZE, dtype=torch.int32)
    tuned(ways("wrong", "right"), ref_prog=lambda a: a + 1)(a)

    compiled, run_passes = [], stages.run_passes
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(tilec.runtime.compile.cache, "_variants", {})
    monkeypatch.setattr(stages, "run_passes", lambda *given: compiled.append(given) or run_passes(*given))
    monkeypatch.delattr(workers.Worker, "acquire")
    assert torch.equal(tuned(ways("wrong", "right"), ref_prog=lambda a: a + 1)(a), a + 1)
    assert len(compiled) == 1


def test_a_candidate_that_spins_is_stopped():
    result = tuned(ways("spin", "right"), timeout=3).tune(np.zeros(SIZE, np.int32))
    assert statuses(result) == ["timeout", "ok"]
    assert result.failures[0][1].reason == "it took more than 3 s"


@pytest.mark.parametrize(("step", "status"), [("run", "fault"), ("compile", "compile")])
def test_a_candidate_that_takes_its_process_down_is_skipped(monkeypatch, step, status):
    monkeypatch.setenv("TILELANG_AUTO_TUNING_CPU_COUNTS", "1")
    call, victims = workers.Worker.call, []

    def crash_once(worker, method, *arguments, **keywords):
        if method == step and not victims:
            victims.append(worker)
            worker._process.send_signal(signal.SIGKILL)
        return call(worker, method, *arguments, **keywords)

    monkeypatch.setattr(workers.Worker, "call", crash_once)
    result = tuned(ways("wrong", "right")).tune(np.zeros(SIZE, np.int32))
    assert statuses(result) == [status, "ok"]
    assert "signal 9" in result.failures[0][1].reason


def test_trials_stay_in_the_caller_if_no_worker_starts(monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "/nonexistent/python")
    monkeypatch.setattr(workers, "_idle", {})
    a = np.zeros(SIZE, np.int32)
    assert tuned(ways("right"))(a).tolist() == [1] * SIZE
    assert "trials run in this process" in caplog.text


def test_an_interrupt_ends_a_trial_that_is_under_way(monkeypatch):
    call, errors = workers.Worker.call, []

    def interrupt_the_caller(worker, method, *arguments, **keywords):
        if method == "run":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            return call(worker, method, *arguments, **keywords)
        except workers.WorkerDied as error:
            errors.append(error.message)
            raise

    monkeypatch.setattr(workers.Worker, "call", interrupt_the_caller)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tuned(ways("spin")).tune(np.zeros(SIZE, np.int32))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert errors == ["its process was ended by signal 9 (Killed)"]


def test_an_address_cannot_go_to_another_process():
    @autotune(configs=[{"threads": 32}])
    @tilec.jit(execution_backend="sim")
    def clear(pointer: T.ptr, threads=32):
        with T.Kernel(1, threads=threads):
            T.make_tensor(pointer, (1,), "int32")[0] = 0

    with pytest.raises(AutotuneError, match="isolate=False"):
        clear(np.ones(4, np.int32).ctypes.data)


SCRIPT = """
import numpy as np
import tilelang
from tuned_programs import SIZE, increment, ways
from tilec.runtime.compile import workers

def announce(worker, method, *arguments, call=workers.Worker.call, **keywords):
    print(f"{method} {worker._process.pid}\\n", end="", flush=True)
    return call(worker, method, *arguments, **keywords)

workers.Worker.call = announce
print("started 0", flush=True)
tilelang.autotune(configs=ways("spin"))(increment(execution_backend="sim"))(np.zeros(SIZE, np.int32))
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_the_workers_of_an_unguarded_script_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-m", "tilec.compat", tmp_path / "script.py"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": ""}
    events = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as script:
        for line in script.stdout:
            events.append(line.split())
            if line.startswith("run"):
                break
        script.kill()
    assert sorted(name for name, _ in events) == ["compile", "load", "open", "run", "started"]
    wait_until(lambda: not any(is_running(pid) for _, pid in events))


def test_par_compile_leaves_the_compiling_to_workers(monkeypatch, no_compiling_here):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    function = increment(target="sm_80")
    right, large, wrong = function.par_compile(ways("right", "too large", "wrong"), ignore_error=True)
    assert large is None and right is function.compile(way="right")
    assert right.asm["ptx"] != wrong.asm["ptx"]
    [kernel] = tilec.par_compile([function.get_tir(way="wrong")], execution_backend="sim")
    assert kernel(np.zeros(SIZE, np.int32)).tolist() == [2] * SIZE


def test_par_compile_raises_an_error_at_its_line():
    function = increment()
    for compile in (
        lambda: function.par_compile(ways("too large")),
        lambda: function.compile(way="too large"),
    ):
        with pytest.raises(tilec.CompileError, match=r"tuned_programs.py:\d+: .*shared memory"):
            compile()


@needs_gpu
def test_the_caller_survives_candidates_that_fault_and_hang_the_gpu():
    a = torch.arange(SIZE, dtype=torch.int32, device="cuda")
    function = tuned(ways("stray", "spin", "wrong", "right"), "auto", ref_prog=lambda a: a + 1, timeout=4)
    result = function.tune(a)
    assert statuses(result) == ["fault", "timeout", "mismatch", "ok"], result.trials
    assert function(a).tolist() == list(range(1, SIZE + 1))


@needs_gpu
def test_results_on_the_gpu_reach_the_users_own_check():
    def check(actual, expected):
        assert actual[0].is_cuda and torch.equal(actual[0], expected[0])

    a = torch.arange(SIZE + 1, dtype=torch.int32, device="cuda")[1:]
    function = tuned(
        ways("wrong", "right", "assert"), "auto", ref_prog=lambda a: a + 1, manual_check_prog=check
    )
    result = function.tune(a)
    assert statuses(result) == ["mismatch", "ok", "fault"], result.trials
    assert torch.equal(function(a), a + 1)
