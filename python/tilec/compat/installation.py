"""Makes tilec be `tilelang` in every process of an environment.

It installs a distribution of that name, whose one module turns itself into tilec's facade. So pip counts a
requirement on `tilelang` as met, and `pip uninstall tilelang` undoes it.
"""

from __future__ import annotations

import base64
import hashlib
import importlib.machinery
import importlib.metadata
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from tilec.compat import importer
from tilec.errors import TilecError

_MODULE = '''"""tilec stands in for TileLang here. `pip uninstall tilelang` removes this."""

from tilec.compat.installation import adopt as _adopt

_adopt(__name__, {version!r})
'''


def install(version: str) -> Path:
    """Returns the new package's folder. `version` is the release of TileLang that it claims to be."""
    if not re.fullmatch(r"\d+(\.\d+)*(\.post\d+)?", version):
        raise TilecError(f"{version!r} is not a release of TileLang, such as 0.1.9")
    if real := _real_tilelang():
        raise TilecError(
            f"TileLang is installed in {real}, and tilec will not hide it; "
            "run `pip uninstall tilelang` first, or use another environment"
        )
    uninstall()
    root, record = _root(), f"tilelang-{version}{importer.LOCAL_VERSION}.dist-info/RECORD"
    files = {
        "tilelang/__init__.py": _MODULE.format(version=version),
        record.replace("RECORD", "METADATA"): importer.metadata(version),
        record.replace("RECORD", "INSTALLER"): "tilec\n",
    }
    files[record] = "".join(_row(name, text.encode()) for name, text in files.items()) + f"{record},,\n"
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return root / "tilelang"


def uninstall() -> bool:
    """Returns whether there was anything to remove. TileLang itself is left alone."""
    folders = list(_root().glob(f"tilelang-*{importer.LOCAL_VERSION}.dist-info"))
    if _is_stand_in(_root() / "tilelang" / "__init__.py"):
        folders.append(_root() / "tilelang")
    for folder in folders:
        shutil.rmtree(folder)
    return bool(folders)


def adopt(name: str, version: str) -> None:
    """What the installed module calls while it is being imported."""
    if real := _real_tilelang():
        raise ImportError(
            f"tilec stands in for `tilelang` in this environment, but TileLang itself is in {real}; "
            "remove that, or run `python -m tilec.compat --uninstall`"
        )
    importer.add_importer()
    importer.make_root(sys.modules[name], version)


def _root() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _row(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _is_stand_in(file: Path) -> bool:
    return file.is_file() and _MODULE.splitlines()[0].encode() in file.read_bytes()


def _real_tilelang() -> Path | None:
    """Where TileLang is: as a package anywhere on the path, or as a distribution, which may be editable."""
    for entry in sys.path:
        spec = importlib.machinery.PathFinder.find_spec("tilelang", [entry])
        if spec and spec.origin and not _is_stand_in(Path(spec.origin)):
            return Path(spec.origin).parent
    for distribution in importlib.metadata.distributions(name="tilelang"):
        if not distribution.version.endswith(importer.LOCAL_VERSION):
            return Path(str(distribution.locate_file("")))
    return None
