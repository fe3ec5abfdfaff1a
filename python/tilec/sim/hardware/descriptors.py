"""A kernel's parameter that is a tensor map."""

from __future__ import annotations

import numpy as np

from tilec.plan import TensorMap

#: No allocation is there, so only TMA can use the address.
_OPAQUE = 1 << 62


class MapAddress(np.int64):
    """The address of the parameter, with what it holds."""

    map: TensorMap

    def __new__(cls, map: TensorMap) -> MapAddress:
        address = super().__new__(cls, _OPAQUE)
        address.map = map
        return address
