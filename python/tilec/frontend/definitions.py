"""Finds the text that a function was compiled from, and the names that its annotations mention.

Python keeps no source, and a file may have been edited since it was imported. So a text is accepted only if
it compiles to the function's own instructions. It is then kept for the functions inside that one too, which
lets a factory be called long after its file has changed.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import importlib.machinery
import importlib.util
import inspect
import linecache
import os
import sys
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from tilec.errors import CompileError, SourceLine, UnsupportedError
from tilec.frontend.source import error

#: The flag of code that was compiled under `from __future__ import annotations`.
POSTPONED_ANNOTATIONS = __future__.annotations.compiler_flag


class _Text(NamedTuple):
    lines: list[str]
    #: Each function by its name and its first line, which is that of any decorator.
    functions: dict[tuple[str, int], ast.FunctionDef]
    code: CodeType


class _Origin(NamedTuple):
    text: _Text
    #: How many lines further down the code is than the text.
    shift: int


#: By the code's identity. Annotations in a body compile to nothing, so equal code may have another text.
_origins: dict[int, _Origin] = {}
_enclosing: weakref.WeakKeyDictionary[FunctionType, dict[str, Any]] = weakref.WeakKeyDictionary()


def definition(function: Any) -> ast.FunctionDef:
    """The syntax tree of a function, with the line numbers of its code. It must not be changed."""
    return _parse_once(source(function))


def source(function: Any) -> str:
    """A module that has only this function, on the lines that its code has."""
    if not isinstance(function, FunctionType):
        raise error(f"a kernel or macro must be a function written with `def`, but got {function!r}")
    code = function.__code__
    if code.co_name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise UnsupportedError("a kernel or macro must be written with a plain `def`", _first_line(code))
    if id(code) not in _origins:
        _remember(code, _find(function))
    text, shift = _origins[id(code)]
    first = code.co_firstlineno - shift
    lines = text.lines[first - 1 : text.functions[code.co_name, first].end_lineno]
    # An enclosing block accepts any indentation. Dedenting would fail on a string or comment at the margin.
    opening = "if 1:" if lines[0].lstrip("\f")[0].isspace() else ""
    return opening + "\n" * (code.co_firstlineno - 1) + "\n".join(lines)


def parse(module: str) -> ast.FunctionDef:
    """A new tree for what `source` gave."""
    with _quietly():
        node: Any = ast.parse(module).body[0]
    node = node.body[0] if isinstance(node, ast.If) else node
    return node


_parse_once = functools.lru_cache(maxsize=1024)(parse)


def share_source(original: CodeType, derived: CodeType) -> None:
    """Records that the functions within `derived` were compiled from those within `original`."""
    _remember(derived, _origins[id(original)])


def enclosing_names(function: Any) -> dict[str, Any]:
    """The variables of the scopes around a function that its annotations mention.

    An annotation that is a string, as all are after `from __future__ import annotations`, captures nothing.
    So the first call for a function has to come while those scopes are running, as a decorator's does.
    """
    if function not in _enclosing:
        wanted, code = _names_in_annotations(definition(function)), function.__code__
        found: dict[str, Any] = {}
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            is_near = frame.f_code.co_filename == code.co_filename and frame.f_locals is not frame.f_globals
            if is_near and any(inner is code for inner in _nested(frame.f_code)):
                found = {name: frame.f_locals[name] for name in wanted if name in frame.f_locals} | found
            frame = frame.f_back
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                found |= {name: cell.cell_contents} if name in wanted else {}
        _enclosing[function] = found
    return _enclosing[function]


def known_enclosing_names(function: FunctionType) -> dict[str, Any]:
    """What `enclosing_names` has found, if it has been asked."""
    return _enclosing.get(function, {})


def late_annotations(function: FunctionType) -> tuple[CodeType, ...]:
    """The code of the annotations that tracing may evaluate. The function's own code lacks most of them."""
    try:
        tree = definition(function)
    except CompileError:
        return ()
    names = {name for name, annotation in function.__annotations__.items() if type(annotation) is str}
    return _compile_annotations(tree, frozenset(names))


@functools.lru_cache(maxsize=1024)
def _compile_annotations(function: ast.FunctionDef, late_parameters: frozenset[str]) -> tuple[CodeType, ...]:
    parameters = [x for x in ast.walk(function.args) if getattr(x, "arg", None) in late_parameters]
    found = _annotations(*parameters, *function.body)
    return tuple(compile(ast.Expression(each), "", "eval", dont_inherit=True) for each in found)


def _annotations(*trees: ast.AST) -> Iterator[ast.expr]:
    """Each one, and the expression that any string in it spells."""
    owners = (x for tree in trees for x in ast.walk(tree) if isinstance(x, (ast.arg, ast.AnnAssign)))
    for annotation in filter(None, (owner.annotation for owner in owners)):
        yield annotation.value if isinstance(annotation, ast.Starred) else annotation
        for node in ast.walk(annotation):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                with contextlib.suppress(SyntaxError, ValueError):
                    compile(node.value.strip(), "", "eval")
                    yield ast.parse(node.value.strip(), mode="eval").body


def _names_in_annotations(function: ast.FunctionDef) -> set[str]:
    return {
        x.id for annotation in _annotations(function) for x in ast.walk(annotation) if isinstance(x, ast.Name)
    }


def _first_line(code: CodeType) -> SourceLine:
    return SourceLine(code.co_filename, code.co_firstlineno)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _remember(code: CodeType, origin: _Origin) -> None:
    for each in _nested(code):
        if id(each) not in _origins:
            # Another thread may be here too, and then there are two finalizers.
            weakref.finalize(each, _origins.pop, id(each), None)
        _origins[id(each)] = origin


def _find(function: FunctionType) -> _Origin:
    code, file = function.__code__, function.__code__.co_filename
    for candidate in _candidates(file, function.__globals__):
        if code.co_name not in candidate and candidate.isascii():
            continue
        if (text := _compile(candidate, code.co_flags & POSTPONED_ANNOTATIONS)) is None:
            continue
        if _may_be_instrumented(function) and (code.co_name, code.co_firstlineno) in text.functions:
            return _Origin(text, 0)
        namesakes = [x for x in _nested(text.code) if (x.co_name, x.co_firstlineno) in text.functions]
        namesakes = [x for x in namesakes if x.co_name == code.co_name]
        for other in sorted(namesakes, key=lambda x: abs(x.co_firstlineno - code.co_firstlineno)):
            if other == code or _instructions(other) == _instructions(code):
                return _Origin(text, code.co_firstlineno - other.co_firstlineno)
    raise CompileError(_why_no_source(code), _first_line(code))


def _may_be_instrumented(function: FunctionType) -> bool:
    """Whether an import hook, such as pytest's, or a notebook may have changed the code on its way."""
    file, loader = function.__code__.co_filename, function.__globals__.get("__loader__")
    if os.path.isfile(file):
        return loader is not None and type(loader) is not importlib.machinery.SourceFileLoader
    return file not in ("<string>", "<stdin>")


def _why_no_source(code: CodeType) -> str:
    name, file = code.co_name, code.co_filename
    if os.path.isfile(file):
        return f"`{name}` has been edited since its file was imported; restart, or use importlib.reload"
    if file == "<stdin>":
        cause = "Python does not keep what is piped to it; use `python file.py` or `python < file.py`"
    elif file.startswith("<timed "):
        cause = "IPython does not keep the text under %%time; define the kernel in a cell of its own"
    elif file.startswith("<"):
        cause = (
            "Python does not keep the text given to `exec`; import it from a file, or compile it under a "
            "name and set `linecache.cache[name] = (0, None, text.splitlines(True), name)` first"
        )
    else:
        cause = "that file does not exist; install the .py file beside its .pyc, or ship `kernel.save(...)`"
    return f"tracing needs the source of `{name}`, but {cause}"


def _candidates(file: str, namespace: dict[str, Any]) -> Iterator[str]:
    """The texts that may have been compiled under the name `file`. Notebooks put theirs in `linecache`."""
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, namespace))
    if file == "<string>":
        yield from (argument.removeprefix("-c") for argument in sys.orig_argv)
    elif file == "<stdin>":
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # Only a file can be read twice.
            yield importlib.util.decode_source(os.pread(0, os.fstat(0).st_size, 0))
        yield from _typed_statements()


def _typed_statements() -> Iterator[str]:
    """The statements in the history of the interactive prompt, the latest first."""
    readline: Any = sys.modules.get("readline")
    count = readline.get_current_history_length() if readline else 0
    lines = [readline.get_history_item(number + 1) or "" for number in range(count)]
    end = len(lines)
    for start in reversed(range(end)):
        is_decorated = start > 0 and lines[start - 1].startswith("@")
        if not is_decorated and lines[start][:1] not in " \t#)":
            yield "\n".join(lines[start:end])
            end = start


@functools.lru_cache(maxsize=16)
def _compile(text: str, flags: int) -> _Text | None:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        with _quietly():
            tree = ast.parse(text)
            code = compile(tree, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    functions = {(x.name, x.decorator_list[0].lineno if x.decorator_list else x.lineno): x for x in nodes}
    return _Text(text.split("\n"), functions, code)


def _quietly() -> contextlib.AbstractContextManager[Any]:
    """Python has given its warnings about this text once already."""
    return warnings.catch_warnings(action="ignore")


def _instructions(code: CodeType) -> list[Any]:
    """What `code` does and where, wherever it starts.

    It leaves out how a method is called, which depends on the imports that were compiled along with it.
    """
    found: list[Any] = [code.co_varnames]
    for each in dis.get_instructions(code):
        if each.opname not in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            place, value = each.positions or dis.Positions(), each.argval
            value = _instructions(value) if isinstance(value, CodeType) else value
            found += [
                each.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
                None if each.opcode in dis.hasjrel else value if type(value) is frozenset else repr(value),
                place.end_lineno and (place.end_lineno - code.co_firstlineno, place.end_col_offset),
            ]
    return found
