"""`tile-opt`: runs passes on textual IR, with the command line of `mlir-opt`."""

from __future__ import annotations

import argparse
import io
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tilec import limits, targets
from tilec._mlir import ir
from tilec._mlir.passmanager import PassManager
from tilec.compiler import driver
from tilec.errors import CompileError, InternalError, RejectedCodeError, SourceLine, TilecError
from tilec.ir.context import new_context, readable, source_line
from tilec.ir.walk import walk
from tilec.passes.base import CLEAN_UP, Pass, upstream
from tilec.passes.pipeline import passes_for

_BACKENDS = [*map(targets.find_backend, targets.NAMES)]
_MACHINE_STAGES = dict.fromkeys(name for each in _BACKENDS for name in (each.text_stage, each.binary_stage))
_STAGES = ("tile", "gpu", "llvm", "llir", *_MACHINE_STAGES)
_TO_GPU = {name: passes_for(targets.find(name)) for name in targets.NAMES}
_OUR_PASSES = {
    step.name: step
    for passes in (*_TO_GPU.values(), *(each.pipeline for each in _BACKENDS))
    for step in passes
}
_NATIVE_PASSES = [
    "canonicalize",
    "cse",
    "symbol-dce",
    "loop-invariant-code-motion",
    "strip-debuginfo",
    "convert-scf-to-cf",
    "tile-scf-to-cf",
    "convert-amdgpu-to-rocdl",
    "tile-mma-to-nvvm",
    "convert-nvgpu-to-nvvm",
    "convert-nvvm-to-llvm",
    "convert-vector-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
]
_SUMMARIES = {
    "tile-scf-to-cf": "as convert-scf-to-cf, in linear time",
    "tile-mma-to-nvvm": "lower mma.sync on f16 and bf16",
}
_SEPARATOR = "// -----"
_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\\n]|\\.)*")|//.*|->|>=|(?P<indices>\barray\s*<\s*index\b)'
    r"|(?P<open>[<(\[{])|(?P<close>[>)\]}])"
)
#: The module attribute from which a later `--emit` knows where to go on.
_LAST_PASS = "tile.last_pass"


class _Diagnostic(NamedTuple):
    where: SourceLine | None
    message: str

    def __str__(self) -> str:
        return f"{self.where or '<unknown>'}: error: {self.message}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    name = "<stdin>" if arguments.input == "-" else arguments.input
    try:
        data = sys.stdin.buffer.read() if arguments.input == "-" else Path(name).read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except (OSError, UnicodeDecodeError) as error:
        print(f"tile-opt: error: cannot read {name}: {error}", file=sys.stderr)
        return 1

    outputs, problems, seconds = [], [], defaultdict[str, float](float)
    for chunk in _split(text) if arguments.split_input_file else [text]:
        try:
            outputs.append(_process(chunk, arguments, seconds))
            errors = []
        except ir.MLIRError as error:
            found = error.error_diagnostics
            errors = [_Diagnostic(_in_input(each.location, name), each.message) for each in found]
        except TilecError as error:
            errors = [_diagnostic(error, name)]
        problems += _compare(errors, chunk, name) if arguments.verify_diagnostics else errors

    if arguments.mlir_timing:
        _print_timing(seconds)
    for problem in problems:
        print(problem, file=sys.stderr)
    output = f"{_SEPARATOR}\n".encode().join(outputs)
    if arguments.output == "-":
        sys.stdout.buffer.write(output)
    elif not problems:
        try:
            Path(arguments.output).write_bytes(output)
        except OSError as error:
            print(f"tile-opt: error: cannot write {arguments.output}: {error}", file=sys.stderr)
            return 1
    return 1 if problems else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tile-opt", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("input", nargs="?", default="-", help="a file of IR (default: standard input)")
    add("-o", dest="output", default="-", metavar="FILE")
    add("--target", choices=targets.NAMES, help=f"default: the module's, or else {driver.DEFAULT_TARGET}")
    add("--emit", choices=_STAGES, help="after the given passes, run those still needed to reach this stage")
    add(
        "--pass-pipeline", dest="passes", action="extend", type=_parse_pipeline, metavar="builtin.module(A,B)"
    )
    add(
        "--print-pipeline",
        action=_PrintPipeline,
        nargs=0,
        help="list the passes from tile IR to LLVM, in order, for a --target given before",
    )
    add(
        "--split-input-file",
        action="store_true",
        help=f"process the parts between `{_SEPARATOR}` lines separately",
    )
    add("--verify-diagnostics", action="store_true", help="check errors against `expected-error` comments")
    add("--mlir-print-ir-after-all", action="store_true")
    add("--mlir-print-debuginfo", action="store_true", help="print source locations")
    add("--mlir-print-op-generic", action="store_true")
    add("--mlir-timing", action="store_true")
    group = parser.add_argument_group(
        "passes, which run in the order given, unless only other targets have them"
    )
    for name in (*_OUR_PASSES, *_NATIVE_PASSES):
        step = _find_pass(name)
        group.add_argument(f"--{name}", dest="passes", action="append_const", const=step, help=step.summary)
    return parser


class _PrintPipeline(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, *unused: object) -> None:  # type: ignore[override]
        print("\n".join(step.name for step in _passes_to("llvm", given.target or driver.DEFAULT_TARGET)))
        parser.exit()


def _passes_to(stage: str, target: str) -> Sequence[Pass]:
    """The passes that lead to `stage` from `tile` IR."""
    backend = targets.find_backend(target)
    if stage in _MACHINE_STAGES and stage not in (backend.text_stage, backend.binary_stage):
        raise CompileError(
            f"{target} has no stage {stage}; use {backend.text_stage} or {backend.binary_stage}"
        )
    return {"tile": (), "gpu": _TO_GPU[target]}.get(stage, (*_TO_GPU[target], *backend.pipeline))


def _is_for_other_targets(step: Pass, target: str) -> bool:
    having = [name for name, passes in _TO_GPU.items() if any(each.name == step.name for each in passes)]
    return bool(having) and target not in having


def _find_pass(name: str) -> Pass:
    return _OUR_PASSES.get(name) or Pass(name, _SUMMARIES.get(name, "from MLIR"), upstream(name))


def _parse_pipeline(text: str) -> list[Pass]:
    inner = re.sub(r"^\s*builtin\.module\((.*)\)\s*$", r"\1", text, flags=re.DOTALL)
    names, depth = [""], 0
    for character in inner:
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            names.append("")
        else:
            names[-1] += character
    names = [name.strip() for name in names if name.strip()]
    for name in names:
        if name not in _OUR_PASSES:
            try:
                PassManager.parse(f"builtin.module({name})", new_context())
            except ValueError:
                raise argparse.ArgumentTypeError(f"there is no pass {name!r}") from None
    return [*map(_find_pass, names)]


def _split(text: str) -> Iterator[str]:
    """Each part, after blank lines that keep its line numbers."""
    line = 0
    for chunk in re.split(rf"^{_SEPARATOR}[ \t]*$", text, flags=re.MULTILINE):
        yield "\n" * line + chunk
        line += chunk.count("\n")


def _check_tokens(text: str) -> None:
    """Refuses what MLIR 22's parser would crash on, and strings that Python could not be given."""

    def where() -> SourceLine:
        return SourceLine("-", text.count("\n", 0, token.start()) + 1)

    depth = 0
    for token in _TOKEN.finditer(text):
        depth = max(depth + bool(token["open"]) - bool(token["close"]), 0)
        limits.BRACKET_DEPTH.check(depth, where)
        if token["indices"]:
            raise CompileError("a dense array cannot hold `index`; use i64", where())
        if token["string"] and not _is_utf8(token["string"]):
            raise CompileError("the escapes in this string are not UTF-8", where())


def _is_utf8(literal: str) -> bool:
    data = re.sub(rb"\\([0-9a-fA-F]{2})|\\.", lambda x: bytes([int(x[1] or b"20", 16)]), literal.encode())
    return data.decode(errors="ignore").encode() == data


def _parse(text: str) -> ir.Module:
    _check_tokens(text)
    return ir.Module.parse(readable(text), new_context())


def _process(text: str, arguments: argparse.Namespace, seconds: dict[str, float]) -> bytes:
    module = _parse(text)
    if arguments.target:
        driver.set_target(module, arguments.target)
    is_all_ours = _is_traced(module) and not arguments.passes
    try:
        return _compile(module, arguments, seconds)
    except RejectedCodeError as error:
        if is_all_ours:
            raise
        # Nothing has checked code that starts after the first pass, so the fault may well be its own.
        raise CompileError(error.message, error.where or source_line(module.operation.location)) from None


def _is_traced(module: ir.Module) -> bool:
    is_per_thread = walk(module.operation, "llvm.func") and not walk(module.operation, "tile.kernel")
    return _LAST_PASS not in module.operation.attributes and not is_per_thread


def _compile(module: ir.Module, arguments: argparse.Namespace, seconds: dict[str, float]) -> bytes:
    def printed() -> str:
        generic, locations = arguments.mlir_print_op_generic, arguments.mlir_print_debuginfo
        return str(module.operation.get_asm(enable_debug_info=locations, print_generic_op_form=generic))

    def run(step: Pass) -> None:
        if _is_for_other_targets(step, driver.target_of(module)):
            return
        start = time.perf_counter()
        driver.run_pass(module, step)
        seconds[step.name] += time.perf_counter() - start
        if step.name in _OUR_PASSES and step is not CLEAN_UP:
            module.operation.attributes[_LAST_PASS] = ir.StringAttr.get(step.name, module.context)
        if arguments.mlir_print_ir_after_all:
            print(f"// -----// IR Dump After {step.name} //----- //\n{printed()}", file=sys.stderr)

    for step in arguments.passes or ():
        run(step)
    for step in _remaining(module, arguments.emit or "tile"):
        run(step)
    if arguments.emit not in ("llir", *_MACHINE_STAGES):
        return printed().encode()

    backend, (llir, code, _) = driver.backend_of(module), driver.emit(module)
    if arguments.emit != backend.binary_stage:
        return (llir if arguments.emit == "llir" else code).encode()
    return backend.binary(backend.assemble(code, driver.target_of(module)), is_required=True) or b""


def _remaining(module: ir.Module, stage: str) -> Sequence[Pass]:
    """The passes that `module` has yet to go through to reach `stage`."""
    attributes, target = module.operation.attributes, driver.target_of(module)
    for op in module.body if stage != "tile" else ():
        if "sym_name" not in op.attributes and op.operation.name != "llvm.module_flags":
            raise CompileError(f"{op.operation.name} must be inside a function", source_line(op.location))
    passes, everything = _passes_to(stage, target), [step.name for step in _passes_to("llvm", target)]
    if _LAST_PASS not in attributes:
        return passes[0 if _is_traced(module) else len(_TO_GPU[target]) :]
    if (last := attributes[_LAST_PASS].value) not in everything:
        raise CompileError(f"{_LAST_PASS} names no pass", source_line(module.operation.location))
    return passes[everything.index(last) + 1 :]


def _diagnostic(error: TilecError, name: str) -> _Diagnostic:
    prefix = "internal error: " * isinstance(error, InternalError)
    return _Diagnostic(error.where and _renamed(error.where, name), prefix + error.message)


def _in_input(location: ir.Location, name: str) -> SourceLine | None:
    where = source_line(location)
    return where and _renamed(where, name)


def _renamed(where: SourceLine, name: str) -> SourceLine:
    """MLIR calls the text that it parses `-`."""
    return where._replace(file=name) if where.file == "-" else where


def _compare(errors: list[_Diagnostic], text: str, name: str) -> list[_Diagnostic]:
    """The errors that no comment expects, and the expectations that no error meets."""
    unexpected, missing, lines = list(errors), [], text.split("\n")
    pattern = re.compile(r"expected-error\s*(?:@(below|above|[+-]\d+))?\s*\{\{(.*)\}\}")
    for number, line in enumerate(lines):
        if not (match := pattern.search(line)):
            continue
        step = {"below": 1, "above": -1}.get(match[1], 0)
        expected = number + (step or int(match[1] or 0))
        while step and 0 <= expected < len(lines) and pattern.search(lines[expected]):
            expected += step
        met = [
            each
            for each in unexpected
            if each.where and each.where.line == expected + 1 and match[2] in each.message
        ]
        if met:
            unexpected.remove(met[0])
        else:
            missing.append(
                _Diagnostic(SourceLine(name, number + 1), f'expected error "{match[2]}" was not produced')
            )
    return [each._replace(message=f"unexpected error: {each.message}") for each in unexpected] + missing


def _print_timing(seconds: dict[str, float]) -> None:
    total = sum(seconds.values())
    print(f"Execution time report\n  Total Execution Time: {total:.4f} seconds\n", file=sys.stderr)
    for name, time_spent in seconds.items():
        print(f"  {time_spent:.4f} ({time_spent / total:6.1%})  {name}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
