"""Where each of TileLang's and TVM's modules gets its names, and what replaces those that tilec lacks."""

from __future__ import annotations

#: The version of TileLang whose language tilec accepts.
VERSION = "0.1.16"

_LANGUAGE = "tilec.language"
_LAYOUTS = "tilec.language.tile.layouts"
_INTRINSICS, _LEGACY = "tilec.intrinsics", "tilec.intrinsics.legacy"
_HOLDERS = "tilec.intrinsics.holders"
#: The names in TileLang's `T` that are built on ours, and so cannot be in it.
_EMITTERS = (
    f"{_INTRINSICS}:SparseTensorCoreIntrinEmitter,TensorCoreIntrinEmitter,get_ldmatrix_offset,"
    "get_mma_micro_size,get_swizzle_layout,make_mma_swizzle_layout"
)
_WARP_MODULES = """
    cuda.intrinsics cuda.intrinsics.layout.mma_layout cuda.intrinsics.layout.utils cuda.intrinsics.macro
    cuda.intrinsics.macro.mma_macro_generator cuda.intrinsics.macro.mma_sp_macro_generator
    rocm.intrinsics rocm.intrinsics.mfma_layout
    rocm.intrinsics.mfma_macro_generator rocm.intrinsics.utils
"""
_OLDER_WARP_MODULES = """
    intrinsics intrinsics.macro_generator intrinsics.mfma_layout intrinsics.mfma_macro_generator
    intrinsics.mma_layout intrinsics.mma_macro_generator intrinsics.mma_sp_macro_generator intrinsics.utils
"""
_LANGUAGE_MODULES = """
    allocate annotations atomic builtin common copy_op customize fill_op gemm_op kernel logical loop
    math_intrinsics proxy reduce_op scan_op symbolics tile_schedule tir tir.op warp_specialize
"""
_SPARSE, _CUTLASS_METADATA = "tilec.utils.sparse", "tilec.utils.cutlass_metadata"
_HELPERS = "tilec.compat.helpers"
_DEVICE = "tilec.compat.device"
_TARGETS = "tilec.compat.targets"
_BUFFERS = "tilec.compat.buffers"
_CACHE = "tilec:disable_cache,enable_cache,is_cache_enabled"
_FP8 = f"{_TARGETS}:determine_fp8_type,determine_torch_fp8_type"
_TIR = (
    "tilec.compat.tir",
    "tilec.language.core.scalars",
    "tilec.language.core.functions",
    "tilec.language.core.vectors",
    "tilec.language.extern.device_functions",
    f"{_LANGUAGE}:PrimExpr,PrimFunc,Var",
)

#: A module has the public names of each source. `module:a,b` takes only those names. The first source wins.
SOURCES: dict[str, tuple[str, ...]] = {
    "tilelang": (f"{_HELPERS}:DataType", f"{_LAYOUTS}:Fragment,Layout", "tilec"),
    "tilelang.autotuner": ("tilec.autotuner",),
    "tilelang.autotuner.capture": ("tilec.autotuner",),
    "tilelang.autotuner.param": ("tilec.autotuner",),
    "tilelang.autotuner.tuner": ("tilec.autotuner",),
    "tilelang.backend.target": (_TARGETS,),
    "tilelang.cache": (_CACHE,),
    "tilelang.carver.arch.driver": (_DEVICE,),
    "tilelang.carver.arch.driver.cuda_driver": (_DEVICE,),
    "tilelang.contrib.nvcc": (_TARGETS,),
    "tilelang.cuda.target": (_TARGETS,),
    "tilelang.cuda.intrinsics.sparse_layout": (
        f"{_SPARSE}:GROUP_CONFIG,get_e_factor,get_e_replicate_factor",
    ),
    "tilelang.engine.param": (f"{_HELPERS}:KernelParam",),
    "tilelang.env": (f"{_HELPERS}:TILELANG_CACHE_DIR", _CACHE),
    "tilelang.jit": ("tilec:JITKernel,compile,jit,par_compile", f"{_HELPERS}:JITImpl"),
    "tilelang.jit.kernel": ("tilec:JITKernel",),
    "tilelang.language": (_EMITTERS, _LANGUAGE),
    "tilelang.language.dtypes": (f"{_HELPERS}:_TORCH_DTYPE_TO_STR", _LANGUAGE),
    "tilelang.language.fp8": (_FP8,),
    "tilelang.language.utils": (_BUFFERS, f"{_LANGUAGE}:index_to_coordinates"),
    "tilelang.layout": (_LAYOUTS, _CUTLASS_METADATA),
    "tilelang.layout.gemm_sp": (_CUTLASS_METADATA,),
    "tilelang.layout.swizzle": (_LAYOUTS,),
    "tilelang.math": ("tilec.math",),
    "tilelang.primitives.gemm.base": (f"{_LANGUAGE}:GemmWarpPolicy",),
    "tilelang.profiler": ("tilec.profiler", "tilec.utils.tensor"),
    "tilelang.profiler.bench": ("tilec.profiler", f"{_HELPERS}:suppress_stdout_stderr"),
    "tilelang.quantize": ("tilec.compat.quantize",),
    "tilelang.rocm.target": (_TARGETS,),
    "tilelang.testing": ("tilec.testing",),
    "tilelang.tileop.base": (f"{_LANGUAGE}:GemmWarpPolicy",),
    "tilelang.transform": ("tilec:PassConfigKey", f"{_HELPERS}:simplify_prim_func"),
    "tilelang.transform.pass_config": ("tilec:PassConfigKey",),
    "tilelang.utils": ("tilec.utils", _FP8, _BUFFERS),
    "tilelang.utils.device": (_DEVICE,),
    "tilelang.utils.language": (_BUFFERS,),
    "tilelang.utils.sparse": (_SPARSE,),
    "tilelang.utils.target": (_TARGETS,),
    "tilelang.utils.tensor": ("tilec.utils.tensor",),
    **dict.fromkeys((f"tilelang.{each}" for each in _WARP_MODULES.split()), (_INTRINSICS, _HOLDERS)),
    **dict.fromkeys(
        (f"tilelang.{each}" for each in _OLDER_WARP_MODULES.split()), (_LEGACY, _INTRINSICS, _HOLDERS)
    ),
    **dict.fromkeys((f"tilelang.language.{each}" for each in _LANGUAGE_MODULES.split()), (_LANGUAGE,)),
    "tilelang.cuda.language": (_EMITTERS, _LANGUAGE),
    "tilelang.rocm.language": (_LANGUAGE,),
    "tilelang.rocm.language.tir": (_LANGUAGE,),
    "tvm": (f"{_HELPERS}:DataType",),
    "tvm.ir": (f"{_LANGUAGE}:PrimExpr",),
    "tvm.runtime": (f"{_HELPERS}:DataType", "tilec.compat.tir:const"),
    "tvm.target": (f"{_TARGETS}:Target",),
    "tvm.testing": ("tilec.testing",),
    **dict.fromkeys(("tvm.ir.op", "tvm.tir.op", "tvm.tirx.op"), (f"{_HELPERS}:Op", *_TIR)),
    "tvm.tir": _TIR,
    "tvm.tirx": _TIR,
}

_WARP_LEVEL = "use the emitters and index functions of tilec.intrinsics, or T.gemm and T.copy"
_INSPECTION = "use kernel.explain() and kernel.asm"

#: Below these modules, every name that `SOURCES` does not give imports, and raises this advice when used.
ADVICE: dict[str, str] = {
    "tilelang.analysis": _INSPECTION,
    "tilelang.carver": "give tilec.autotune a list of configurations",
    "tilelang.contrib": "tilec compiles no C source; kernel.asm has the PTX and the cubin",
    "tilelang.cuda": _WARP_LEVEL,
    "tilelang.engine": "use tilec.compile, and read each stage from kernel.asm",
    "tilelang.intrinsics": _WARP_LEVEL,
    "tilelang.lower": "use tilec.compile, and read each stage from kernel.asm",
    "tilelang.primitives": "use T.gemm",
    "tilelang.quantize": "decode with shifts and T.reinterpret, or declare the tensor as int4 or fp4",
    "tilelang.register_cuda_postproc": "tilec generates no CUDA source; kernel.asm has the PTX",
    "tilelang.rocm": _WARP_LEVEL,
    "tilelang.tileop": "use the operations of tilec.language",
    "tilelang.tools": _INSPECTION,
    "tilelang.transform": "tilec runs its own passes; try them with tile-opt",
    "tilelang.utils": "see tilec.utils",
    "tvm": "tilec is not built on TVM; use the functions of tilec.language",
}
