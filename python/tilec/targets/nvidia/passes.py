"""The passes that NVIDIA's GPUs add to the pipeline. Each leaves alone a GPU that lacks its hardware."""

from __future__ import annotations

from tilec.passes.base import CLEAN_UP, Pass, kernel_pass
from tilec.passes.target import TargetPasses
from tilec.targets.nvidia.add_stages import add_stages
from tilec.targets.nvidia.addressed_buffers import pin_addressed_buffers
from tilec.targets.nvidia.cluster.block_copies import select_block_copies
from tilec.targets.nvidia.cluster.enclose_clusters import enclose_clusters
from tilec.targets.nvidia.cluster.lower_multicasts import lower_multicasts
from tilec.targets.nvidia.cluster.pair_blocks import pair_blocks
from tilec.targets.nvidia.cp_async.deepen_pipelines import deepen_pipelines
from tilec.targets.nvidia.cp_async.load_indices import load_indices
from tilec.targets.nvidia.cp_async.overlap_loads import overlap_loads
from tilec.targets.nvidia.cp_async.prefetch_loads import prefetch_loads
from tilec.targets.nvidia.cp_async.select_async_copies import select_async_copies
from tilec.targets.nvidia.cp_async.warm_cache import warm_cache
from tilec.targets.nvidia.cpp.fit_registers import fit_registers
from tilec.targets.nvidia.cpp.inline_calls import inline_calls
from tilec.targets.nvidia.grid_workspace import drop_counter_resets
from tilec.targets.nvidia.hoist_loads import hoist_loads
from tilec.targets.nvidia.round_operands import copy_exact_operands, round_operands
from tilec.targets.nvidia.tma.manual_copies import check_manual_copies
from tilec.targets.nvidia.tma.select_stores import select_bulk_stores
from tilec.targets.nvidia.tma.stage_stores import stage_stores
from tilec.targets.nvidia.tmem.allocate import allocate_tmem
from tilec.targets.nvidia.tmem.await_gemms import await_tmem_gemms
from tilec.targets.nvidia.tmem.place_accumulators import place_accumulators
from tilec.targets.nvidia.tmem.prune_fences import prune_tmem_fences
from tilec.targets.nvidia.tmem.select_copies import select_tmem_copies
from tilec.targets.nvidia.tmem.split_epilogues import split_epilogues
from tilec.targets.nvidia.warp_specialization.add_threads import add_threads
from tilec.targets.nvidia.warp_specialization.allocate_registers import allocate_registers
from tilec.targets.nvidia.warp_specialization.alternate_tiles import alternate_tiles, pass_turns_early
from tilec.targets.nvidia.warp_specialization.deepen_rings import deepen_dense_rings, deepen_rings
from tilec.targets.nvidia.warp_specialization.hoist_fences import hoist_fences
from tilec.targets.nvidia.warp_specialization.merge_channels import merge_channels
from tilec.targets.nvidia.warp_specialization.multicast_loads import multicast_loads
from tilec.targets.nvidia.warp_specialization.persist import persist
from tilec.targets.nvidia.warp_specialization.prune_channel_waits import prune_channel_waits
from tilec.targets.nvidia.warp_specialization.specialize_warps import specialize_warps
from tilec.targets.nvidia.warp_specialization.split_mma_warp import split_mma_warp
from tilec.targets.nvidia.warp_specialization.widen_metadata import widen_metadata
from tilec.targets.nvidia.wgmma.assign_narrow_gemms import assign_narrow_gemms
from tilec.targets.nvidia.wgmma.forward_operands import forward_operands
from tilec.targets.nvidia.wgmma.hand_over_operands import hand_over_operands
from tilec.targets.nvidia.wgmma.hoist_gemms import hoist_gemms
from tilec.targets.nvidia.wgmma.manual_gemms import track_manual_gemms, unroll_manual_gemms
from tilec.targets.nvidia.wgmma.merge_gemms import merge_gemms
from tilec.targets.nvidia.wgmma.overlap_gemms import overlap_gemms
from tilec.targets.nvidia.wgmma.prefetch_scales import prefetch_scales
from tilec.targets.nvidia.wgmma.rotate_loops import rotate_loops
from tilec.targets.nvidia.wgmma.skip_unit_scales import skip_unit_scales
from tilec.targets.nvidia.wgmma.split_products import split_products
from tilec.targets.nvidia.wgmma.swap_operands import swap_operands

PASSES = TargetPasses(
    before_waits=(
        kernel_pass("select-async-copies", select_async_copies, "use cp.async in the author's async scopes"),
    ),
    after_groups=(
        Pass("tile-inline-calls", "compile the calls of C++, and find their effects", inline_calls),
        kernel_pass("lower-multicasts", lower_multicasts, "give a cluster's shared loads their protocol"),
        kernel_pass("unroll-manual-gemms", unroll_manual_gemms, "unroll loops around explicit wgmmas"),
    ),
    choose_threads=(
        kernel_pass("add-threads", add_threads, "add threads against spills, or to fill an idle SM"),
    ),
    after_roles=(
        Pass(
            "tile-drop-counter-resets", "count a grid barrier in the driver's workspace", drop_counter_resets
        ),
        kernel_pass("pair-blocks", pair_blocks, "put a sparse gemm's blocks in clusters that share its B"),
        kernel_pass("enclose-clusters", enclose_clusters, "start and end a cluster's blocks together"),
        kernel_pass(
            "copy-exact-operands", copy_exact_operands, "copy f32 operands that cannot be kept as TF32"
        ),
    ),
    before_gemms=(
        kernel_pass(
            "widen-metadata", widen_metadata, "widen tiles of sparse metadata, so that TMA loads them"
        ),
        kernel_pass("add-stages", add_stages, "deepen the pipelines of blocks that have an SM to themselves"),
        kernel_pass("swap-operands", swap_operands, "transpose the gemms that then suit wgmma, if that pays"),
    ),
    place_accumulators=(
        kernel_pass("place-accumulators", place_accumulators, "move accumulators to tensor memory"),
    ),
    select_copies=(
        kernel_pass(
            "pin-addressed-buffers",
            pin_addressed_buffers,
            "fix the layouts that the author's descriptors rely on",
        ),
        kernel_pass(
            "select-tmem-copies", select_tmem_copies, "lay out fragments for tcgen05.ld and tcgen05.st"
        ),
        kernel_pass(
            "check-manual-copies", check_manual_copies, "emulate explicit TMA copies that TMA cannot do"
        ),
        kernel_pass("specialize-warps", specialize_warps, "move loads to a producer warp that uses TMA"),
        kernel_pass("split-mma-warp", split_mma_warp, "move gemms on the producer's tiles to an MMA warp"),
        kernel_pass("multicast-loads", multicast_loads, "multicast a producer's loads within a cluster"),
        kernel_pass("deepen-rings", deepen_rings, "give a sparse gemm's loads the idle shared memory"),
        kernel_pass("persist", persist, "make the kernel persistent: resident blocks loop over the grid"),
        kernel_pass("merge-channels", merge_channels, "send small tiles in the channels of large ones"),
        kernel_pass(
            "alternate-tiles", alternate_tiles, "let two warpgroups take tiles in turn, for ping-pong"
        ),
        kernel_pass("deepen-dense-rings", deepen_dense_rings, "add the stages that cost no resident block"),
        kernel_pass("select-bulk-stores", select_bulk_stores, "store shared tiles with TMA"),
        kernel_pass("assign-narrow-gemms", assign_narrow_gemms, "give a narrow gemm to one warpgroup"),
    ),
    after_copies=(
        kernel_pass("round-operands", round_operands, "round f32 operands to TF32 as they are stored"),
        kernel_pass("select-block-copies", select_block_copies, "copy between blocks with TMA"),
    ),
    before_layouts=(kernel_pass("split-epilogues", split_epilogues, "read wide accumulators in pieces"),),
    overlap=(
        kernel_pass("fit-registers", fit_registers, "hold calls of C++ to the registers of their fragments"),
        kernel_pass("hoist-loads", hoist_loads, "start later loops' loads at once, into idle registers"),
        kernel_pass(
            "deepen-pipelines", deepen_pipelines, "give double-buffered gemms the idle shared memory"
        ),
        kernel_pass("prefetch-loads", prefetch_loads, "software-pipeline the remaining loads with cp.async"),
        kernel_pass("load-indices", load_indices, "load the indices of pipelined loads a step earlier"),
        kernel_pass("split-products", split_products, "compute a product in pieces that fit in registers"),
        kernel_pass(
            "prefetch-scales", prefetch_scales, "load a step early what a gemm's product is scaled by"
        ),
        kernel_pass("stage-stores", stage_stores, "store accumulators through shared memory and TMA"),
        CLEAN_UP,
        kernel_pass("rotate-loops", rotate_loops, "delay a loop's last gemm by one iteration, for ping-pong"),
        kernel_pass("forward-operands", forward_operands, "take A from the registers that stored it"),
        kernel_pass("hand-over-operands", hand_over_operands, "pass computed operands through channels"),
        kernel_pass("skip-unit-scales", skip_unit_scales, "skip scaling an accumulator by ones"),
        kernel_pass("hoist-gemms", hoist_gemms, "start each wgmma before the work that it does not need"),
        kernel_pass("overlap-gemms", overlap_gemms, "await each wgmma as late as possible"),
        kernel_pass("pass-turns-early", pass_turns_early, "end a turn before its last gemms are awaited"),
        kernel_pass("overlap-loads", overlap_loads, "use cp.async outside pipelines, and await it late"),
        kernel_pass("warm-cache", warm_cache, "prefetch to L2 for loads that the block would wait for"),
        kernel_pass(
            "track-manual-gemms", track_manual_gemms, "find the wgmmas that each explicit wait completes"
        ),
        kernel_pass(
            "await-tmem-gemms", await_tmem_gemms, "await tcgen05 gemms before their operands are reused"
        ),
    ),
    allocate=(kernel_pass("allocate-tmem", allocate_tmem, "give each buffer in tensor memory its columns"),),
    after_barriers=(
        kernel_pass("hoist-fences", hoist_fences, "run the fence that a release needs under a gemm"),
        kernel_pass("merge-gemms", merge_gemms, "make one gemm of two that a branch chooses between"),
        kernel_pass(
            "prune-channel-waits", prune_channel_waits, "remove redundant waits and fences at channels"
        ),
        kernel_pass(
            "prune-tmem-fences", prune_tmem_fences, "remove redundant waits and fences at tensor memory"
        ),
        kernel_pass("allocate-registers", allocate_registers, "divide the registers among partitions"),
    ),
)
