"""Gathers the parts of a report, and renders them."""

from __future__ import annotations

import base64
import functools
import gzip
import html
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from tilec import targets
from tilec._mlir import ir
from tilec.compiler import Lowered, driver
from tilec.errors import SourceLine
from tilec.ir.context import parse
from tilec.ir.walk import walk
from tilec.passes.pipeline import EXPAND, passes_for
from tilec.report import conflicts, layouts, listings, memory, source
from tilec.report.conflicts import Sample
from tilec.report.listings import Row
from tilec.report.schedule import Schedule
from tilec.report.summary import Summary, summarize
from tilec.sim import machine_of

#: A listing is cut to this many rows, and a row to this many characters.
_MAX_ROWS, _MAX_COLUMNS = 50_000, 320
#: A kernel has at most this many pictures.
_MAX_PICTURES = 32


class Report:
    """A page that needs nothing else: `html` is its text."""

    def __init__(self, lowered: Lowered, target: str, sample: Callable[[], Sample]) -> None:
        self._name = f"{lowered.host.name} for {target}"
        self.html = _render(lowered, target, sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.html, encoding="ascii")

    def __repr__(self) -> str:
        return f"<Report on {self._name}; save(path) writes it>"

    def _repr_html_(self) -> str:
        """A frame without the notebook's origin keeps the page's styles and scripts to itself."""
        return (
            f'<iframe title="{html.escape(self._name)}" sandbox="allow-scripts" '
            f'style="width: 100%; height: 720px; border: 0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


@dataclass
class _Kernel:
    """A kernel from a file has only a summary, and `sites` if this release saved it."""

    name: str
    where: SourceLine | None
    summary: Summary
    schedule: Schedule | None = None
    maps: list[memory.Map] = field(default_factory=list)
    pictures: list[layouts.Picture] = field(default_factory=list)
    sites: list[conflicts.Site] | None = None


def _render(lowered: Lowered, target: str, sample: Callable[[], Sample]) -> str:
    modules = dict(_modules(lowered))
    stages = {stage: listings.mlir_rows(module) for stage, module in modules.items()}
    files = {row.where.file for rows in stages.values() for row in rows if row.where}
    if "llir" in lowered.asm:
        stages["llir"] = list(listings.llvm_rows(lowered.asm["llir"], files))
    stages[targets.last_stages(target)[0]] = [
        row for kernel in lowered.kernels.values() for row in listings.assembly_rows(kernel.text, files)
    ]
    # The paths in a saved kernel are another machine's, or another time's, so none is opened.
    places = dict.fromkeys(row.where for rows in stages.values() for row in rows if row.where)
    excerpts = source.excerpts(places) if "tile" in modules else {}
    keys = {line.where: key for key, line in enumerate((x for each in excerpts.values() for x in each), 1)}

    explanation = lowered.explain()
    kernels = [
        _Kernel(
            site.kernel, site.where, summarize(explanation, f"{site.kernel} for {target}", site.where, places)
        )
        for site in {each.kernel: each for each in lowered.host.sites}.values()
    ]
    if "scheduled" in modules:
        _read_schedules(kernels, modules["scheduled"], target)
    counts = _count_conflicts(kernels, modules["gpu"], sample) if "gpu" in modules else None

    drawn = [picture for kernel in kernels for picture in kernel.pictures[:_MAX_PICTURES]]
    data = {
        "stages": {stage: _listing(rows, keys) for stage, rows in stages.items()},
        "pictures": [picture.data for picture in drawn],
    }
    template = _templates().get_template("page.html")
    page = template.render(
        name=lowered.host.name,
        target=target,
        kernels=kernels,
        stages=list(stages),
        excerpts=excerpts,
        keys=keys,
        sample=counts,
        max_pictures=_MAX_PICTURES,
        data=base64.b64encode(
            gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)
        ).decode(),
    )
    # Then the page reads the same in whichever encoding it is written or served.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _modules(lowered: Lowered) -> Iterator[tuple[str, ir.Module]]:
    """`scheduled` is the IR just before expansion. No cache keeps it, so the passes run again."""
    if "tile" in lowered.asm:
        yield "tile", parse(lowered.asm["tile"])
        module = parse(lowered.asm["tile"])
        passes = passes_for(targets.find(driver.target_of(module)))
        for step in passes[: passes.index(EXPAND)]:
            driver.run_pass(module, step)
        yield "scheduled", module
    if "gpu" in lowered.asm:
        yield "gpu", parse(lowered.asm["gpu"])


def _read_schedules(kernels: list[_Kernel], module: ir.Module, target: str) -> None:
    with module.context, module.operation.location:
        for kernel, op in zip(kernels, walk(module.operation, "tile.kernel"), strict=True):
            kernel.schedule = Schedule(op)
            kernel.maps = list(memory.maps(op, targets.find(target)))
            kernel.pictures = layouts.pictures(op, machine_of(target))


def _count_conflicts(
    kernels: list[_Kernel], module: ir.Module, sample: Callable[[], Sample]
) -> Sample | None:
    functions = {op.attributes["sym_name"].value: op for op in walk(module.operation, "llvm.func")}
    sites = {kernel.name: conflicts.sites_of(functions[kernel.name]) for kernel in kernels}
    counts = sample() if any(sites.values()) else None
    for kernel in kernels:
        kernel.sites = conflicts.counted(
            sites[kernel.name], counts.kernels.get(kernel.name) if counts else None
        )
    return counts


def _listing(rows: list[Row], keys: dict[SourceLine, int]) -> dict[str, Any]:
    if len(rows) > _MAX_ROWS:
        rows = [*rows[:_MAX_ROWS], Row(f"// {len(rows) - _MAX_ROWS} more rows are left out", None)]
    return {
        "rows": [text if len(text) <= _MAX_COLUMNS else f"{text[:_MAX_COLUMNS]} ..." for text, _ in rows],
        "keys": [keys.get(where, 0) if where else 0 for _, where in rows],
    }


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("assets")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
