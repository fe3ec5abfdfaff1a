"""What a pass may know besides the IR: the target, and the author's options."""

from __future__ import annotations

from dataclasses import dataclass

from tilec.passes.options import Options
from tilec.passes.target import Target


@dataclass(frozen=True)
class Settings:
    target: Target
    options: Options
