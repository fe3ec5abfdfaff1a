"""Ping-pong between tiles: two consumer warpgroups take a persistent kernel's tiles alternately.

They take turns at the main loop, so one's epilogue hides under the other's gemms:

    first     main loop 0 | epilogue 0  .......  | main loop 2 | epilogue 2
    second    ........... | main loop 1          | epilogue 1  ...

Each is a replica of the consumer, with one warpgroup's threads and its own fragments and shared buffers. The
rings are common, and the producer is unchanged: the turns have its slots received in the order of the tiles.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.pressure import Pressure
from tilec.analysis.shared_memory import dynamic_buffers
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, scope_of
from tilec.ir.integers import Integer
from tilec.ir.partitions import CONSUMER, PRODUCER, with_role
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    blocks,
    body,
    integer_attribute,
    preceding,
    set_integer_attribute,
    statements,
    terminator,
    thread_count,
    walk,
)
from tilec.passes.schedule.select_gemms import select_gemms
from tilec.passes.settings import Settings
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import WARPGROUP, limits_of
from tilec.targets.nvidia.warp_specialization.add_threads import is_for_any_threads
from tilec.targets.nvidia.warp_specialization.main_loops import final_bytes, main_loop, products_of
from tilec.targets.nvidia.warp_specialization.ping_pong_costs import check_ping_pong_pays

_REPLICAS = 2
#: What a consumer needs besides its fragments, if its loop only starts gemms.
_OTHER_REGISTERS = 32
#: The ops that a consumer may have by now, which do the same for any number of threads.
_SCHEDULED = ("partition", "scheduler", "receive", "slot", "release", "add_pieces")
_UNCOUNTED = (*_SCHEDULED, "barrier", "clip", "pdl_sync", "pdl_trigger")


def alternate_tiles(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that gemms have their instructions, and that nothing else has a layout yet."""
    consumer = with_role(kernel, CONSUMER)
    if not settings.options.ping_pong or consumer is None or not kernel.persistent:
        return
    # Only a warpgroup that never stops for other work can keep the tensor cores busy by itself.
    if (loop := main_loop(consumer)) is None or not all(map(_runs_by_itself, products_of(loop))):
        return
    try:
        _check_suits_one_warpgroup(kernel, consumer)
        if final_bytes(consumer, _REPLICAS) > settings.target.shared_bytes:
            raise Declined("shared memory has no room for the buffers of two epilogues")
        check_ping_pong_pays(consumer, loop, final_bytes(consumer), limits_of(settings))
    except Declined as reason:
        build.remark(kernel, f"warpgroups do not take tiles in turn, because {reason}")
        return

    who = "the two warpgroups" if thread_count(consumer) > WARPGROUP else "the warpgroup and a second one"
    build.remark(kernel, f"ping-pong: {who} take tiles in turn, to hide each other's epilogues")
    _replicate(kernel, consumer, settings)
    _alternate(consumer)


def _runs_by_itself(op: ir.OpView) -> bool:
    return op.name == "tile.gemm" and is_async_gemm(op) and scope_of(op.a) == SHARED


def _check_suits_one_warpgroup(kernel: ir.OpView, consumer: ir.OpView) -> None:
    threads = thread_count(consumer)
    if threads > _REPLICAS * WARPGROUP:
        raise Declined(f"the kernel has more than {_REPLICAS}")
    if not is_for_any_threads(consumer, besides=_UNCOUNTED) or dynamic_buffers(kernel):
        raise Declined("the program may depend on its threads' numbers")
    needed = Pressure(kernel).peak() * threads // WARPGROUP
    if needed + _OTHER_REGISTERS > occupancy.most_consumer_registers(kernel, _REPLICAS * WARPGROUP):
        raise Declined(f"one would need {needed} registers for a whole tile")


def _replicate(kernel: ir.OpView, consumer: ir.OpView, settings: Settings) -> None:
    is_halved = thread_count(consumer) > WARPGROUP
    for op in (kernel, consumer):
        set_integer_attribute(op, "threads", WARPGROUP)
    set_integer_attribute(consumer, "replicas", _REPLICAS)
    set_integer_attribute(with_role(kernel, PRODUCER), "first", _REPLICAS * WARPGROUP)
    if is_halved:
        for op in walk(consumer, "tile.alloc"):
            if scope_of(op.result) == FRAGMENT and "layout" in op.attributes:
                del op.attributes["layout"]
        select_gemms(kernel, settings)


def _alternate(consumer: ir.OpView) -> None:
    """Both replicas go through all the tiles, whatever the policy, and each skips the other's."""
    (scheduler,) = walk(consumer, "tile.scheduler")
    work = statements(body(scheduler))
    channels = list(dict.fromkeys(op.channel for op in walk(consumer, "tile.receive")))
    turns = _Turns(channels, integer_attribute(consumer, "barrier") + _REPLICAS)
    with build.before(scheduler):
        replica = Integer(tile.replica_id())
        owner = build.alloc("whose tile", [], replica.value.type, LOCAL)
        tile.StoreOp(i32(0), owner, [])
        with build.when((replica > _REPLICAS - 2).test):
            turns.end()
    with build.before(terminator(body(scheduler)), scheduler.location):
        current = build.load(owner, [])
        tile.StoreOp(((Integer(current) + 1) % _REPLICAS).value, owner, [])
        with build.when(arith.cmpi(arith.CmpIPredicate.eq, current, replica.value)) as own:
            build.move_to_end(work, body(own))
    turns.enclose_receives(body(own))


class _Turns:
    def __init__(self, channels: list[ir.Value], barrier: int) -> None:
        self._channels, self._barrier = channels, barrier

    def begin(self) -> None:
        tile.TakeTurnOp(self._channels, self._barrier)

    def end(self) -> None:
        tile.PassTurnOp(self._channels, self._barrier)

    def enclose_receives(self, block: ir.Block) -> None:
        """Gives each path through `block` exactly one turn, as short as it can be."""
        ops = [op for op in statements(block) if walk(op, "tile.receive")]
        if len(ops) == 1 and ops[0].name == "scf.if":
            if not ops[0].regions[1].blocks:
                scf.YieldOp([], ip=ir.InsertionPoint(ops[0].regions[1].blocks.append()))
            for side in blocks(ops[0]):
                self.enclose_receives(side)
            return
        with build.before(ops[0] if ops else terminator(block)):
            self.begin()
        with build.after(ops[-1]) if ops else build.before(terminator(block)):
            self.end()


def pass_turns_early(kernel: ir.OpView, settings: Settings) -> None:
    """A warpgroup passes the turn before it awaits its last gemms, so that the tensor cores never drain."""
    for op in walk(kernel, "tile.pass_turn"):
        last = next((each for each in preceding(op) if walk(each, "tile.receive")), None)
        if last is not None:
            op.move_after(last)
