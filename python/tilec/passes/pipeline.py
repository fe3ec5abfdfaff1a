"""The passes from traced `tile` IR to per-thread code, in order.

Each phase ends with a check of its postcondition. `own` holds the passes that the target adds.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilec.passes import postconditions
from tilec.passes.base import CLEAN_UP, Pass, kernel_pass
from tilec.passes.expand import expand
from tilec.passes.expand.select_registers import select_registers
from tilec.passes.layout.defer_sums import defer_sums
from tilec.passes.layout.infer_layouts import infer_layouts
from tilec.passes.layout.skip_masks import skip_masks
from tilec.passes.memory.allocate_shared import allocate_shared
from tilec.passes.memory.merge_fragments import merge_fragments
from tilec.passes.normalize.apply_assumptions import apply_assumptions
from tilec.passes.normalize.apply_schedules import apply_schedules
from tilec.passes.normalize.assign_fragment_owners import assign_fragment_owners
from tilec.passes.normalize.bind_waits import bind_waits
from tilec.passes.normalize.check_instructions import check_instructions
from tilec.passes.normalize.check_uniformity import check_uniformity
from tilec.passes.normalize.decompose import decompose
from tilec.passes.normalize.find_unset_reads import find_unset_reads
from tilec.passes.normalize.flatten_dynamic_shared import flatten_dynamic_shared
from tilec.passes.normalize.fold_conditions import fold_conditions
from tilec.passes.normalize.form_groups import form_groups
from tilec.passes.normalize.forward_variables import forward_variables
from tilec.passes.normalize.hoist_tensors import hoist_tensors
from tilec.passes.normalize.merge_stores import merge_stores
from tilec.passes.normalize.normalize_loops import normalize_loops
from tilec.passes.normalize.privatize_locals import privatize_locals
from tilec.passes.normalize.promote_accumulators import promote_accumulators
from tilec.passes.normalize.rasterize import rasterize
from tilec.passes.normalize.resolve_group_barriers import resolve_group_barriers
from tilec.passes.normalize.separate_roles import separate_roles
from tilec.passes.normalize.share_uniform_loops import share_uniform_loops
from tilec.passes.normalize.structure_exits import structure_exits
from tilec.passes.schedule.apply_layouts import apply_layouts, pin_layouts
from tilec.passes.schedule.decode_scales import decode_scales
from tilec.passes.schedule.decompress_gemms import decompress_gemms
from tilec.passes.schedule.drop_dead_loads import drop_dead_loads
from tilec.passes.schedule.forward_tables import forward_tables
from tilec.passes.schedule.join_loads import join_loads
from tilec.passes.schedule.lower_copies import lower_copies
from tilec.passes.schedule.schedulers import schedule_pieces
from tilec.passes.schedule.select_gemms import select_gemms
from tilec.passes.schedule.split_k import split_k
from tilec.passes.schedule.split_loads import split_loads
from tilec.passes.schedule.stage_raw_loads import stage_raw_loads
from tilec.passes.sync.insert_barriers import insert_barriers
from tilec.passes.sync.join_reductions import join_reductions
from tilec.passes.sync.prune_barriers import prune_barriers
from tilec.passes.target import Target, TargetPasses
from tilec.passes.verify.check_program import check_program

CHECK_PROGRAM = Pass(
    "tile-check-program", "refuse IR that is not a traced program, or is past a limit", check_program
)
EXPAND = Pass("tile-expand", "make each kernel a function of per-thread code", expand)


def passes_for(target: Target) -> Sequence[Pass]:
    return _pipeline(target.passes)


@functools.cache
def _pipeline(own: TargetPasses) -> Sequence[Pass]:
    return (
        # Verify.
        CHECK_PROGRAM,
        # Normalize. Groups come early, because later passes ask how many threads run an op.
        Pass("tile-apply-assumptions", "check assumptions on the host, or believe them", apply_assumptions),
        kernel_pass(
            "flatten-dynamic-shared",
            flatten_dynamic_shared,
            "give shared buffers of run-time size one dimension",
        ),
        kernel_pass(
            "apply-schedules", apply_schedules, "reorder and skew the loops that have a manual schedule"
        ),
        kernel_pass("find-unset-reads", find_unset_reads, "mark the registers that are read before a write"),
        kernel_pass("fold-conditions", fold_conditions, "fold the conditions that integer ranges decide"),
        kernel_pass("hoist-tensors", hoist_tensors, "move tensor descriptions from the kernel to the host"),
        CLEAN_UP,
        kernel_pass("check-instructions", check_instructions, "refuse instructions that the target lacks"),
        *own.before_waits,
        kernel_pass("bind-waits", bind_waits, "attach to each explicit wait the buffers that it completes"),
        kernel_pass("form-groups", form_groups, "turn branches on the thread index into thread groups"),
        kernel_pass(
            "resolve-group-barriers", resolve_group_barriers, "decide whom a barrier in a group waits for"
        ),
        kernel_pass("structure-exits", structure_exits, "turn a whole block's early return into branches"),
        *own.after_groups,
        CLEAN_UP,
        kernel_pass("promote-accumulators", promote_accumulators, "move shared accumulators to fragments"),
        kernel_pass(
            "assign-fragment-owners", assign_fragment_owners, "give each fragment to one thread group"
        ),
        kernel_pass(
            "check-uniformity", check_uniformity, "refuse tile operations under divergent control flow"
        ),
        *own.choose_threads,
        kernel_pass("pin-layouts", pin_layouts, "lay out the fragments whose registers the author names"),
        kernel_pass("separate-roles", separate_roles, "give each group its own copy of the loops around it"),
        *own.after_roles,
        kernel_pass(
            "forward-variables", forward_variables, "replace loads of variables by their known values"
        ),
        kernel_pass(
            "privatize-locals", privatize_locals, "declare scratch arrays where they are overwritten"
        ),
        kernel_pass("rasterize", rasterize, "reorder the grid into bands, for reuse in the L2 cache"),
        kernel_pass("decompose", decompose, "reduce scans, reductions and copies to their simplest forms"),
        kernel_pass(
            "share-uniform-loops", share_uniform_loops, "share out stores that all threads would make"
        ),
        kernel_pass("normalize-loops", normalize_loops, "make parallel loops static and independent"),
        kernel_pass("merge-stores", merge_stores, "make one store of those in both arms of a branch"),
        postconditions.NORMALIZED,
        # Schedule. Gemms come before copies, because they choose the swizzle of their shared buffers.
        kernel_pass("decompress-gemms", decompress_gemms, "emulate the sparse gemms that the target lacks"),
        kernel_pass("drop-dead-loads", drop_dead_loads, "remove copies to shared memory that nothing reads"),
        kernel_pass(
            "forward-tables", forward_tables, "read the indices of pipelined loads from their tensors"
        ),
        kernel_pass("join-loads", join_loads, "make one parallel loop of a nest that a pipeline loads by"),
        kernel_pass("split-loads", split_loads, "give each buffer that a pipeline loads its own loop"),
        CLEAN_UP,
        kernel_pass("stage-raw-loads", stage_raw_loads, "split a pipeline's loads from their conversions"),
        *own.before_gemms,
        kernel_pass("split-k", split_k, "let several blocks share a loop that only adds to accumulators"),
        *own.place_accumulators,
        kernel_pass("decode-scales", decode_scales, "emulate the block-scaled gemms that the target lacks"),
        kernel_pass("select-gemms", select_gemms, "choose matrix instructions and their operands' layouts"),
        *own.select_copies,
        kernel_pass("schedule-pieces", schedule_pieces, "give each piece of a tile a block of its own"),
        kernel_pass("apply-layouts", apply_layouts, "use the author's layouts where nothing needs another"),
        kernel_pass("lower-copies", lower_copies, "turn the remaining copies and fills into parallel loops"),
        *own.after_copies,
        CLEAN_UP,
        postconditions.SCHEDULED,
        # Layout, while each loop body still appears once.
        *own.before_layouts,
        kernel_pass("infer-layouts", infer_layouts, "lay out fragments and parallel loops"),
        kernel_pass("defer-sums", defer_sums, "move a sum's exchange between threads out of its loop"),
        kernel_pass("skip-masks", skip_masks, "skip the masks and fills that an iteration does not need"),
        postconditions.LAID_OUT,
        # Overlap. How to hide latency depends on the hardware, so all of these passes are the target's.
        *own.overlap,
        postconditions.OVERLAPPED,
        # Memory.
        *own.allocate,
        kernel_pass("allocate-shared", allocate_shared, "give each shared buffer its offset"),
        postconditions.ALLOCATED,
        # Sync. It follows allocation, because buffers that share bytes have hazards too.
        kernel_pass("join-reductions", join_reductions, "let neighbouring reductions share a barrier"),
        kernel_pass("insert-barriers", insert_barriers, "insert barriers, waits and fences at hazards"),
        kernel_pass("prune-barriers", prune_barriers, "remove redundant barriers and waits"),
        *own.after_barriers,
        kernel_pass("merge-fragments", merge_fragments, "give disjoint groups' fragments the same registers"),
        postconditions.SYNCHRONIZED,
        # Expand. It comes last, because it multiplies the ops that a pass would have to visit.
        EXPAND,
        CLEAN_UP,
        # After the last clean-up, which would remove the loads that it leaves for the simulator.
        Pass(
            "tile-select-registers",
            "index small arrays with selects, to keep them in registers",
            select_registers,
        ),
        postconditions.EXPANDED,
    )
