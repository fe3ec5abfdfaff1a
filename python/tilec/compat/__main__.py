"""Runs a script or a module as `python` would, with `tilelang` standing for tilec."""

from __future__ import annotations

import os
import runpy
import sys

from tilec.compat import install

_USAGE = "usage: python -m tilec.compat SCRIPT [ARG ...]\n       python -m tilec.compat -m MODULE [ARG ...]"


def main(arguments: list[str]) -> None:
    install()
    match arguments:
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *rest]:
            if module == "pytest":
                # The workers of pytest-xdist are new processes, which load the plugins named here.
                plugins = [os.environ.get("PYTEST_PLUGINS"), "tilec.compat.pytest_plugin"]
                os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"tilec.compat: there is no file {script}")
            sys.argv = [script, *rest]
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
