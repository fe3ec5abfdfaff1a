"""Turns Python's exceptions about the language's objects into errors that say what to write instead.

    AttributeError: module 'tilec.language' has no attribute 'dot'  ->  there is no T.dot; use T.gemm

Exceptions about the author's own objects pass through, as in any Python function.
"""

from __future__ import annotations

import contextlib
import difflib
import inspect
import re
import traceback
from collections.abc import Iterator
from types import ModuleType

from tilec.errors import CompileError, TilecError
from tilec.frontend.expressions.messages import describe
from tilec.frontend.expressions.values import Value
from tilec.frontend.source import raising_line
from tilec.frontend.tracing.buffers import Buffer, Region

#: What people bring from Triton, PyTorch and NumPy, and its counterpart here.
_COUNTERPARTS = {
    "program_id": "`with T.Kernel(blocks) as block`",
    "arange": "`for i in T.Parallel(n)`",
    "zeros": "T.alloc_fragment and T.clear",
    "load": "T.copy, or indexing",
    "store": "T.copy, or indexing",
    "where": "T.if_then_else",
    "inf": "T.infinity(dtype)",
    "size": "`.shape`",
    "T": "T.transpose, or `transpose_B=True` in T.gemm",
    **dict.fromkeys(("dot", "matmul"), "T.gemm"),
    **dict.fromkeys(("to", "float", "half"), "T.cast"),
}
_PASS_ARRAYS = "make each array a parameter with a T.Tensor annotation, or an output from T.empty"
_OUR_TYPES = re.compile(r"\b(Load|Result|Operation|Symbol|Reference|Vector|Buffer|Region)\b")
#: The module whose names are suggested. It is empty until one is given.
_language = ModuleType("T")


def suggest_names_from(language: ModuleType) -> None:
    """Gives the module that kernels know as `T`."""
    global _language
    _language = language


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError) as problem:
        message = None if isinstance(problem, TilecError) else _explain(problem)
        if message is None:
            raise
        raise CompileError(message, raising_line(problem)) from None


def _explain(problem: Exception) -> str | None:
    match problem:
        case RecursionError():
            return "calls or expressions nest too deeply for Python; end any recursion on a Python value"
        case AttributeError(name=str(name)) if problem.obj is _language:
            return f"there is no T.{name}; {_suggestion(name)}"
        case AttributeError(name=str(name), obj=Buffer() | Region() | Value()):
            return f"{describe(problem.obj)} has no attribute `{name}`; {_suggestion(name)}"
        case KeyError(args=(Value(),)):
            return (
                "a Python dict cannot be indexed by a run-time value; use `if`, or pass a table as a tensor"
            )
        case IndexError(args=(str(text),)) if text.startswith("only integers"):
            return f"a NumPy array cannot be indexed by a run-time value; {_PASS_ARRAYS}"
        case TypeError():
            return _explain_type_error(problem)
    return None


def _suggestion(name: str) -> str:
    if name in _COUNTERPARTS:
        return f"use {_COUNTERPARTS[name]}"
    known = [each for each in vars(_language) if callable(getattr(_language, each))]
    near = [each for each in (f"reduce_{name}", name) if each in known]
    near = near or difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return f"did you mean T.{near[0]}?" if near else "docs/language.md lists what there is"


def _explain_type_error(problem: TypeError) -> str | None:
    text, (*_, (caller, _)) = str(problem), traceback.walk_tb(problem.__traceback__)
    if call := re.match(r"(\w+)\(\) (?=missing|takes|got)", text):
        function = vars(_language).get(call[1])
        # The author may have a function of the same name.
        if (
            inspect.isfunction(function)
            and ({**caller.f_globals, **caller.f_locals}).get(call[1], function) is function
        ):
            parameters = inspect.signature(function).parameters.values()
            usage = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
            return f"T.{call[1]} {text[call.end() :]}; call it as T.{call[1]}({usage})"
    if text.startswith("'Loop' object"):
        return "a loop cannot be used in this way; write `for i in T.Parallel(n):`, or likewise"
    if text == "object of type 'Buffer' has no len()":
        return "a buffer has no `len`; use `.shape[0]`"
    if _OUR_TYPES.search(text):
        rule = f"Python, NumPy and PyTorch cannot compute with a kernel's values ({text})"
        return f"{rule}; use T's functions, and {_PASS_ARRAYS}"
    return None
