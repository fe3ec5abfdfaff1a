"""TileLang's `utils`: helpers for the host code around kernels. It may import `runtime`."""

from tilec.utils import tensor
from tilec.utils.tensor import TensorSupplyType, map_torch_type, torch_assert_close

__all__ = ["TensorSupplyType", "map_torch_type", "tensor", "torch_assert_close"]
