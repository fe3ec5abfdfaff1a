"""Makes `tilelang` mean tilec: in the whole environment, or for one script or module."""

from __future__ import annotations

import os
import runpy
import sys

from tilec.compat import install, installation
from tilec.compat.modules import VERSION
from tilec.errors import TilecError

_USAGE = """\
usage: python -m tilec.compat --install [VERSION]   stand in for that TileLang in this environment
       python -m tilec.compat --uninstall
       python -m tilec.compat SCRIPT [ARG ...]      or only in this process
       python -m tilec.compat -m MODULE [ARG ...]"""


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--install", *version] if len(version) <= 1:
            try:
                folder = installation.install(version[0] if version else VERSION)
            except (TilecError, OSError) as problem:
                sys.exit(f"tilec.compat: {problem}")
            print(f"`import tilelang` now gives tilec in this environment, through {folder}")
        case ["--uninstall"]:
            print("removed" if installation.uninstall() else "tilec was not standing in for `tilelang` here")
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *rest]:
            if module == "pytest":
                # The workers of pytest-xdist are new processes, which load the plugins named here.
                plugins = [os.environ.get("PYTEST_PLUGINS"), "tilec.compat.pytest_plugin"]
                os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
            install()
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"tilec.compat: there is no file {script}")
            install()
            sys.argv = [script, *rest]
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
