"""A folder of records that any number of processes share, without locks.

An entry never changes, and its name is the hash of all that went into it, so it does not matter which of two
writers wins. Entries are spread over 16 subfolders that each keep to their share of the size limit, so that a
write has to list only one of them.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tilec.compiler.lowered import Record
from tilec.runtime.log import logger
from tilec.runtime.storage import archive, build

_SUBFOLDERS = 16
#: The folder may hold other people's files too.
_OWN_FILE = re.compile(rf"[0-9a-f]{{64}}\.entry|[0-9a-f]{{32}}{re.escape(archive.TEMPORARY_SUFFIX)}")
#: After this long, the writer of a temporary file is taken to be dead.
_ABANDONED_SECONDS = 3600
_BLOCK_BYTES = 4096


def _stamp() -> str | None:
    try:
        return build.package_stamp()
    except OSError:
        return None


#: The compiler that this process has loaded. None if its files cannot be listed.
_LOADED_BUILD = _stamp()
_unwritable: set[Path] = set()


class DiskCache:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._share_bytes = folder, limit_bytes // _SUBFOLDERS

    def fetch(self, inputs: Sequence[str | bytes], step: Callable[[], Record]) -> Record:
        """The stored result of `step`, which `inputs[0]` names. After any fault, that of running it."""
        if _LOADED_BUILD is None:
            return step()
        key = _hash([_LOADED_BUILD, build.toolkit_stamp(*inputs), *inputs])
        path = self._folder / key[0] / f"{key}.entry"
        record = _read(path, key)
        if record is None:
            record = step()
            # After an upgrade under a running process, the step may have used modules of both builds.
            if record and _stamp() == _LOADED_BUILD:
                self._write(path, archive.pack({**record, "key": key.encode()}))
        return record

    def _write(self, path: Path, data: bytes) -> None:
        if len(data) > self._share_bytes:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            archive.publish(path, data)
            _trim(path.parent, self._share_bytes)
        except OSError as error:
            if self._folder not in _unwritable:
                _unwritable.add(self._folder)
                logger.warning("tilec: cannot write to the cache in %s: %s", self._folder, error)


def _hash(parts: Sequence[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()


def _read(path: Path, key: str) -> Record | None:
    with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile):
        data = path.read_bytes()
        if archive.is_intact(data) and (record := archive.Members(data))["key"] == key.encode():
            with contextlib.suppress(OSError):
                os.utime(path)
            return record
        logger.info("tilec: ignoring the damaged cache entry %s", path)
    return None


def _trim(folder: Path, limit_bytes: int) -> None:
    """Removes the entries that were used longest ago, and what dead writers have left."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if _OWN_FILE.fullmatch(entry.name):
                    stat = entry.stat()
                    files.append((stat.st_mtime, -(-stat.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, entry.path))
    total, abandoned = 0, time.time() - _ABANDONED_SECONDS
    for used, size_bytes, path in sorted(files, reverse=True):
        total += size_bytes
        if total > limit_bytes or (path.endswith(archive.TEMPORARY_SUFFIX) and used < abandoned):
            with contextlib.suppress(OSError):
                os.unlink(path)
