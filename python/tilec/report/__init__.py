"""`kernel.report()`: one HTML page on what the compiler made of a program.

Each module reads one subject from the IR, as plain values. `page` puts them into the templates in `assets/`.
It may import `compiler` and what lies below that, but not `runtime`.
"""

from tilec.report.page import Report

__all__ = ["Report"]
