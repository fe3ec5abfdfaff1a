"""Checks many programs, in processes that can crash or be killed without ending the run."""

from __future__ import annotations

import contextlib
import inspect
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.fuzz import harness
from tools.fuzz.checking import FAST_PATHS, Checker, Outcome, Trial, Verdict, later_stages
from tools.fuzz.program import Program
from tools.fuzz.shrinking import shrink

from tilec.runtime.compile.workers import Worker, WorkerDied, WorkerTimedOut

#: After this many failures of one kind, further ones are saved as they are.
_MOST_SHRUNK = 5


class Examiner:
    """Checks one trial at a time. Each stage of a trial has `limit_seconds`."""

    def __init__(self, limit_seconds: float, kind: type[Checker] = Checker) -> None:
        self.limit_seconds, self._kind = limit_seconds, kind
        self._worker: Worker | None = None

    def check(self, trial: Trial) -> Outcome:
        worker = self._worker = self._worker or Worker(self._kind)
        stage = "meaning"
        try:
            outcome: Outcome = worker.call("start", trial, timeout=self.limit_seconds)
            for stage in later_stages(trial):
                if outcome.verdict == Verdict.OK:
                    outcome = worker.call("attempt", stage, timeout=self.limit_seconds)
        except WorkerDied as error:
            verdict = Verdict.HANG if isinstance(error, WorkerTimedOut) else Verdict.INTERNAL
            outcome = Outcome(verdict, stage, error.message)
        # After a fault, a GPU refuses everything that the same process asks of it.
        if not worker.is_alive or (outcome.stage == "gpu" and outcome.verdict == Verdict.INTERNAL):
            self.close()
        return outcome

    def shrink(self, trial: Trial, outcome: Outcome, seconds: float) -> tuple[Trial, Outcome]:
        """The smallest trial found in time that fails in the same way, and how it does."""
        deadline, outcomes = time.monotonic() + seconds, [outcome]

        def still_fails(program: Program) -> bool:
            if time.monotonic() >= deadline:
                return False
            new = self.check(replace(trial, program=program))
            if is_alike := kind_of(new) == kind_of(outcome):
                outcomes.append(new)
            return is_alike

        return replace(trial, program=shrink(trial.program, still_fails)), outcomes[-1]

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None


def kind_of(outcome: Outcome) -> tuple[str, ...]:
    """What is likely to be equal for two failures with one cause."""
    words = re.sub(r"`.*?`|\S*\d\S*", "", outcome.message).split()
    return outcome.verdict, outcome.stage, *(words[:6] if outcome.verdict != Verdict.WRONG else ())


def script(trial: Trial, outcome: Outcome) -> str:
    """A file that shows the failure when it is run."""
    program = trial.program
    lines = [
        *(f"# {line}" for line in f"{outcome.verdict} ({outcome.stage}): {outcome.message}".splitlines()),
        program.source,
        "",
        inspect.getsource(harness).split("\n", 2)[2],
        "",
        "inf, nan = np.inf, np.nan",
        "ARGUMENTS = {",
        *(f'    "{name}": {argument},' for name, argument in program.arguments.items()),
        "}",
        f"MEANT = {outcome.meant}",
        'if __name__ == "__main__":',
        f"    replay(main, ARGUMENTS, MEANT, on_gpu={outcome.stage == 'gpu'}, "
        f'target="{trial.target}", pass_configs={program.pass_configs})',
    ]
    return "\n".join(lines) + "\n"


@dataclass
class Campaign:
    #: Where the scripts of failures go.
    folder: Path
    limit_seconds: float
    shrink_seconds: float
    kind: type[Checker] = Checker
    verdicts: Counter[tuple[str, Verdict]] = field(default_factory=Counter)
    fast_paths: Counter[str] = field(default_factory=Counter)
    on_gpu: int = 0

    def run(self, trials: Iterable[tuple[int, Trial]], jobs: int) -> None:
        """`trials` come with their seeds."""
        pending, lock, is_over = iter(trials), threading.Lock(), threading.Event()
        kinds: Counter[tuple[str, ...]] = Counter()

        def take() -> tuple[int, Trial] | None:
            with lock:
                return None if is_over.is_set() else next(pending, None)

        def work() -> None:
            with contextlib.closing(Examiner(self.limit_seconds, self.kind)) as examiner:
                for seed, trial in iter(take, None):
                    outcome = examiner.check(trial)
                    with lock:
                        self.verdicts[trial.target, outcome.verdict] += 1
                        self.fast_paths.update(outcome.fast_paths)
                        self.on_gpu += outcome.stage == "gpu"
                        kinds[kind_of(outcome)] += 1
                        seconds = self.shrink_seconds if kinds[kind_of(outcome)] <= _MOST_SHRUNK else 0
                    if outcome.verdict != Verdict.OK:
                        self._save(seed, *examiner.shrink(trial, outcome, seconds))

        with ThreadPoolExecutor(jobs) as pool:
            try:
                for job in as_completed([pool.submit(work) for _ in range(jobs)]):
                    job.result()
            finally:
                is_over.set()

    def _save(self, seed: int, trial: Trial, outcome: Outcome) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{seed}_{trial.target}.py"
        path.write_text(script(trial, outcome))
        headline = outcome.message.partition("\n")[0]
        print(f"{path}: {outcome.verdict} ({outcome.stage}): {headline}", flush=True)

    @property
    def failures(self) -> int:
        harmless = (Verdict.OK, Verdict.REFUSAL)
        return sum(count for (_, verdict), count in self.verdicts.items() if verdict not in harmless)

    def summary(self) -> str:
        targets = sorted({target for target, _ in self.verdicts})
        rows: list[list[object]] = [["", *targets, "all"]]
        for verdict in Verdict:
            counts = [self.verdicts[target, verdict] for target in targets]
            rows.append([verdict, *counts, sum(counts)])
        table = [f"{name:18}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in rows]
        reached = ", ".join(f"{name} {self.fast_paths[name]}" for name in FAST_PATHS)
        total = f"{self.verdicts.total()} programs, of which {self.on_gpu} ran on the GPU"
        return "\n".join([*table, f"Fast paths: {reached}", total])
