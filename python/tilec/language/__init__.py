"""Everything that a kernel calls, usually imported as `T`. See docs/language.md.

The names are flat (`T.gemm`, `T.shfl_xor`), and the folders only group their definitions. A folder may import
those in the rows below it, `frontend`, and whatever lies below `frontend`.

    extern, nvidia   inline assembly and CUDA's device functions; NVIDIA's features, driven by hand
    tile             operations of a whole block: copies, gemms, reductions, loops and layouts
    simt             operations of one thread or warp: barriers, shuffles and atomics
    core             declarations, dtypes, scalar arithmetic and allocations
"""

# ruff: noqa: F403
import sys as _sys

from tilec.frontend import mistakes as _mistakes
from tilec.language.core.declarations import *
from tilec.language.core.functions import *
from tilec.language.core.hints import *
from tilec.language.core.host_memory import *
from tilec.language.core.memory import *
from tilec.language.core.meta_classes import *
from tilec.language.core.scalars import *
from tilec.language.core.statements import *
from tilec.language.core.threads import *
from tilec.language.core.types import *
from tilec.language.core.unsupported import lookup as _lookup
from tilec.language.core.vectors import *
from tilec.language.core.views import *
from tilec.language.extern.assembly import *
from tilec.language.extern.cpp import *
from tilec.language.extern.device_functions import *
from tilec.language.extern.source_kernels import *
from tilec.language.nvidia.blockscaled import *
from tilec.language.nvidia.cluster_copies import *
from tilec.language.nvidia.launch_control import *
from tilec.language.nvidia.launches import *
from tilec.language.nvidia.mbarriers import *
from tilec.language.nvidia.raw_wgmma import *
from tilec.language.nvidia.role_schedules import *
from tilec.language.nvidia.tensor_maps import *
from tilec.language.nvidia.tensor_memory import *
from tilec.language.nvidia.tmem_scales import *
from tilec.language.nvidia.warpgroups import *
from tilec.language.simt.accumulators import *
from tilec.language.simt.allreduce import *
from tilec.language.simt.atomics import *
from tilec.language.simt.attributes import *
from tilec.language.simt.barriers import *
from tilec.language.simt.grid_sync import *
from tilec.language.simt.pointers import *
from tilec.language.simt.random import *
from tilec.language.simt.shuffles import *
from tilec.language.simt.vector_accesses import *
from tilec.language.simt.warp_instructions import *
from tilec.language.tile.copies import *
from tilec.language.tile.debugging import *
from tilec.language.tile.layouts import *
from tilec.language.tile.loops import *
from tilec.language.tile.matmul import *
from tilec.language.tile.reducers import *
from tilec.language.tile.reductions import *
from tilec.language.tile.scaled_matmul import *
from tilec.language.tile.sparse_matmul import *
from tilec.language.tile.tile_scheduler import *

__getattr__ = _lookup
_mistakes.suggest_names_from(_sys.modules[__name__])
