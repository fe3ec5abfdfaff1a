"""Builders for the `nv` dialect, generated from dialects/NV."""

from ._nv_ops_gen import *
