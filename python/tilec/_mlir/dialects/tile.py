"""Builders for the `tile` dialect, generated from dialects/Tile."""

from ._tile_enum_gen import *
from ._tile_ops_gen import *
