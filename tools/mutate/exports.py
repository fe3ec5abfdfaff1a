"""Loads and uses mutations of saved kernels: of their bytes, and of what lies behind a valid checksum."""

from __future__ import annotations

import copy
import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import numpy as np
from tools.mutate.isolation import Outcome, escaped
from tools.mutate.text import NUMBERS

import tilec
import tilec.language as T
from tilec.runtime.launch.backends import HostLaunch
from tilec.runtime.storage import archive

_MANIFEST = "manifest.json"
_ODD_VALUES = [None, True, 0.5, float("nan"), 10**30, "", "é\0\udcff", "%s %n", "f32", "i8", "handle", [], {}]
m = T.dynamic("m")


@T.prim_func
def product(A: T.Tensor((m, 64), "float16"), C: T.Tensor((m, 64))):
    with T.Kernel(T.ceildiv(m, 64)) as block:
        a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[block * 64, k * 32], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=k == 0)
        T.copy(c, C[block * 64, 0])


@T.prim_func
def with_host_code(X: T.Tensor((m,)), factor: T.float32, Y: T.Tensor((2 * m,))):
    assert m < 1000, "too long"
    scaled = T.alloc_global((m,), "float32")
    for half in range(T.min(m, 2)):
        scale = T.sqrt(factor) * half
        if factor > 0:
            with T.Kernel(1, threads=32):
                scaled[0] = Y[half * m] = X[0] * scale
                if scale < 0:
                    T.print(scale)


_ARGUMENTS = {"product": [np.ones((16, 64), np.float16)], "with_host_code": [np.ones(16, np.float32), 2.0]}


class Trials:
    suffix = ".tilec"

    def __init__(self, files: list[Path]) -> None:
        """Without `files`, it saves kernels of its own. Only those are called."""
        logging.getLogger("tilec").setLevel(logging.ERROR)
        self._seeds: list[tuple[bytes, list[Any] | None]] = [(path.read_bytes(), None) for path in files]
        with tempfile.TemporaryDirectory() as folder:
            cases = [(product, "sm_90a"), (with_host_code, "sm_80"), (with_host_code, "gfx942")]
            for program, target in () if files else cases:
                tilec.compile(program, out_idx=-1, target=target).save(path := Path(folder, "seed"))
                self._seeds.append((path.read_bytes(), _ARGUMENTS[program.name]))

    def run(self, random: Random, path: Path) -> Outcome:
        data, arguments = random.choice(self._seeds)
        change = random.choices([_damage, _damage_archive, _damage_member, _change_fields], [1, 1, 1, 9])[0]
        path.write_bytes(change(data, random))
        is_loaded = False
        try:
            kernel, is_loaded = tilec.load(path, execution_backend="sim"), True
            _use(kernel, path, arguments)
        except tilec.InternalError as error:
            return escaped(error)._replace(kind="internal error")
        except (tilec.TilecError, MemoryError):
            return Outcome("loaded, then refused" if is_loaded else "refused")
        return Outcome("ran")


def _use(kernel: Any, path: Path, arguments: list[Any] | None) -> None:
    kernel.explain(), kernel.get_kernel_source(), kernel.get_host_source()
    kernel.save(f"{path}.again")
    if not kernel.target.startswith("gfx"):
        kernel.save_header(f"{path}.h")
    run = HostLaunch.run

    def run_a_sample(launch: HostLaunch, simulator: Any) -> None:
        """A larger grid is a longer program, not a fault."""
        run(launch, simulator, sample_steps=10_000)

    if arguments is not None:
        with mock.patch.object(HostLaunch, "run", run_a_sample):
            kernel(*arguments)


def _damage(data: bytes, random: Random) -> bytes:
    at = random.choice([random.randrange(len(data)), max(len(data) - random.randrange(1, 600), 0)])
    size = random.choice([1, 1, 4, 64, len(data)])
    return data[:at] + random.randbytes(random.choice([0, min(size, 64)])) + data[at + size :]


def _damage_archive(data: bytes, random: Random) -> bytes:
    return archive.seal(_damage(data, random))


def _damage_member(data: bytes, random: Random) -> bytes:
    members = dict(archive.Members(data))
    name = random.choice(list(members))
    members[name] = _damage(members[name], random)
    return archive.pack(members)


def _change_fields(data: bytes, random: Random) -> bytes:
    members = dict(archive.Members(data))
    manifest = json.loads(members[_MANIFEST])
    # Only the first variant is called.
    del manifest["variants"][1:]
    for _ in range(random.choice([1, 1, 2])):
        places = list(_places(manifest))
        owner, key = random.choice(places)
        alike = [each[at] for each, at in places if type(each[at]) is type(owner[key])]
        choices = [*NUMBERS] * isinstance(owner[key], int) or alike
        owner[key] = copy.deepcopy(random.choice(random.choice([choices, alike, _ODD_VALUES])))
        if random.random() < 0.15:
            del owner[key]
    return archive.pack({**members, _MANIFEST: json.dumps(manifest).encode()})


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each list or dict within `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
