"""Lists the text of each stage, with the line of the source that each of its lines came from."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from tilec._mlir import ir
from tilec.errors import SourceLine
from tilec.ir.context import to_text


class Row(NamedTuple):
    text: str
    where: SourceLine | None


def mlir_rows(module: ir.Module) -> list[Row]:
    """Printed with locations, the module has the same rows, and each op's last row ends with an alias."""
    located = to_text(module)
    aliases = dict(re.findall(r"(?m)^(#loc\d*) = (.*)", located))

    @functools.cache
    def resolve(alias: str) -> SourceLine | None:
        for name, line, inner in re.findall(r'("(?:[^"\\]|\\.)*")(?::(\d+))?|(#loc\d*)', aliases[alias]):
            # The parser puts what was printed without a location in a file called "-".
            if line and name != '"-"':
                return SourceLine(ir.Attribute.parse(name, module.context).value, int(line))
            if inner and (found := resolve(inner)):
                return found
        return None

    plain = module.operation.get_asm(assume_verified=True).rstrip().split("\n")
    twins = [row for row in located.rstrip().split("\n") if not row.startswith("#loc")]
    rows, by_indent = [], {}
    for text, twin in zip(reversed(plain), reversed(twins), strict=True):
        indent = len(text) - len(text.lstrip())
        if alias := re.search(r" loc\((#loc\d*)\)$", twin):
            by_indent[indent] = resolve(alias[1])
        rows.append(Row(text, by_indent.get(indent) if indent else None))
    return rows[::-1]


def llvm_rows(text: str, files: Collection[str]) -> Iterator[Row]:
    """Leaves out the debug information, once it has been read. Each kernel is a module."""
    for module in re.split(r"(?m)^(?=; ModuleID)", text):
        nodes = dict(re.findall(r"(?m)^(!\d+) = (?:distinct )?!DI(.*)", module))
        places = {name: _llvm_line(node, nodes, files) for name, node in nodes.items()}
        for line in module.splitlines():
            if line.partition(" ")[0] not in nodes:
                tag = re.search(r",? !dbg (!\d+)", line)
                yield Row(line.replace(tag[0], ""), places.get(tag[1])) if tag else Row(line, None)


def _llvm_line(node: str, nodes: dict[str, str], files: Collection[str]) -> SourceLine | None:
    if node.startswith("File") or not (line := re.search(r"\bline: ([1-9]\d*)", node)):
        return None
    while not node.startswith("File"):
        if not (outer := re.search(r"\bfile: (!\d+)", node) or re.search(r"\bscope: (!\d+)", node)):
            return None
        node = nodes[outer[1]]
    return SourceLine(_file(node.split('"')[1], files), int(line[1]))


def assembly_rows(text: str, files: Collection[str]) -> Iterator[Row]:
    """One kernel's PTX or AMDGCN, without its `.loc` directives."""
    names = {
        number: _file("/".join(filter(None, re.findall(r'"(.*?)"', path))), files)
        for number, path in re.findall(r"(?m)^\s*\.file\s+(\d+) (.*)", text)
    }
    where = None
    for line in text.expandtabs().splitlines():
        if directive := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            where = SourceLine(names[directive[1]], int(directive[2])) if int(directive[2]) else None
        elif re.match(r"\W*L_*func_end", line):
            where = None
            yield Row(line, None)
        elif not re.match(r"\W*L_*tmp\d+:", line):
            yield Row(line, where)


def _file(name: str, files: Collection[str]) -> str:
    """LLVM is given awkward bytes of a path as in a URL, but a `%` as it is."""
    return next((file for file in files if unquote(file) == unquote(name)), name)
