"""Compiles each `tile.call_extern`, and replaces it by a `tile.inlined_call` that has its true effects.

    call_extern "f"(local, shared[i])   =>   x = local[0];  y = inlined_call "f"(x, shared[i]);  local[1] = y

What a function does to registers becomes loads and stores around the call, and the indices of its thread and
block become inputs. So later passes may add warps and reorder blocks, as in any other kernel.
"""

from __future__ import annotations

import re

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.errors import CompileError, UnsupportedError
from tilec.ir import build
from tilec.ir.calls import COMPILE_FLAGS, DECLARATIONS, HEADERS, SOURCES, strings_of
from tilec.ir.context import source_line
from tilec.ir.walk import enclosing, integer_attribute, set_integer_attribute, walk
from tilec.passes.options import OPTIONS
from tilec.passes.settings import Settings
from tilec.targets.names import architecture
from tilec.targets.nvidia.cpp import nvrtc, ptx
from tilec.targets.nvidia.cpp.inliner import Inliner
from tilec.targets.nvidia.cpp.wrappers import (
    STYLES,
    Wrapper,
    wrap,
)
from tilec.targets.nvidia.warp.partitions import shows_registers

_MOST_LINES_OF_DIAGNOSTICS = 40
_BARRIERS = 16


def inline_calls(module: ir.OpView, settings: Settings) -> None:
    """All the calls of a module are compiled together, since parsing the source may take seconds."""
    if calls := walk(module, "tile.call_extern"):
        indices = {kernel: Indices(kernel) for kernel in walk(module, "tile.kernel")}
        # For each call, the wrappers that are still to be tried.
        candidates = [
            list({each.code: each for each in (wrap(call, style, known) for style in STYLES)}.values())
            for call in calls
            for known in [indices[enclosing(call, "tile.kernel")]]
        ]
        bodies: list[str | None] = [None] * len(calls)
        if nvrtc.version() is not None:
            bodies[:], declarations = _compile(_unit_of(module, settings), calls, candidates, settings)
            module.attributes[DECLARATIONS] = ir.StringAttr.get(declarations)
            _check_declarations(declarations, calls)
        # A wrapper may name an earlier call's result, so those are replaced last.
        results: dict[ir.Value, ir.Value] = {}
        for call, (wrapper, *_), text in zip(calls, candidates, bodies, strict=True):
            with build.before(call):
                results |= Inliner(call, wrapper).inline(text)
        for old, new in results.items():
            old.replace_all_uses_with(new)
        for call in calls:
            call.erase()
        for kernel in indices:
            _leave_barriers_to_calls(kernel)
        if any(map(shows_registers, indices)):
            # An accumulator in tensor memory would come back in other registers.
            options = {**settings.options.changed, "tensor_memory": False}
            module.attributes[OPTIONS] = ir.DictAttr.get(
                {key: ir.BoolAttr.get(x) for key, x in options.items()}
            )
    for name in (SOURCES, COMPILE_FLAGS, HEADERS):
        if name in module.attributes:
            del module.attributes[name]


def _unit_of(module: ir.OpView, settings: Settings) -> nvrtc.Unit:
    headers = module.attributes[HEADERS] if HEADERS in module.attributes else ()  # noqa: SIM401 (no `get`)
    return nvrtc.Unit(
        tuple(strings_of(module, SOURCES)),
        (*["--use_fast_math"] * settings.options.fast_math, *strings_of(module, COMPILE_FLAGS)),
        tuple((each.name, each.attr.value) for each in headers),
    )


def _compile(
    unit: nvrtc.Unit, calls: list[ir.OpView], candidates: list[list[Wrapper]], settings: Settings
) -> tuple[list[str], str]:
    """The PTX of each call, and the declarations. A call's first candidate is then the one that fits."""
    first_logs: dict[int, str] = {}
    while True:
        numbers = {code: n for n, code in enumerate(dict.fromkeys(each[0].code for each in candidates))}
        code = "\n".join(
            f'extern "C" __global__ void tilec_call_{n}() {{\n#line 1 "call {n}"\n{text}\n}}'
            for text, n in numbers.items()
        )
        try:
            output = nvrtc.compile_to_ptx(unit, code, architecture(settings.target.name))
        except nvrtc.Rejected as problem:
            log = str(problem)
            blamed = {int(n) for n in re.findall(r'\bcall (\d+)(?:\(\d+\)|"|$)', log, re.MULTILINE)}
            faulty = [n for n, each in enumerate(candidates) if numbers[each[0].code] in blamed]
            if not faulty:
                raise _diagnosis(calls[0], "the C++ source does not compile", log) from None
            for number in faulty:
                first_logs.setdefault(number, _errors_of(log, numbers[candidates[number][0].code]))
                del candidates[number][0]
                if not candidates[number]:
                    what = f"this call of `{calls[number].callee.value}` does not compile"
                    raise _diagnosis(calls[number], what, first_logs[number]) from None
        else:
            bodies, declarations = ptx.split(output)
            texts = {text: ptx.without_idle_markers(bodies[f"tilec_call_{n}"]) for text, n in numbers.items()}
            return [texts[each[0].code] for each in candidates], declarations


def _errors_of(log: str, number: int) -> str:
    """The diagnostics that no other wrapper is to blame for, without those that follow in its markers."""
    errors = [each for each in re.split(r"^(?=\S)", log, flags=re.MULTILINE) if "TILEC_OUT" not in each]
    own = (e for e in errors if not (named := re.findall(r"\bcall (\d+)\b", e)) or str(number) in named)
    return "".join(own)


def _diagnosis(call: ir.OpView, what: str, log: str) -> CompileError:
    log = re.sub(r"\d+ (catastrophic )?errors? detected.*", "", log, flags=re.DOTALL)
    log = re.sub(r"^call \d+\(\d+\): |^compile_flags\(\d+\): ", "", log, flags=re.MULTILINE)
    lines = [line for line in log.splitlines() if line.strip()][:_MOST_LINES_OF_DIAGNOSTICS]
    if re.search(r'cannot open source file "(cutlass/|cute/|cuda/|cuda_\w+\.h)', log):
        lines.append(f"if that header is NVIDIA's, {nvrtc.INSTALL}")
    elif "tilec::scalar" in log and "argument types are: (void)" in log:
        lines = ["it returns nothing, but its value is used"]
    elif f'identifier "{call.callee.value}" is undefined' in log:
        lines.append("define it with T.import_source, `prelude=`, or `-include` among the compile_flags")
    return CompileError("\n".join([f"{what}:", *lines]), source_line(call.location))


def _check_declarations(declarations: str, calls: list[ir.OpView]) -> None:
    problem = None
    if ".extern .shared" in declarations:
        problem = "`extern __shared__` is not supported; pass a pointer to a T.alloc_shared buffer"
    elif missing := re.search(
        r"\.extern \.func\s*(?:\([^)]*\))?\s*(?!vprintf|__assertfail|malloc|free)(\w+)", declarations
    ):
        problem = f"the function `{missing[1]}` is declared but not defined, and tilec links no other code"
    elif ptx.POSITION.search(declarations):
        problem = (
            "a function that is not inlined cannot read the index of its thread or block; "
            "mark it __forceinline__, or pass the index"
        )
    if problem:
        raise UnsupportedError(problem, source_line(calls[0].location))


def _leave_barriers_to_calls(kernel: ir.OpView) -> None:
    """Gives a group another hardware barrier if a function uses the one that it has."""
    texts = {call.text.value for call in walk(kernel, "tile.inlined_call") if call.signals}
    taken = {number for text in texts for number in ptx.numbered_barriers(text)}
    groups = [(group, integer_attribute(group, "barrier")) for group in walk(kernel, "tile.partition")]
    others = {integer_attribute(op, "id") for op in walk(kernel, "tile.barrier", "tile.barrier_arrive")}
    own = {number for _, number in groups}
    free = sorted(set(range(1, _BARRIERS)) - taken - others - own, reverse=True)
    replacements = dict(zip(sorted(own & taken), free, strict=False))
    for group, number in groups:
        if number in replacements:
            set_integer_attribute(group, "barrier", replacements[number])
        elif number in taken:
            raise CompileError("no hardware barrier is left for these threads", source_line(group.location))
