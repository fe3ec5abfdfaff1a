"""The rules that expand `tile` ops into NVIDIA's instructions. Importing a module registers its rules."""

from tilec.targets.nvidia.rules import (  # noqa: F401
    barriers,
    calls,
    clusters,
    copies,
    descriptors,
    gemms,
    launch_control,
    roles,
    warps,
)
