"""ZIP files that end with the SHA-256 of all their other bytes, and that appear whole or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"
_DIGEST_BYTES = 64


def pack(members: Mapping[str, bytes], level: int = 1) -> bytes:
    """Equal members give equal bytes. The digest, in hexadecimal, is the archive's comment."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, level)
        archive.comment = bytes(_DIGEST_BYTES)
    return seal(buffer.getvalue())


def seal(data: bytes) -> bytes:
    """Replaces the end of `data` with the digest of the rest."""
    return data[:-_DIGEST_BYTES] + _digest(data[:-_DIGEST_BYTES])


def is_intact(data: bytes) -> bool:
    return _digest(data[:-_DIGEST_BYTES]) == data[-_DIGEST_BYTES:]


class Members(Mapping[str, bytes]):
    """The members of an archive. Each is decompressed when it is read."""

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))

    def __deepcopy__(self, memo: object) -> Members:
        """It never changes, and a `ZipFile` cannot be copied."""
        return self

    def __getitem__(self, name: str) -> bytes:
        return self._archive.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._archive.namelist())

    def __len__(self) -> int:
        return len(self._archive.namelist())


def publish(path: Path, data: bytes, is_durable: bool = False) -> None:
    """Replaces `path` in one step. If that fails, whatever was there stays."""
    temporary = path.with_name(os.urandom(16).hex() + TEMPORARY_SUFFIX)
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def save(path: Path, data: bytes) -> None:
    """Publishes a file that a user asked for, through any link, and makes its folder."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A device or a pipe must not be replaced.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    publish(path, data, is_durable=True)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
