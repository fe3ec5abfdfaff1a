"""Reads the flags and the headers that an author's C++ needs, so that they are inputs like any other.

The compiler is shown only what was read here. A changed header is thus another key for every cache, and a
process that compiles for this one needs none of the files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilec.targets.nvidia.cpp.nvrtc import OWN_HEADERS

#: A program whose text lacks this calls no C++.
CALL = "tile.call_extern"

#: The options of nvcc that bear on a device function's meaning: each spelling, and ours.
_WITH_VALUE = {
    **{"-include": "--pre-include", "--pre-include": "--pre-include", "-std": "--std", "--std": "--std"},
    **dict.fromkeys(("-isystem", "--system-include", "--include-path", "-I"), "--include-path"),
    **dict.fromkeys(("--define-macro", "-D"), "--define-macro"),
    **dict.fromkeys(("--undefine-macro", "-U"), "--undefine-macro"),
    **{
        dashes + name: f"--{name}"
        for name in ("fmad", "ftz", "prec-div", "prec-sqrt")
        for dashes in ("-", "--")
    },
}
#: A macro's value may be a name that an `#include` then uses.
_MENTION = re.compile(
    r'#\s*(?:include|define\s+\w+)\s*([<"])([^>"\n]+)[>"]|__has_include\s*\(\s*([<"])([^>"\n]+)'
)


def read_flags(words: Sequence[str]) -> tuple[str, ...]:
    """Those that matter, each as `--name=value`. A path to a file or folder of the author's is absolute."""
    flags = list(_pairs(words))
    folders = [os.path.abspath(value) for name, value in flags if name == "--include-path"]

    def resolved(name: str, value: str) -> str:
        if name == "--pre-include":
            return _find(value, [os.getcwd(), *folders]) or value
        return os.path.abspath(value) if name == "--include-path" else value

    return tuple(f"{name}={resolved(name, value)}" for name, value in flags)


def read_headers(program: str, flags: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """The path and text of each file that could be included, whatever the preprocessor's conditions say."""
    from tilec.ir.calls import SOURCES, strings_of  # A kernel that calls no C++ may do without MLIR.
    from tilec.ir.context import parse

    sources = strings_of(parse(program).operation, SOURCES)
    given = [flag.partition("=")[::2] for flag in flags]
    folders = [value for name, value in given if name == "--include-path"]
    texts = [*sources, *(f'#include "{value}"' for name, value in given if name == "--pre-include")]
    texts += (f"#define {value.replace('=', ' ', 1)}" for name, value in given if name == "--define-macro")
    # Ours must get the same CUDA or CUTLASS as the author's.
    texts += (path.read_text() for path in OWN_HEADERS.rglob("*.h"))
    pending: list[tuple[str, list[str]]] = [(text, []) for text in texts]
    found: dict[str, str] = {}
    while pending:
        text, beside = pending.pop()
        for match in _MENTION.finditer(text):
            bracket, name = filter(None, match.groups())
            path = _find(name, [*beside * (bracket == '"'), *folders])
            if path is not None and path not in found:
                found[path] = Path(path).read_text(encoding="utf-8", errors="replace")
                pending.append((found[path], [os.path.dirname(path)]))
    return tuple(sorted(found.items()))


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, has_value, value = word.partition("=")
        if name in _WITH_VALUE:
            yield _WITH_VALUE[name], value if has_value else next(rest, "")
        elif word[:2] in _WITH_VALUE:
            yield _WITH_VALUE[word[:2]], word[2:]


def _find(name: str, folders: Sequence[str]) -> str | None:
    paths = [name] if os.path.isabs(name) else [os.path.join(folder, name) for folder in folders]
    return next((os.path.normpath(path) for path in paths if os.path.isfile(path)), None)
