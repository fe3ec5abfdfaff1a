"""The state of one kernel's expansion for AMD, and the instructions that general rules ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.analysis.declined import Declined
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.layout.index import Guard, Index
from tilec.passes.expand import small_floats
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.instructions import Instructions, MaskedAccess
from tilec.passes.expand.kernel import Kernel, Rules
from tilec.passes.expand.memory import GlobalMemory
from tilec.targets.amd import barriers, buffers
from tilec.targets.amd.chips import WARP, WAVE, Chip
from tilec.targets.amd.occupancy import waves_per_simd
from tilec.targets.amd.waves import converge, rocdl

rule = Rules()


class AmdInstructions(Instructions):
    global_space, shared_space = 1, 3
    isa, rules = "amdgcn", rule

    def __init__(self, kernel: Kernel, chip: Chip) -> None:
        super().__init__(kernel)
        self.chip = chip

    def thread_id(self) -> ir.Value:
        return rocdl("workitem.id.x", integer_type(32))

    def block_id(self, dim: int) -> ir.Value:
        return rocdl(f"workgroup.id.{'xyz'[dim]}", integer_type(32))

    def barrier(self) -> None:
        if self.kernel.partition is None:
            barriers.meet_all()
        else:
            barriers.expand_numbered(self.kernel, self.kernel.partition)

    def warp_barrier(self) -> None:
        llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="wavefront")
        converge()
        llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="wavefront")

    def shuffle_xor(self, value: ir.Value, lane_bit: int) -> ir.Value:
        if lane_bit >= WARP:
            return self.read_lane(value, self.builder.arithmetic("xori", self.kernel.thread_id, lane_bit))
        # The pattern holds masks of five bits, which the lane's number is and-ed, or-ed and xor-ed with.
        pattern = self.builder.i32(lane_bit << 10 | WARP - 1)
        return self._by_words(value, lambda word: rocdl("ds_swizzle", word.type, word, pattern))

    def start(self) -> None:
        barriers.clear_counters(self.kernel)

    def finish(self, function: ir.OpView) -> int:
        threads = self.kernel.threads
        function.attributes["rocdl.kernel"] = ir.UnitAttr.get()
        function.attributes["rocdl.reqd_work_group_size"] = ir.DenseI32ArrayAttr.get([threads, 1, 1])
        function.attributes["rocdl.flat_work_group_size"] = ir.StringAttr.get(f"{threads},{threads}")
        if waves := waves_per_simd(self.kernel.op, threads, self.chip):
            limit = f'[["amdgpu-waves-per-eu", "{waves[0]},{waves[-1]}"]]'
            function.attributes["passthrough"] = ir.Attribute.parse(limit)
        return threads

    # Memory

    def masked_access(
        self, memory: GlobalMemory, array: ir.Value, position: Index, count: int, guard: Guard
    ) -> MaskedAccess | None:
        try:
            return buffers.select_access(memory, array, position, count, guard)
        except Declined as reason:
            if guard:
                label = label_of(memory.location.base)
                build.remark(self.kernel.op, f"branches guard accesses to `{label}`, because {reason}")
            return None

    # Arithmetic

    def narrow(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        if (format := self.chip.fp8_formats.get(str(type))) is None:
            return super().narrow(values, type)
        builder, codes = self.builder, []
        bounds = [builder.constant(sign * small_floats.largest(type), values[0].type) for sign in (-1, 1)]
        # The instruction does not saturate, and the median of a NaN is a number.
        clamped = [
            builder.select(
                arith.cmpf(arith.CmpFPredicate.UNO, each, each),
                each,
                rocdl("fmed3", each.type, each, *bounds),
            )
            for each in values
        ]
        for first in range(0, len(values), 4):
            word, group = builder.i32(0), clamped[first : first + 4]
            for start in range(0, len(group), 2):
                pair, half = group[start : start + 2], ir.BoolAttr.get(start > 0)
                word = rocdl(f"cvt.pk.{format}.f32", word.type, pair[0], pair[-1], word, wordSel=half)
            codes += builder.unpack(builder.bitcast(word, ir.VectorType.get([4], integer_type(8))))
        return codes[: len(values)]

    def widen(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        if (format := self.chip.fp8_formats.get(str(type))) is None:
            return super().widen(values, type)
        builder, pair, numbers = self.builder, ir.VectorType.get([2], ir.F32Type.get()), []
        for first in range(0, len(values), 4):
            group = list(values[first : first + 4])
            word = builder.bitcast(builder.pack([*group, *group[:1] * (4 - len(group))]), integer_type(32))
            for start in range(0, len(group), 2):
                half = ir.BoolAttr.get(start > 0)
                numbers += builder.unpack(rocdl(f"cvt.pk.f32.{format}", pair, word, wordSel=half))
        return numbers[: len(values)]

    # Threads

    def read_lane(self, value: ir.Value, lane: ir.Value) -> ir.Value:
        address = self.builder.arithmetic("shli", self.builder.arithmetic("andi", lane, WAVE - 1), 2)
        return self._by_words(value, lambda word: rocdl("ds_bpermute", word.type, address, word))

    def _by_words(self, value: ir.Value, move: Callable[[ir.Value], ir.Value]) -> ir.Value:
        builder, bits = self.builder, value.type.width
        whole = builder.bitcast(value, integer_type(bits))
        if bits <= 32:
            return builder.bitcast(builder.resize(move(builder.resize(whole, 32)), bits), value.type)
        words = builder.unpack(builder.bitcast(whole, ir.VectorType.get([2], integer_type(32))))
        return builder.bitcast(builder.pack([*map(move, words)]), value.type)
