"""`pytest -p tilec.compat.pytest_plugin` runs tests that import `tilelang` on tilec."""

from tilec.compat import install

install()
