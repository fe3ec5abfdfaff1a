"""Takes every configuration through tracing, compiling and a trial, with all three going on at once.

The caller's thread traces and runs the user's functions. Other threads only wait for other processes.
"""

from __future__ import annotations

import collections
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from tqdm.auto import tqdm

from tilec.environment import is_set
from tilec.errors import InternalError
from tilec.runtime.compile.cache import Steps
from tilec.runtime.compile.pool import Compilers
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.jit.parallel import start_compiling
from tilec.runtime.log import logger
from tilec.runtime.tuning.bench import Job, Outcome, Problem, Recipe, portable
from tilec.runtime.tuning.executors import ExecutorLost, InlineExecutor, TrialExecutor
from tilec.runtime.tuning.inputs import Inputs
from tilec.runtime.tuning.options import TrialOptions
from tilec.runtime.tuning.results import AutotuneError, Config, Status, Trial

#: Tracing stays this many candidates ahead of the trials, which bounds the memory of a long sweep.
_LOOKAHEAD = 128
#: A candidate is blamed once this many executors have been lost while running it.
_MAX_LOSSES = 2


@dataclass
class Candidate:
    number: int
    #: It has been traced, and not compiled.
    kernel: JITKernel
    steps: Future[Steps]
    check: Callable[[Sequence[Any]], None] | None = None
    losses: int = 0


class Sweep:
    def __init__(
        self,
        configs: Sequence[Config],
        trace: Callable[[Config], JITKernel],
        inputs: Inputs,
        options: TrialOptions,
        sample: Sequence[Any] | None,
        is_on_gpu: bool,
    ) -> None:
        """Code is compiled to suit the inputs in `sample`."""
        self._sample, self._is_on_gpu = sample, is_on_gpu
        self._configs, self._trace, self._inputs, self._options = configs, trace, inputs, options
        self.trials: dict[int, Trial] = {}
        self.best: Candidate | None = None
        self._best_ms = float("inf")
        #: What each candidate leaves unwritten that has passed all the same, for want of a reference.
        self._omissions: dict[int, str] = {}
        self._untraced = collections.deque(range(len(configs)))
        self._waiting: collections.deque[Candidate] = collections.deque()
        self._idle: list[TrialExecutor] = []
        #: What each busy executor is doing: a trial, or without a candidate, opening.
        self._busy: dict[Future[Any], tuple[TrialExecutor, Candidate | None]] = {}
        self._loaded: dict[TrialExecutor, Problem] = {}
        self._has_read_ahead = False
        self._last_loss: ExecutorLost | None = None

    def run(self, name: str, executors: Sequence[TrialExecutor], fallback: TrialExecutor | None) -> None:
        """`fallback` serves if no executor opens."""
        self._fallback = fallback
        with contextlib.ExitStack() as stack:
            self._threads = stack.enter_context(ThreadPoolExecutor(len(executors), "tilec-trial"))
            for executor in (*executors, *filter(None, [fallback])):
                stack.callback(executor.close)
            self._compilers = stack.enter_context(Compilers())
            self._bar = stack.enter_context(_progress_bar(name, len(self._configs), self._options.progress))
            for executor in executors:
                self._start(executor, None, executor.open)
            while len(self.trials) < len(self._configs):
                self._step()
        if self._is_best_whole:
            for number, omission in self._omissions.items():
                self.trials[number] = Trial(
                    Status.MISMATCH, reason=f"{omission}, unlike other configurations"
                )
                self._log(number, is_alarming=True)

    @property
    def _is_best_whole(self) -> bool:
        return self.best is not None and self.best.number not in self._omissions

    def _step(self) -> None:
        while self._waiting and self._waiting[0].steps.done():
            if error := self._waiting[0].steps.exception():
                self._fail(self._waiting.popleft().number, Status.COMPILE, error)
            elif self._idle:
                self._dispatch(self._waiting.popleft())
            else:
                break

        if self._untraced and len(self._waiting) < _LOOKAHEAD:
            self._prepare(self._untraced.popleft())
        elif len(self.trials) < len(self._configs):
            if not self._idle and not self._busy:
                self._fall_back()
            self._read_ahead()
            compiling = [c.steps for c in list(self._waiting)[:1] if self._idle or not c.steps.done()]
            # Python misses a Ctrl-C that comes just as it starts to wait, until the wait ends.
            wait([*self._busy, *compiling], timeout=0.5, return_when=FIRST_COMPLETED)

        for future in [future for future in self._busy if future.done()]:
            self._collect(future)

    def _prepare(self, number: int) -> None:
        try:
            kernel = self._trace(self._configs[number])
        except Exception as error:
            return self._fail(number, Status.COMPILE, error)
        steps = start_compiling(self._compilers, kernel, self._sample, assembles=self._is_on_gpu)
        self._waiting.append(Candidate(number, kernel, steps))

    def _read_ahead(self) -> None:
        """Runs the reference while the executors start. Later, it would disturb their timing."""
        if self._waiting and not self._has_read_ahead and not self._loaded:
            self._has_read_ahead = True
            with contextlib.suppress(Exception):  # `_dispatch` meets it again, and reports it.
                self._inputs.case(self._waiting[0].kernel)

    def _dispatch(self, candidate: Candidate) -> None:
        options = self._options
        try:
            problem, candidate.check = self._inputs.case(candidate.kernel)
        except Exception as error:
            return self._fail(candidate.number, Status.INPUTS, error)
        recipe = Recipe.of(candidate.kernel)
        if recipe.execution_backend == "auto" and not self._is_on_gpu:
            recipe = replace(recipe, execution_backend="sim")
        job = Job(
            recipe,
            candidate.steps.result(),
            portable(options),
            returns_results=candidate.check is not None,
            give_up_ms=self._best_ms * options.early_stop_factor if options.early_stop else None,
        )
        executor = self._idle.pop(0)
        change = None if self._loaded.get(executor) is problem else problem
        self._loaded[executor] = problem
        self._start(executor, candidate, executor.run, job, change)

    def _start(
        self, executor: TrialExecutor, candidate: Candidate | None, work: Callable[..., Any], *arguments: Any
    ) -> None:
        if isinstance(executor, InlineExecutor):
            future: Future[Any] = Future()
            future.set_result(work(*arguments))
        else:
            future = self._threads.submit(work, *arguments)
        self._busy[future] = executor, candidate

    def _collect(self, future: Future[Any]) -> None:
        executor, candidate = self._busy.pop(future)
        try:
            outcome = future.result()
        except ExecutorLost as loss:
            return self._lose(loss, candidate)
        self._fallback = None
        # Only now is the executor free, so the user's check never shares its GPU with a timed run.
        self._idle.append(executor)
        if candidate is not None:
            self._judge(candidate, outcome)

    def _judge(self, candidate: Candidate, outcome: Outcome) -> None:
        trial, check, candidate.check = outcome.trial, candidate.check, None
        if trial.latency is not None and check is not None:
            try:
                check(outcome.results)
            except Exception as error:
                return self._fail(candidate.number, Status.MISMATCH, error)
        if trial.latency is not None and outcome.omission:
            self._omissions[candidate.number] = outcome.omission
        # Skipping work is the easy way to be fastest, so one that writes everything beats any that does not.
        to_beat = not self._is_best_whole, self._best_ms
        if trial.latency is not None and (bool(outcome.omission), trial.latency) < to_beat:
            self.best, self._best_ms = candidate, trial.latency
            self._bar.set_postfix_str(f"best {trial.latency:.4g} ms", refresh=False)
        self._finish(candidate.number, trial, is_alarming=trial.status != Status.LAUNCH)

    def _lose(self, loss: ExecutorLost, candidate: Candidate | None) -> None:
        logger.warning("tilec: %s", loss)
        self._last_loss = loss
        if candidate is not None:
            candidate.losses += 1
            if candidate.losses < _MAX_LOSSES:
                self._waiting.appendleft(candidate)
            else:
                self._fail(candidate.number, Status.FAULT, loss)

    def _fall_back(self) -> None:
        """A Python that is embedded in another program, for one, cannot start a second."""
        if self._fallback is None:
            raise AutotuneError(f"there is nowhere left to run trials: {self._last_loss}")
        logger.warning("tilec: trials run in this process, so a fault is fatal and `timeout` has no effect")
        self._start(self._fallback, None, self._fallback.open)

    def _fail(self, number: int, status: Status, error: BaseException) -> None:
        is_alarming = status in (Status.MISMATCH, Status.FAULT) or isinstance(error, InternalError)
        self._finish(number, Trial.failed(status, error), is_alarming)

    def _finish(self, number: int, trial: Trial, is_alarming: bool) -> None:
        self.trials[number] = trial
        self._bar.update()
        self._log(number, is_alarming)

    def _log(self, number: int, is_alarming: bool) -> None:
        """That a configuration does not fit the GPU is routine. That it gives wrong results is not."""
        config, trial = self._configs[number], self.trials[number]
        if trial.latency is not None:
            logger.info("tilec: %s takes %.4f ms", config, trial.latency)
        elif is_alarming:
            self._bar.clear()
            logger.warning("tilec: skipping %s (%s): %s", config, trial.status, trial.reason)
        else:
            logger.info("tilec: skipping %s (%s): %s", config, trial.status, trial.reason)


def _progress_bar(name: str, total: int, is_shown: bool | None) -> tqdm[Any]:
    if is_shown is None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        is_first_rank = os.environ.get("RANK", "0") == "0"
        is_shown = is_watched and is_first_rank and not is_set("TQDM_DISABLE")
    return tqdm(total=total, desc=f"Tuning {name}", unit="config", leave=False, disable=not is_shown)
