"""TileLang's `pass_configs` and `compile_flags`, and the compiler options that they select."""

from __future__ import annotations

import enum
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilec.frontend.source import error

if TYPE_CHECKING:
    from tilec.compiler import Options


class PassConfigKey(enum.StrEnum):
    """The keys of `pass_configs`. Their strings work as well."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TILEC_DISABLE_PERSISTENCE = "tilec.disable_persistence"
    TILEC_DISABLE_DYNAMIC_SCHEDULING = "tilec.disable_dynamic_scheduling"
    TILEC_DISABLE_STREAM_K = "tilec.disable_stream_k"
    TILEC_DISABLE_PING_PONG = "tilec.disable_ping_pong"
    TILEC_DISABLE_LOOP_ROTATION = "tilec.disable_loop_rotation"
    TILEC_DISABLE_GEMM_SCHEDULING = "tilec.disable_gemm_scheduling"
    TILEC_DISABLE_OPERAND_SWAPPING = "tilec.disable_operand_swapping"
    TILEC_DISABLE_MASK_SKIPPING = "tilec.disable_mask_skipping"
    TILEC_DISABLE_DEFERRED_SUMS = "tilec.disable_deferred_sums"
    TILEC_DISABLE_ADDED_THREADS = "tilec.disable_added_threads"
    TILEC_DISABLE_ADDED_STAGES = "tilec.disable_added_stages"
    TILEC_DISABLE_BATCHED_LOADS = "tilec.disable_batched_loads"
    TILEC_DISABLE_TENSOR_MEMORY = "tilec.disable_tensor_memory"
    TILEC_DISABLE_ISSUER = "tilec.disable_issuer"
    TILEC_DISABLE_MULTICAST = "tilec.disable_multicast"
    TILEC_DISABLE_TF32_ROUNDING = "tilec.disable_tf32_rounding"

    # The rest steer parts of TileLang that tilec does not have. They are accepted and change nothing.
    ARITH_Z3_RLIMIT = "arith.z3_rlimit"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
    TIR_ADD_LOWER_PASS = "tirx.add_lower_pass"
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TIR_ENABLE_DEBUG = "tirx.enable_debug"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_NOALIAS = "tirx.noalias"
    TIR_SIMPLIFY = "tirx.Simplify"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TL_AST_PRINT_ENABLE = "tl.ast_print_enable"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_CPU_PARALLEL = "tl.cpu_parallel"
    TL_CPU_PARALLEL_MIN_TRIP = "tl.cpu_parallel_min_trip"
    TL_CUDA_COMPILER = "tl.cuda_compiler"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_DUMP_IR_DIR = "tl.dump_ir_path"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_DUMP_IR = "tl.enable_dump_ir"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_ENABLE_REDUCER_PLAN_VERBOSE = "tl.enable_reducer_plan_verbose"
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = "tl.enable_vectorize_planner_verbose"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS = "tl.if_stmt_binding_inline_replayable_binds"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE = "tl.loop_unswitching_allow_non_trivial_else"
    TL_PASS_PROFILE = "tl.pass_profile"
    TL_PASS_PROFILE_THRESHOLD_MS = "tl.pass_profile_threshold_ms"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_REDUCER_FORCE_BASELINE = "tl.reducer_force_baseline"
    TL_SIMPLIFY = "tl.Simplify"
    TL_SIMPLIFY_APPLY_CONSTRAINTS_TO_BOOLEAN_BRANCHES = "apply_constraints_to_boolean_branches"
    TL_SIMPLIFY_CONVERT_BOOLEAN_TO_AND_OF_ORS = "convert_boolean_to_and_of_ors"
    TL_SIMPLIFY_ENABLE_LET_INLINE = "enable_simplify_let_inline"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_PROVE_CONDITIONAL = "propagate_knowns_to_prove_conditional"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_SIMPLIFY_EXPRESSIONS = "propagate_knowns_to_simplify_expressions"
    TL_SIMPLIFY_TRANSITIVELY_PROVE_INEQUALITIES = "transitively_prove_inequalities"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"


_FAST_MATH_FLAGS = {"--use_fast_math", "-use_fast_math"}


def options_from(
    pass_configs: Mapping[str, Any], compile_flags: Sequence[str] | str | None, text: str = ""
) -> Options:
    """The flags are nvcc's. But for `--use_fast_math`, they bear only on the C++ that `text` calls."""
    from tilec.compiler import Options, headers

    for key in pass_configs:
        # Older releases of TileLang had more keys, in these namespaces.
        if key not in list(PassConfigKey) and not str(key).startswith(("tl.", "tir.", "tirx.")):
            raise error(f"{key!r} is not a key of pass_configs; see tilec.PassConfigKey")

    flags = [*_words(pass_configs.get(PassConfigKey.TL_DEVICE_COMPILE_FLAGS)), *_words(compile_flags)]
    for_cpp = headers.read_flags(flags) if headers.CALL in text else ()
    return Options(
        compile_flags=for_cpp,
        headers=headers.read_headers(text, for_cpp) if headers.CALL in text else (),
        fast_math=bool(pass_configs.get(PassConfigKey.TL_ENABLE_FAST_MATH) or _FAST_MATH_FLAGS & {*flags}),
        warp_specialization=not pass_configs.get(PassConfigKey.TL_DISABLE_WARP_SPECIALIZED),
        bulk_copies=not pass_configs.get(PassConfigKey.TL_DISABLE_TMA_LOWER),
        async_loads=bool(pass_configs.get(PassConfigKey.TL_ENABLE_ASYNC_COPY, True)),
        ping_pong=not pass_configs.get(PassConfigKey.TILEC_DISABLE_PING_PONG),
        loop_rotation=not pass_configs.get(PassConfigKey.TILEC_DISABLE_LOOP_ROTATION),
        gemm_scheduling=not pass_configs.get(PassConfigKey.TILEC_DISABLE_GEMM_SCHEDULING),
        operand_swapping=not pass_configs.get(PassConfigKey.TILEC_DISABLE_OPERAND_SWAPPING),
        added_threads=not pass_configs.get(PassConfigKey.TILEC_DISABLE_ADDED_THREADS),
        added_stages=not pass_configs.get(PassConfigKey.TILEC_DISABLE_ADDED_STAGES),
        batched_loads=not pass_configs.get(PassConfigKey.TILEC_DISABLE_BATCHED_LOADS),
        tensor_memory=not pass_configs.get(PassConfigKey.TILEC_DISABLE_TENSOR_MEMORY),
        issuer=not pass_configs.get(PassConfigKey.TILEC_DISABLE_ISSUER),
        multicast=not pass_configs.get(PassConfigKey.TILEC_DISABLE_MULTICAST),
        mask_skipping=not pass_configs.get(PassConfigKey.TILEC_DISABLE_MASK_SKIPPING),
        deferred_sums=not pass_configs.get(PassConfigKey.TILEC_DISABLE_DEFERRED_SUMS),
        persistence=not pass_configs.get(PassConfigKey.TILEC_DISABLE_PERSISTENCE),
        dynamic_scheduling=not pass_configs.get(PassConfigKey.TILEC_DISABLE_DYNAMIC_SCHEDULING),
        stream_k=not pass_configs.get(PassConfigKey.TILEC_DISABLE_STREAM_K),
        tf32_rounding=not pass_configs.get(PassConfigKey.TILEC_DISABLE_TF32_ROUNDING),
        barriers=not pass_configs.get(PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC),
        bounds_checks=not pass_configs.get(PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS),
        shared_plan=bool(pass_configs.get(PassConfigKey.TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS)),
    )


def _words(flags: Sequence[str] | str | None) -> list[str]:
    """An entry may hold several flags, as a shell would take them. One that names a path stays whole."""
    entries = [flags] if isinstance(flags, str) else map(str, flags or ())
    return [word for entry in entries for word in ([entry] if _is_path(entry) else _split(entry))]


def _is_path(entry: str) -> bool:
    return os.path.exists(entry.removeprefix("-I"))


def _split(entry: str) -> list[str]:
    try:
        return shlex.split(entry)
    except ValueError:  # A quotation mark is not closed.
        return entry.split()
