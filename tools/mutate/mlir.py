"""Feeds `tile-opt` mutations of the lit tests and the traced examples."""

from __future__ import annotations

import contextlib
import io
import re
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from unittest import mock

from tools.mutate import generic, structure, text
from tools.mutate.isolation import Outcome, escaped

from tilec import opt, targets
from tilec.compiler import driver
from tilec.errors import CompileError, InternalError
from tilec.ir.context import parse
from tilec.passes.pipeline import CHECK_PROGRAM

ROOT = Path(__file__).resolve().parents[2]
#: Each takes what those before it make.
_MUTATORS = [structure, generic, text]


class Trials:
    suffix = ".mlir"

    def __init__(self, files: list[Path]) -> None:
        """Without `files`, it starts from the project's own."""
        texts = [path.read_text() for path in files or sorted(ROOT.glob("test/lit/**/*.mlir"))]
        self._seeds = [seed for each in texts for seed in _valid_parts(each)]
        if not files:
            # The examples import PyTorch, which would make each fork slow.
            with ProcessPoolExecutor(1) as pool:
                self._seeds += pool.submit(_traced_examples).result()
        self._weights = [*map(_weight, self._seeds)]

    def run(self, random: Random, path: Path) -> Outcome:
        program = random.choices(self._seeds, self._weights)[0]
        target = random.choice(["sm_90a", "sm_90a", "sm_80", "gfx942", random.choice(targets.NAMES)])
        stage = targets.last_stages(target)[random.random() < 0.1]
        flags = [f"--target={target}", f"--emit={stage}"]
        chosen = random.choices(_MUTATORS, [2, 1, 2], k=random.choice([1, 1, 2, 3]))
        for changes in sorted(chosen, key=_MUTATORS.index):
            path.write_text(program, errors="surrogateescape")  # A crash may come while parsing it.
            program = changes.mutate(program, random.choice(self._seeds), random)
        program += f"\n// tile-opt {' '.join(flags)}\n"
        path.write_text(program, errors="surrogateescape")
        return _run_tool([str(path), *flags, "-o", f"{path}.out"])


def _run_tool(arguments: list[str]) -> Outcome:
    with (
        contextlib.redirect_stderr(io.StringIO()) as errors,
        mock.patch.object(opt, "_remaining", wraps=opt._remaining) as verified,
        mock.patch.object(opt, "_diagnostic", wraps=opt._diagnostic) as reported,
    ):
        status = opt.main(arguments)
    if reported.called and isinstance(error := reported.call_args.args[0], InternalError):
        is_raised = error.__cause__ is not None and not isinstance(error.__cause__, InternalError)
        return Outcome("internal error", escaped(error.__cause__).detail if is_raised else error.args[0])
    if status and "error: " not in errors.getvalue():
        return Outcome("silent failure", f"exit status {status}")
    return Outcome("compiled" if not status else "verified, then refused" if verified.called else "invalid")


def _weight(seed: str) -> float:
    """Short programs compile sooner, and those that a single pass's test made up get no further."""
    module = parse(seed)
    try:
        driver.run_pass(module, CHECK_PROGRAM)
    except CompileError:
        return len(seed) ** -0.5 / 4
    return len(seed) ** -0.5


def _valid_parts(file: str) -> list[str]:
    parts = []
    for part in re.split(r"^// -----$", file, flags=re.MULTILINE):
        with contextlib.suppress(CompileError):
            module = parse(part)
            parts += [str(module)] * bool(len(module.body.operations))
    return parts


def _traced_examples() -> list[str]:
    """The first program that each example compiles."""
    programs = []
    for path in sorted(ROOT.glob("examples/*.py")):
        with (
            mock.patch("sys.argv", [path.name]),
            mock.patch("tilec.runtime.jit.kernel.get_signature", side_effect=KeyboardInterrupt) as compiled,
        ):
            with contextlib.suppress(KeyboardInterrupt):
                runpy.run_path(str(path), run_name="__main__")
            programs.append(str(parse(compiled.call_args.args[0])))
    return programs
