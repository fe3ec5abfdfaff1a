"""The passes from traced `tile` IR to per-thread code, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.passmanager import PassManager
from tilec.ir.walk import walk
from tilec.passes.add_threads import add_threads
from tilec.passes.allocate_shared import allocate_shared
from tilec.passes.allocate_tmem import allocate_tmem
from tilec.passes.apply_layouts import apply_layouts, pin_layouts
from tilec.passes.apply_schedules import apply_schedules
from tilec.passes.await_tmem_gemms import await_tmem_gemms
from tilec.passes.bind_waits import bind_waits
from tilec.passes.bulk_stores import select_bulk_stores
from tilec.passes.check_instructions import check_instructions
from tilec.passes.check_kernels import check_kernel
from tilec.passes.check_program import check_program
from tilec.passes.decode_scales import decode_scales
from tilec.passes.decompose import decompose
from tilec.passes.defer_sums import defer_sums
from tilec.passes.enclose_clusters import enclose_clusters
from tilec.passes.expand import expand
from tilec.passes.fold_conditions import fold_conditions
from tilec.passes.form_groups import form_groups
from tilec.passes.hoist_tensors import hoist_tensors
from tilec.passes.home_fragments import home_fragments
from tilec.passes.infer_layouts import infer_layouts
from tilec.passes.insert_barriers import insert_barriers
from tilec.passes.issue_gemms import issue_gemms
from tilec.passes.lower_copies import lower_copies
from tilec.passes.manual_copies import check_manual_copies
from tilec.passes.manual_gemms import track_manual_gemms, unroll_manual_gemms
from tilec.passes.multicast_loads import multicast_loads
from tilec.passes.normalize_loops import normalize_loops
from tilec.passes.overlap_gemms import overlap_gemms
from tilec.passes.overlap_loads import overlap_loads
from tilec.passes.persist import persist
from tilec.passes.place_accumulators import place_accumulators
from tilec.passes.prefetch_loads import prefetch_loads
from tilec.passes.prefetch_registers import prefetch_registers
from tilec.passes.prune_barriers import prune_barriers
from tilec.passes.prune_tmem_fences import prune_tmem_fences
from tilec.passes.rasterize import rasterize
from tilec.passes.rotate_loops import rotate_loops
from tilec.passes.round_operands import copy_exact_operands, round_operands
from tilec.passes.select_gemms import select_gemms
from tilec.passes.separate_roles import separate_roles
from tilec.passes.settings import Settings
from tilec.passes.share_registers import share_registers
from tilec.passes.skip_masks import skip_masks
from tilec.passes.specialize_warps import specialize_warps
from tilec.passes.split_epilogues import split_epilogues
from tilec.passes.stage_stores import stage_stores
from tilec.passes.tmem_copies import select_tmem_copies

Rewrite = Callable[[ir.OpView, Settings], None]


@dataclass(frozen=True)
class Pass:
    """`name` is its flag in `tile-opt`, and `run` takes a module."""

    name: str
    summary: str
    run: Rewrite


def upstream(*pipelines: str) -> Rewrite:
    """Verifies between `pipelines`, and not within one, where that would cost as much as the passes."""

    def run(module: ir.OpView, settings: Settings) -> None:
        for number, pipeline in enumerate(pipelines):
            if number:
                module.operation.verify()
            passes = PassManager.parse(f"builtin.module({pipeline})")
            passes.enable_verifier(False)
            passes.run(module.operation)

    return run


def _on_kernels(rewrite: Rewrite) -> Rewrite:
    def run(module: ir.OpView, settings: Settings) -> None:
        for kernel in walk(module, "tile.kernel"):
            rewrite(kernel, settings)

    return run


def _pass(name: str, rewrite: Rewrite, summary: str) -> Pass:
    return Pass(f"tile-{name}", summary, _on_kernels(rewrite))


CLEAN_UP = Pass("tile-clean-up", "fold, and remove repeated and dead ops", upstream("canonicalize,cse"))

PIPELINE = (
    Pass("tile-check-program", "refuse what no trace gives, and what is past a limit", check_program),
    _pass("apply-schedules", apply_schedules, "reorder and skew the loops that have a manual schedule"),
    _pass("fold-conditions", fold_conditions, "decide the branches that ranges decide"),
    _pass("hoist-tensors", hoist_tensors, "describe tensors on the host"),
    CLEAN_UP,
    _pass("check-instructions", check_instructions, "refuse instructions that the target lacks"),
    _pass("bind-waits", bind_waits, "give the author's waits the buffers that they complete"),
    _pass("form-groups", form_groups, "make groups of the branches on the thread's number"),
    _pass(
        "unroll-manual-gemms", unroll_manual_gemms, "unroll the loops around gemms that their author awaits"
    ),
    CLEAN_UP,
    _pass("home-fragments", home_fragments, "give each fragment to one group"),
    _pass("check", check_kernel, "refuse tile operations that threads disagree on"),
    _pass("add-threads", add_threads, "double the threads of a kernel whose accumulators would spill"),
    _pass("pin-layouts", pin_layouts, "lay out the fragments whose registers the author names"),
    _pass("separate-roles", separate_roles, "give each group its own copy of the loops around it"),
    _pass("enclose-clusters", enclose_clusters, "keep blocks that signal to each other alive together"),
    _pass("rasterize", rasterize, "start blocks in bands"),
    _pass("copy-exact-operands", copy_exact_operands, "copy the f32 operands that cannot be kept as TF32"),
    _pass("decompose", decompose, "reduce tile operations to their simplest forms"),
    _pass("normalize-loops", normalize_loops, "make parallel loops static and independent"),
    # Schedule. The copy engine needs the shared layouts that gemms choose, but no fragment's.
    _pass("place-accumulators", place_accumulators, "move accumulators to tensor memory"),
    _pass("decode-scales", decode_scales, "make plain gemms of block-scaled ones that the target lacks"),
    _pass("select-gemms", select_gemms, "choose matrix instructions and their layouts"),
    _pass("select-tmem-copies", select_tmem_copies, "lay out the fragments that meet tensor memory"),
    _pass(
        "check-manual-copies", check_manual_copies, "have threads make the bulk copies that must be theirs"
    ),
    _pass("specialize-warps", specialize_warps, "move loads to a producer"),
    _pass("issue-gemms", issue_gemms, "move gemms on the producer's tiles to an issuer"),
    _pass("multicast-loads", multicast_loads, "share a producer's loads within a cluster"),
    _pass("persist", persist, "loop over the grid within resident blocks"),
    _pass("select-bulk-stores", select_bulk_stores, "store shared tiles with the copy engine"),
    _pass("apply-layouts", apply_layouts, "use the author's layouts where nothing needs another"),
    _pass("lower-copies", lower_copies, "turn copies and fills into parallel loops"),
    _pass("round-operands", round_operands, "round f32 operands to TF32 on their way to memory"),
    CLEAN_UP,
    # Lay out, while each loop body still appears once.
    _pass("split-epilogues", split_epilogues, "take wide tiles out of tensor memory in pieces"),
    _pass("infer-layouts", infer_layouts, "lay out fragments and parallel loops"),
    _pass("defer-sums", defer_sums, "exchange a loop's sums between threads only after it"),
    _pass("skip-masks", skip_masks, "drop the masks and fills that a step does not need"),
    _pass("prefetch-loads", prefetch_loads, "software-pipeline the remaining loads"),
    _pass("prefetch-registers", prefetch_registers, "or, without asynchronous copies, load into registers"),
    _pass("stage-stores", stage_stores, "store accumulators through shared memory"),
    CLEAN_UP,
    _pass("rotate-loops", rotate_loops, "delay a loop's last gemm by one iteration"),
    _pass("overlap-gemms", overlap_gemms, "await asynchronous gemms late"),
    _pass("overlap-loads", overlap_loads, "make the remaining loads asynchronous, and await them late"),
    _pass("track-manual-gemms", track_manual_gemms, "find what the author's waits complete"),
    _pass("await-tmem-gemms", await_tmem_gemms, "keep operands in use until their gemms have finished"),
    _pass("allocate-tmem", allocate_tmem, "place buffers in tensor memory"),
    # Hazards are between bytes, so barriers come after allocation.
    _pass("allocate-shared", allocate_shared, "place shared buffers"),
    _pass("insert-barriers", insert_barriers, "order accesses to memory"),
    _pass("prune-barriers", prune_barriers, "drop the barriers, waits and fences that a neighbour covers"),
    _pass("prune-tmem-fences", prune_tmem_fences, "and those around tensor memory"),
    _pass("share-registers", share_registers, "move registers from a group that only loads"),
    Pass("tile-expand", "make each kernel a function of per-thread code", expand),
    CLEAN_UP,
)
