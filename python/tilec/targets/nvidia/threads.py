"""Instructions that tell threads apart, and that the lanes of a warp run together."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nvvm
from tilec.analysis.tensor_memory import is_in_issuer
from tilec.analysis.threads import first_to_reach
from tilec.ir import build
from tilec.ir.buffers import enum_case
from tilec.ir.walk import integer_attribute, threads_of
from tilec.layout.index import Index, guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.instructions import Instructions
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia.limits import WARP

_SHUFFLE_KINDS = {"index": "idx", "xor": "bfly", "up": "up", "down": "down"}


class ThreadInstructions(Instructions):
    def thread_id(self) -> ir.Value:
        return nvvm.ThreadIdXOp(integer_type(32)).result

    def block_id(self, dim: int) -> ir.Value:
        return (nvvm.BlockIdXOp, nvvm.BlockIdYOp, nvvm.BlockIdZOp)[dim](integer_type(32)).result

    def first_in_warp(self) -> Index:
        return self.builder.variable(self._warp, 0, self.kernel.indices.thread.high // WARP) * WARP

    def warp_barrier(self) -> None:
        nvvm.SyncWarpOp(self.builder.i32(-1))

    def shuffle_xor(self, value: ir.Value, lane_bit: int) -> ir.Value:
        return self._shuffle("xor", value, self.builder.i32(lane_bit), self.builder.i32(-1), WARP)

    def _exit_op(self, op: ir.OpView, frame: Frame) -> None:
        nvvm.Exit()

    def _ballot_op(self, op: ir.OpView, frame: Frame) -> None:
        kind = ir.Attribute.parse("#nvvm<vote_sync_kind ballot>")
        frame.bind(
            op.result,
            nvvm.VoteSyncOp(integer_type(32), frame.value(op.mask), frame.value(op.bit), kind).result,
        )

    def _shuffle_op(self, op: ir.OpView, frame: Frame) -> None:
        value, lane, mask = map(frame.value, (op.value, op.lane, op.mask))
        frame.bind(
            op.result,
            self._shuffle(enum_case(op.mode), value, lane, mask, min(integer_attribute(op, "width"), WARP)),
        )

    def _shuffle(self, mode: str, value: ir.Value, lane: ir.Value, mask: ir.Value, width: int) -> ir.Value:
        builder, bits, i32 = self.builder, value.type.width, integer_type(32)
        clamp = builder.i32((WARP - width) << 8 | (0 if mode == "up" else WARP - 1))
        kind = ir.Attribute.parse(f"#nvvm<shfl_kind {_SHUFFLE_KINDS[mode]}>")
        whole = builder.bitcast(value, integer_type(bits))
        words = (
            builder.unpack(builder.bitcast(whole, ir.VectorType.get([2], i32)))
            if bits > 32
            else [builder.resize(whole, 32)]
        )
        words = [nvvm.ShflOp(i32, mask, word, lane, clamp, kind).result for word in words]
        return builder.bitcast(
            builder.pack(words) if bits > 32 else builder.resize(words[0], bits), value.type
        )

    def _warp_index(self) -> Index:
        """The warp's number within the kernel's threads, or within the group."""
        threads = threads_of(self.kernel.group or self.kernel.op)
        first, last = threads.start // WARP, (threads.stop - 1) // WARP
        return self.builder.variable(self._warp, first, last) - first

    @functools.cached_property
    def _warp(self) -> ir.Value:
        """The warp's number. Taking it from lane 0 tells ptxas that it can live in a uniform register."""
        builder, thread = self.builder, self.kernel.thread_id
        with build.after(thread.owner):
            number = arith.shrui(thread, builder.i32(WARP.bit_length() - 1))
            return self._shuffle("index", number, builder.i32(0), builder.i32(-1), WARP)

    @contextlib.contextmanager
    def _in_one_thread(self, op: ir.OpView) -> Iterator[None]:
        """Runs the body in the thread that starts `op`. After an election its operands stay uniform."""
        kernel, builder = self.kernel, self.builder
        if "per_thread" in op.attributes or is_in_issuer(op):
            yield
        elif kernel.uniformity.is_divergent(op) or kernel.threads < WARP:
            first = first_to_reach(op, kernel.indices, kernel.uniformity)
            with builder.when(builder.compare("eq", kernel.thread_id, first)):
                yield
        else:
            with (
                builder.when(guard([-self._warp_index()])),
                builder.when(nvvm.ElectSyncOp(integer_type(1)).result),
            ):
                yield
