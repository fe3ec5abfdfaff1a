"""Trial executors. Each takes one compiled configuration at a time, and returns its outcome.

An executor serves one GPU, or the simulator. It runs its trials in a worker process, or else in the caller's.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from tilec.errors import DriverError, TilecError
from tilec.runtime import driver
from tilec.runtime.compile.workers import Worker, WorkerDied, WorkerTimedOut
from tilec.runtime.tuning.bench import Bench, Job, Outcome, Problem
from tilec.runtime.tuning.results import Status, Trial

#: The limit on starting a process or loading inputs. It guards against a hang, and should never be met.
SETUP_SECONDS = 600


class ExecutorLost(TilecError):
    """An executor cannot go on, for a reason that need not be the candidate's."""


class TrialExecutor(ABC):
    """Its methods block. Only `close` may be called while another is under way, which it cuts short."""

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def run(self, job: Job, problem: Problem | None) -> Outcome:
        """`problem` is None if it is that of the last job."""

    @abstractmethod
    def close(self) -> None: ...


class IsolatedExecutor(TrialExecutor):
    """Keeps its bench in a worker, which it replaces after a fault or a hang."""

    def __init__(self, gpu: int | None, gpu_name: str | None = None) -> None:
        self._gpu, self._gpu_name = gpu, gpu_name
        self._worker: Worker | None = None
        self._problem: Problem | None = None
        self._is_loaded = self._is_closed = False
        self._busy = threading.Lock()

    def open(self) -> None:
        if self._gpu is not None and self._gpu_name not in (None, name := driver.device(self._gpu).name):
            raise ExecutorLost(f"its GPU is {name}, whose times say nothing of {self._gpu_name}")
        with self._busy:
            self._running_worker()

    def run(self, job: Job, problem: Problem | None) -> Outcome:
        with self._busy:
            if problem is not None:
                self._problem, self._is_loaded = problem, False
            worker = self._running_worker()
            if not self._is_loaded:
                try:
                    worker.call("load", self._problem, job.recipe, timeout=SETUP_SECONDS)
                except Exception as error:
                    return Outcome(Trial.failed(Status.INPUTS, error))
                self._is_loaded = True
            try:
                outcome: Outcome = worker.call("run", job, timeout=job.options.timeout or None)
            except WorkerDied as error:
                status = Status.TIMEOUT if isinstance(error, WorkerTimedOut) else Status.FAULT
                return Outcome(Trial(status, reason=str(error)))
            if outcome.is_fatal:
                worker.kill()
            return outcome

    def close(self) -> None:
        self._is_closed = True
        if self._busy.acquire(blocking=False):
            worker, self._worker = self._worker, None
            self._busy.release()
            if worker is not None:
                try:
                    worker.call("close", timeout=SETUP_SECONDS)
                    worker.release()
                except Exception:
                    worker.kill()
        elif self._worker is not None:
            self._worker.kill()

    def _running_worker(self) -> Worker:
        if self._worker is None or not self._worker.is_alive:
            self._is_loaded = False
            try:
                self._worker = Worker.acquire(Bench)
                if self._is_closed:
                    self._worker.kill()
                self._worker.call("open", self._gpu, timeout=SETUP_SECONDS)
            except Exception as error:
                if self._worker is not None:
                    self._worker.kill()
                raise ExecutorLost(f"no process could be started for trials: {error}") from error
        return self._worker


class InlineExecutor(TrialExecutor):
    """Runs trials in the caller's own process."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu, self._bench = gpu, Bench()
        self._problem: Problem | None = None
        self._is_loaded = False

    def open(self) -> None:
        self._bench.open(self._gpu)

    def run(self, job: Job, problem: Problem | None) -> Outcome:
        if problem is not None:
            self._problem, self._is_loaded = problem, False
        if not self._is_loaded:
            assert self._problem is not None
            try:
                self._bench.load(self._problem, job.recipe)
            except Exception as error:
                return Outcome(Trial.failed(Status.INPUTS, error))
            self._is_loaded = True
        outcome = self._bench.run(job)
        if outcome.is_fatal:
            raise DriverError(f"tuning cannot go on after a fault in this process: {outcome.trial.reason}")
        return outcome

    def close(self) -> None:
        self._bench.clear()
