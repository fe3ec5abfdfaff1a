"""The rules that expand `tile` ops into NVIDIA's instructions. Importing a module registers its rules."""

from tilec.targets.nvidia.rules import (
    barriers,
    clusters,
    copies,
    descriptors,
    gemms,
    launch_control,
    roles,
    warps,
)

__all__ = ["barriers", "clusters", "copies", "descriptors", "gemms", "launch_control", "roles", "warps"]
