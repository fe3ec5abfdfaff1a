"""Compiles C++ to PTX with NVRTC, among the headers that TileLang's authors count on."""

from __future__ import annotations

import functools
import importlib.util
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilec.targets.nvidia import toolchain

INSTALL = "install it with `pip install 'tilec[cpp]'`"

OWN_HEADERS = Path(__file__).parent / "include"
_FLAGS = ("--device-as-default-execution-space", "--device-int128", "--disable-warnings")
#: CUDA's own headers need C++17.
_TOO_OLD = {("--std", f"c++{year}") for year in ("03", "11", "14")}
#: NVRTC has no standard library. Each of these headers stands for one of ours.
_STAND_INS = {
    "tilec/c.h": "assert.h cassert cfloat climits cstddef cstdint cstdio cstdlib cstring float.h inttypes.h "
    "limits.h math.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h",
    "tilec/std.h": "algorithm array bit cmath concepts functional limits tuple type_traits utility",
    "tilec/tl.h": " ".join(
        f"tl_templates/cuda/{name}"
        for name in (
            *("atomic.h", "barrier.h", "cluster.h", "common.h", "copy.h", "copy_sm90.h", "cuda_fp4.h"),
            *("cuda_fp8.h", "cuda_bf16_fallbacks.cuh", "cuda_bf16_wrapper.h", "debug.h", "gemm.h"),
            *("intrin.h", "ldsm.h", "math.h", "reduce.h", "scan.h", "threadblock_swizzle.h"),
        )
    ),
    "tilec/wgmma.h": "tl_templates/cuda/instruction/wgmma.h",
    "tilec/tensor_map.h": "cuda.h",
}
#: These take seconds to parse, so a source gets them only if it mentions them.
_ON_DEMAND = {
    "TILEC_WITH_CUTLASS": re.compile(r"\b(cutlass|cute)(::|/|\s*;)|\bCUT(LASS|E)_|\bwgmma_[rs]s\b"),
    "TILEC_WITH_STD": re.compile(r"\bstd(::|\s*;)"),
    "TILEC_WITH_WGMMA": re.compile(r"\bwgmma_[rs]s\b"),
}


class Rejected(Exception):
    """The compiler found errors. Its diagnostics are the argument."""


@dataclass(frozen=True)
class Unit:
    """What the author gives the compiler, as the module holds it."""

    sources: tuple[str, ...]
    flags: tuple[str, ...]
    headers: tuple[tuple[str, str], ...]


@functools.cache
def version() -> tuple[int, int] | None:
    """NVRTC's, or None on a machine without it."""
    from cuda.bindings import nvrtc  # Only a kernel that calls C++ loads it.

    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError):
        return None
    return major, minor


def stamp() -> str:
    """Tells apart the installations that could compile one source differently."""
    marks = ("cuda_fp16.h", "cuda/std/version", "cutlass/version.h")
    files = [folder / mark for folder in include_folders() for mark in marks if (folder / mark).is_file()]
    return repr([version(), *((each.stat().st_size, each.stat().st_mtime_ns) for each in files)])


def include_folders() -> list[Path]:
    """Those of CUDA, its C++ library and CUTLASS that this machine has."""
    # Each is a wheel of its own, so they may be in different installations.
    marks = ("cuda_fp16.h", "crt/mma.h", "cccl/cuda/std/version")
    found = ((mark, toolchain.find(f"include/{mark}")) for mark in marks)
    folders = list(dict.fromkeys(path.parents[mark.count("/")] for mark, path in found if path))
    folders += [folder / "cccl" for folder in folders if (folder / "cccl").is_dir()]
    if cutlass := importlib.util.find_spec("cutlass_library"):
        folders += (Path(each, "source/include") for each in cutlass.submodule_search_locations or ())
    return folders


@functools.lru_cache(maxsize=32)
def compile_to_ptx(unit: Unit, code: str, architecture: str) -> str:
    """Compiles the unit with `code` after it, for a GPU such as "sm_90a".

    Raises:
        Rejected: if it has errors.
    """
    given = [flag.partition("=")[::2] for flag in unit.flags]
    with tempfile.TemporaryDirectory(prefix="tilec-") as temporary:
        mirror, stand_ins = f"{temporary}/files", f"{temporary}/standard"
        _write({mirror + path: text for path, text in unit.headers})
        for own, names in _STAND_INS.items():
            _write({f"{stand_ins}/{name}": f"#include <{own}>\n" for name in names.split()})
        known = dict(unit.headers)
        first = [
            f'#include "{mirror * (value in known)}{value}"'
            for name, value in given
            if name == "--pre-include"
        ]
        source = "\n".join(["#include <tilec/tl.h>", *first, *unit.sources, code])
        texts = [source, *known.values()]
        folders = [stand_ins, *(mirror + value for name, value in given if name == "--include-path")]
        folders += map(str, (OWN_HEADERS, *include_folders()))
        options = [
            f"--gpu-architecture={architecture.replace('sm_', 'compute_')}",
            *_FLAGS,
            *(f"--define-macro={name}" for name, use in _ON_DEMAND.items() if any(map(use.search, texts))),
            *(f"--include-path={folder}" for folder in folders),
            *_last_of_each([("--std", "c++20"), *(each for each in given if each not in _TOO_OLD)]),
        ]
        try:
            return _run(source, options).replace(mirror, "")
        except Rejected as problem:
            raise Rejected(str(problem).replace(mirror, "")) from None


def _last_of_each(flags: Sequence[tuple[str, str]]) -> list[str]:
    """NVRTC refuses an option that is given twice. Paths are dealt with elsewhere."""
    last = {
        (name, value.partition("=")[0] if name.endswith("-macro") else ""): f"{name}={value}".rstrip("=")
        for name, value in flags
        if name not in ("--pre-include", "--include-path")
    }
    return list(last.values())


def _write(files: Mapping[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def _run(source: str, options: Sequence[str]) -> str:
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"compile_flags", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        has_failed = status != nvrtc.nvrtcResult.NVRTC_SUCCESS
        size_of, read = (
            (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            if has_failed
            else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        )
        read(program, output := bytes(size_of(program)[1]))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    text = output.rstrip(b"\0").decode(errors="replace")
    if has_failed:
        raise Rejected(text.strip() or status.name)
    return text
