"""Finds NVIDIA's ptxas and libdevice, and assembles PTX."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tilec.errors import CompileError, RejectedCodeError, SourceLine

_FLAGS = ("--verbose", "--generate-line-info")
#: The comment at the head of the author's assembly, or of an inlined call.
ORIGIN = re.compile(
    r"// T\.(?:inline_asm|call_extern of (?P<callee>.*?))(?: at (?P<file>\S*):(?P<line>\d+))?$", re.MULTILINE
)


@dataclass(frozen=True)
class Assembly:
    """A kernel's machine code, and what ptxas says about it.

    Registers and bytes are per thread. `serialized_wgmma` means that ptxas made each wgmma wait for the one
    before; `log` gives its reason.
    """

    cubin: bytes = field(repr=False)
    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    serialized_wgmma: bool
    log: str


def find_ptxas() -> Path | None:
    return find("bin/ptxas")


def find_libdevice() -> Path | None:
    return find("nvvm/libdevice/libdevice.10.bc")


def assemble(ptx: str, arch: str) -> Assembly | None:
    """Assembles PTX that holds one entry, for a GPU such as "sm_90a".

    Returns None on a machine without ptxas, where the driver has to compile the PTX.
    """
    ptxas = find_ptxas()
    if ptxas is None:
        return None

    with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        result = subprocess.run(
            [ptxas, *_FLAGS, f"--gpu-name={arch}", "kernel.ptx", "--output-file=kernel.cubin"],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        log = result.stdout.strip()
        if result.returncode != 0:
            _blame_inline_assembly(ptx, log)
            raise RejectedCodeError(f"{ptxas} failed for {arch} with status {result.returncode}:\n{log}")
        cubin = Path(folder, "kernel.cubin").read_bytes()

    # Each function that the entry calls without inlining it has a frame of its own, and a line in the log.
    def total(pattern: str) -> int:
        return sum(map(int, re.findall(pattern, log)))

    return Assembly(
        cubin=cubin,
        registers=total(r"Used (\d+) registers"),
        spill_store_bytes=total(r"stack frame, (\d+) bytes spill stores"),
        spill_load_bytes=total(r"stack frame, \d+ bytes spill stores, (\d+) bytes spill loads"),
        stack_bytes=total(r"(\d+) bytes stack frame"),
        serialized_wgmma="wgmma.mma_async instructions are serialized" in log,
        log=log,
    )


def _blame_inline_assembly(ptx: str, log: str) -> None:
    """Raises at the author's line if the first thing that ptxas refused is the author's own."""
    if refused := re.search(r"line (\d+); (?:error|fatal) *: (.*)", log):
        before = "\n".join(ptx.splitlines()[: int(refused[1]) - 1]).rpartition("// end inline asm")[2]
        if origin := ORIGIN.search(before):
            what = (
                "this assembly" if origin["callee"] is None else f"the PTX of `{unquote(origin['callee'])}`"
            )
            raise CompileError(f"ptxas refuses {what}: {refused[2]}", line_of(origin))


def line_of(origin: re.Match[str]) -> SourceLine | None:
    """The author's line in a match of `ORIGIN`."""
    return SourceLine(unquote(origin["file"]), int(origin["line"])) if origin["file"] else None


def find(relative_path: str) -> Path | None:
    """A file of the CUDA toolkit, from the first installation that has it."""
    candidates = (root / relative_path for root in _toolkit_roots())
    return next((path.absolute() for path in candidates if path.is_file()), None)


def _toolkit_roots() -> Iterator[Path]:
    """Folders laid out like a CUDA toolkit. Wheels come first: theirs is the version that tilec asks for."""
    if wheels := importlib.util.find_spec("nvidia"):
        for folder in wheels.submodule_search_locations or ():
            yield Path(folder, "cu13")
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if root := os.environ.get(variable):
            yield Path(root)
    if ptxas := shutil.which("ptxas"):
        yield Path(ptxas).resolve().parent.parent
    yield Path("/usr/local/cuda")
