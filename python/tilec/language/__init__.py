"""Everything that a kernel calls, usually imported as `T`. See docs/language.md."""

# ruff: noqa: F403
from tilec.language.allreduce import *
from tilec.language.assembly import *
from tilec.language.atomics import *
from tilec.language.barriers import *
from tilec.language.copies import *
from tilec.language.debugging import *
from tilec.language.declarations import *
from tilec.language.externs import *
from tilec.language.functions import *
from tilec.language.grids import *
from tilec.language.hints import *
from tilec.language.launches import *
from tilec.language.layouts import *
from tilec.language.loops import *
from tilec.language.matmul import *
from tilec.language.mbarriers import *
from tilec.language.memory import *
from tilec.language.pointers import *
from tilec.language.random import *
from tilec.language.reducers import *
from tilec.language.reductions import *
from tilec.language.scalars import *
from tilec.language.scaled_matmul import *
from tilec.language.scheduling import *
from tilec.language.shuffles import *
from tilec.language.tensor_memory import *
from tilec.language.threads import *
from tilec.language.tmem_scales import *
from tilec.language.types import *
from tilec.language.unsupported import lookup as _lookup
from tilec.language.warpgroups import *
from tilec.language.warps import *

__getattr__ = _lookup
