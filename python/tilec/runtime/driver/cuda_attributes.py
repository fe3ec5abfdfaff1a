"""The structures that `cuLaunchKernelEx` takes. They are laid out once, and a launch sets a few fields."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from tilec.ir.host import LaunchSite

# From `CUlaunchAttributeID` and `CUaccessProperty`.
_IGNORE, _ACCESS_POLICY_WINDOW, _COOPERATIVE, _CLUSTER_DIMENSION, _STREAM_SERIALIZATION = 0, 1, 2, 4, 6
_STREAMING, _PERSISTING = 1, 2


class _Window(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("size_bytes", ctypes.c_size_t),
        ("hit_ratio", ctypes.c_float),
        ("on_hit", ctypes.c_int),
        ("on_miss", ctypes.c_int),
    )


class _Value(ctypes.Union):
    _fields_ = (("words", ctypes.c_uint * 16), ("window", _Window))


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("value", _Value))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )


def needs_attributes(site: LaunchSite) -> bool:
    return site.is_dependent or site.cluster is not None or site.hit_ratio is not None


class LaunchConfig:
    """A `CUlaunchConfig` at `address`, with the attributes of one site."""

    def __init__(self, site: LaunchSite) -> None:
        wanted: dict[int, _Value] = {}
        if site.hit_ratio is not None:
            wanted[_ACCESS_POLICY_WINDOW] = _Value(window=(0, 0, site.hit_ratio, _PERSISTING, _STREAMING))
        if site.is_cooperative:
            wanted[_COOPERATIVE] = _Value(words=(1,))
        if site.cluster is not None:
            wanted[_CLUSTER_DIMENSION] = _Value(words=site.cluster)
        if site.is_dependent:
            wanted[_STREAM_SERIALIZATION] = _Value(words=(1,))
        self._attributes = (_Attribute * len(wanted))(*map(_Attribute, wanted, wanted.values()))
        self._config = _Config(
            (1, 1, 1), (site.threads, 1, 1), site.shared_bytes, None, self._attributes, len(wanted)
        )
        self._grid = self._config.grid
        self.address = ctypes.addressof(self._config)
        #: The array of `CUlaunchAttribute`, before any window is set.
        self.attributes = bytes(self._attributes)

    def set_launch(self, grid: Sequence[int], stream: int) -> None:
        self._grid[:], self._config.stream = grid, stream

    def set_window(self, address: int, size_bytes: int) -> None:
        """For a site with a hit ratio. An empty window is left out."""
        attribute = self._attributes[0]
        attribute.id = _ACCESS_POLICY_WINDOW if address and size_bytes > 0 else _IGNORE
        attribute.value.window.address, attribute.value.window.size_bytes = address, max(size_bytes, 0)
