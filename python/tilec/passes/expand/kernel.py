"""The state of one kernel's expansion, and the frames that map its values to emitted ones."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tilec import limits
from tilec._mlir import ir, native
from tilec.analysis.indices import Indices
from tilec.analysis.neighbours import Bundle, bundles_in
from tilec.analysis.shared_memory import is_private, replica_stride
from tilec.analysis.speculation import Speculation
from tilec.analysis.threads import block_threads
from tilec.analysis.uniformity import Uniformity
from tilec.errors import InternalError
from tilec.ir.context import source_line
from tilec.ir.partitions import is_in_one_lane, replicas_of
from tilec.ir.scalars import constant_value, convert, is_narrow_float, signless
from tilec.ir.walk import (
    body,
    enclosing,
    integer_attribute,
    is_defined_in,
    producer,
    statements,
    thread_count,
    threads_of,
)
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, Variable, guard
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.stream_k import Piece
from tilec.passes.settings import Settings

Rule = Callable[["Kernel", ir.OpView, "list[Frame]"], None]
FrameRule = Callable[[Any, ir.OpView, "Frame"], None]
_Key = TypeVar("_Key", bound=Hashable)

#: In an unrolled loop these become constants, which inner loops' bounds and registers' numbers then are too.
_FOLDS: dict[str, Callable[..., int | None]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": lambda a, b: a << b if 0 <= b < 32 else None,
    "arith.shrsi": lambda a, b: a >> b if 0 <= b < 32 else None,
    "arith.floordivsi": lambda a, b: a // b if b > 0 else None,
}
_DIVISIONS = ("arith.floordivsi", "arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_QUOTIENTS = ("arith.floordivsi", "arith.divsi", "arith.divui", "arith.shrsi", "arith.shrui")


class Rules:
    """The functions that expand ops, by the op's name. Each target has a registry beside the general one."""

    def __init__(self) -> None:
        self.by_name: dict[str, Rule] = {}

    def __call__(self, *names: str) -> Callable[[Rule], Rule]:
        """Registers a function that expands the named ops for all the frames that it is given."""

        def register(function: Rule) -> Rule:
            self.by_name.update(dict.fromkeys(names, function))
            return function

        return register

    def per_frame(self, *names: str) -> Callable[[FrameRule], FrameRule]:
        """Registers a function that takes the target's `Instructions`, the op, and one frame at a time."""

        def register(function: FrameRule) -> FrameRule:
            @self(*names)
            def expand(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
                for frame in frames:
                    function(kernel.instructions, op, frame)

            return function

        return register


rule = Rules()


def lowered_type(type: ir.Type) -> ir.Type:
    """LLVM has no floats of 8 bits or fewer, so integers hold their bits."""
    return integer_type(type.width) if is_narrow_float(type) else signless(type)


def group_by(keys: Iterable[_Key]) -> dict[_Key, list[int]]:
    """The positions at which each key occurs."""
    groups: dict[_Key, list[int]] = {}
    for position, key in enumerate(keys):
        groups.setdefault(key, []).append(position)
    return groups


class Arm(NamedTuple):
    """The side of a branch that runs where `condition` is `outcome`."""

    condition: Guard
    outcome: bool


class Kernel:
    def __init__(
        self,
        op: ir.OpView,
        entry: ir.Block,
        settings: Settings,
        starts: Mapping[int, ir.Value],
        offsets: Mapping[ir.Value, ir.Value],
    ) -> None:
        """`starts` is where this launch begins in the dimensions of the grid that are split, and `offsets`
        is where the shared buffers of run-time size are. Both hold values of the host."""
        self.op, self.entry, self.settings, self.dynamic_offsets = op, entry, settings, offsets
        #: The partition whose code is now being emitted, if any. `threads` and `thread` count within it.
        self.partition: ir.OpView | None = None
        self.threads = thread_count(op)
        #: What a stream-K scheduler has given the block, in the code that is now being emitted.
        self.piece: Piece | None = None
        self.block_threads = block_threads(op, settings.target.warp_size)
        self.builder = Builder(entry)
        self.indices = Indices(op)
        self.instructions = settings.target.instructions(self)
        #: The kernel's parameter for each value of the host program that it uses.
        self.parameters: dict[ir.Value, ir.Value] = {}
        #: Whether every thread of the block is known to run the code now being emitted, in step.
        self.is_converged = False
        #: The arms that are now being expanded under a mask, and not in a branch.
        self.arms: tuple[Arm, ...] = ()
        #: The loads that have been made ahead of the iterations that are now being expanded.
        self.preloads: dict[ir.OpView, Preloads] = {}
        self.bundles: dict[ir.OpView, Bundle] = {}
        #: What `slow_accesses` has noted of each access.
        self.tensor_accesses: dict[Hashable, list[Any]] = {}
        self.ops_expanded = 0
        self._statements: dict[ir.Block, list[ir.OpView]] = {}

        self.thread_id = self.instructions.thread_id()
        self.thread = self.builder.variable(self.thread_id, 0, self.threads - 1)
        self.root = Frame(self, None, {self.indices.thread.source: self.thread})
        for dim, argument in enumerate(body(op).arguments):
            index = self.instructions.block_id(dim)
            if dim in starts:
                index = self.builder.arithmetic("addi", index, self.parameter(starts[dim]))
            self.root.bind(argument, index)

    @functools.cached_property
    def idle_registers(self) -> int:
        return self.settings.target.idle_registers(self.op)

    @functools.cached_property
    def uniformity(self) -> Uniformity:
        return Uniformity(self.op)

    @functools.cached_property
    def speculation(self) -> Speculation:
        return Speculation(self.op, self.indices, self.uniformity, self.settings.target.warp_size)

    def parameter(self, value: ir.Value, type: ir.Type | None = None) -> ir.Value:
        if value not in self.parameters:
            if type is None and str(value.type) == "!tile.ptr":
                type = ir.Type.parse(f"!llvm.ptr<{self.instructions.global_space}>")
            self.parameters[value] = self.entry.add_argument(type or lowered_type(value.type), value.location)
        return self.parameters[value]

    @contextlib.contextmanager
    def converged(self, is_converged: bool) -> Iterator[None]:
        outer, self.is_converged = self.is_converged, is_converged
        yield
        self.is_converged = outer

    @contextlib.contextmanager
    def masked(self, arms: Iterable[Arm]) -> Iterator[None]:
        outer, self.arms = self.arms, (*self.arms, *arms)
        yield
        self.arms = outer

    @contextlib.contextmanager
    def within(self, partition: ir.OpView) -> Iterator[None]:
        """Meanwhile the threads of `partition`, or of one replica of it, stand for the block."""
        outer, threads = (self.partition, self.threads, self.thread, self.thread_id), threads_of(partition)
        first, count, has_replicas = threads.start, len(threads), replicas_of(partition) > 1
        if is_in_one_lane(partition):
            self.thread = Index()
        elif has_replicas or threads != threads_of(self.op):
            do = self.builder.arithmetic
            # A mask shows LLVM the number's range, where a subtraction would not.
            if count.bit_count() == 1 and first % count == 0:
                number = do("andi", self.thread_id, count - 1)
            else:
                number = do("subi", self.thread_id, first)
                number = do("remui", number, count) if has_replicas else number
            self.thread = self.builder.variable(number, 0, count - 1)
            if has_replicas:
                self.thread_id = self.builder.i32(self.thread + first)
        self.partition, self.threads = partition, count
        yield
        self.partition, self.threads, self.thread, self.thread_id = outer

    def replica(self) -> Index:
        """Which replica of its partition the thread is in."""
        if self.partition is None or (count := replicas_of(self.partition)) == 1:
            return Index()
        number = (self.instructions.first_in_warp() - threads_of(self.partition).start) // self.threads
        return self.builder.variable(self.builder.i32(number), 0, count - 1)

    def offset_of(self, buffer: ir.Value) -> Index:
        """The byte of shared memory at which this thread finds a buffer of fixed size."""
        offset, replica = Index(integer_attribute(buffer.owner, "offset")), self.replica()
        return offset + replica * self._replica_stride if replica.terms and is_private(buffer) else offset

    @functools.cached_property
    def _replica_stride(self) -> int:
        return replica_stride(self.op)

    def statements(self, block: ir.Block) -> list[ir.OpView]:
        """Those of `block`, in which the leader of each bundle of accesses stands for the others."""
        if block not in self._statements:
            bundles = [] if "async" in block.owner.attributes else bundles_in(block, self.indices)
            self.bundles.update((bundle.leader, bundle) for bundle in bundles)
            followers = {op for bundle in bundles for op in bundle.ops if op != bundle.leader}
            self._statements[block] = [op for op in statements(block) if op not in followers]
        return self._statements[block]

    def bundled_with(self, op: ir.OpView) -> list[ir.OpView]:
        """The ops that `op` stands for among the `statements`."""
        return self.bundles[op].ops if op in self.bundles else [op]

    def run(self, block: ir.Block, frames: list[Frame]) -> None:
        for op in self.statements(block):
            self.run_op(op, frames)

    def run_op(self, op: ir.OpView, frames: list[Frame]) -> None:
        if _is_emitted_on_demand(op):
            return
        self.ops_expanded += len(frames)
        limits.EXPANDED_OPS.check(self.ops_expanded, lambda: source_line(op.location))
        with op.location:
            if expander := rule.by_name.get(op.name) or self.instructions.rules.by_name.get(op.name):
                expander(self, op, frames)
            elif op.name.startswith(("arith.", "math.", "ub.")):
                copy = _Copier(op)
                for frame in frames:
                    frame.bind_results(op, copy(frame))
            else:
                message = f"{op.name} cannot be expanded; did an earlier pass not run?"
                raise InternalError(message, source_line(op.location))

    def convert(self, values: Sequence[ir.Value], source: ir.Type, target: ir.Type) -> list[ir.Value]:
        """Converts emitted values between two types of the tile level. The target is not a narrow float."""
        if is_narrow_float(source) and source != target:
            values, source = self.instructions.widen(values, source), ir.F32Type.get()
        return [convert(value, source, target) for value in values]


class Frame:
    """One iteration's view of the kernel's values. What it lacks, it takes from the frame around it."""

    def __init__(
        self, kernel: Kernel, parent: Frame | None, bound: dict[Any, ir.Value | Index], exists: Guard = ALWAYS
    ) -> None:
        self.kernel, self._parent, self._bound = kernel, parent, bound
        #: Where this fails, the iteration is past the end of its loop, and its indices may be out of range.
        self.exists = exists

    def child(self, bound: dict[Any, ir.Value | Index], exists: Guard = ALWAYS) -> Frame:
        return Frame(self.kernel, self, bound, guard(self.exists + exists) if exists else self.exists)

    def bind(self, value: Hashable, emitted: ir.Value | Index) -> None:
        self._bound[value] = emitted

    def bind_results(self, op: ir.OpView, emitted: Iterable[ir.Value]) -> None:
        self._bound.update(zip(op.results, emitted, strict=True))

    def value(self, value: ir.Value) -> ir.Value:
        kernel, found = self.kernel, self._find(value)
        if isinstance(found, Index):
            return kernel.builder.integer(found, value.type.width)
        if found is not None:
            return found
        op = producer(value)
        if op is not None and op.name == "tile.thread_id":
            return kernel.thread_id
        if (
            op is not None
            and op.name in _QUOTIENTS
            and isinstance(value.type, ir.IntegerType)
            and enclosing(op, "tile.parallel") is not None
        ):
            # Neighbouring iterations often have one quotient, and then share all that is computed from it.
            index = kernel.indices.of(value)
            if all(each.source != value for each in index.variables):
                return kernel.builder.integer(self.index(index), value.type.width)
        if (
            op is not None
            and not op.regions
            and native.is_pure(op)
            and op.name.startswith(("arith.", "math."))
        ):
            with op.location:
                return kernel.builder.once((self, op), lambda: _Copier(op)(self))[value.result_number]
        assert not is_defined_in(value, kernel.op), f"{value} is used before it is expanded"
        if getattr(value.type, "width", None) == 4:
            return kernel.builder.resize(kernel.parameter(value, integer_type(8)), 4)
        return kernel.parameter(value)

    def index(self, index: Index) -> Index:
        """Translates an index over the kernel's values into one over emitted values."""
        return Index.of(index.evaluate(self._translate)) if index.terms else index

    def guard(self, condition: Guard) -> Guard:
        return guard(map(self.index, condition)) if condition else condition

    def takes(self, arm: Arm) -> Guard:
        """The condition under which this iteration runs `arm`, if it comes to the branch."""
        builder = self.kernel.builder

        def emit() -> Guard:
            holds = self.guard(arm.condition)
            return holds if arm.outcome else builder.negate(holds)

        return builder.once((self, arm), emit)

    @property
    def mask(self) -> Guard:
        """The condition under which the op that is being expanded has an effect in this iteration."""
        mask = self.exists
        for arm in self.kernel.arms:
            # An inner condition is not computed for an iteration that cannot reach it.
            if mask != NEVER:
                mask = guard(mask + self.takes(arm))
        return mask

    def _translate(self, variable: Variable) -> Index:
        found = self._find(variable.source)
        if isinstance(found, Index):
            return found
        value = self.value(variable.source) if found is None else found
        return self.kernel.builder.variable(value, variable.low, variable.high)

    def _find(self, key: Any) -> ir.Value | Index | None:
        frame: Frame | None = self
        while frame is not None:
            if (found := frame._bound.get(key)) is not None:
                return found
            frame = frame._parent
        return None


class Preloads:
    """What a bundle of `loads` gave in some frames. `place` says which iteration a frame is."""

    def __init__(self, place: Sequence[Index], frames: Sequence[Frame], loads: Sequence[ir.OpView]) -> None:
        self._place, self._results = place, [load.result for load in loads]
        self._values = {self._key(frame): [*map(frame.value, self._results)] for frame in frames}

    def _key(self, frame: Frame) -> tuple[Index, ...]:
        return tuple(map(frame.index, self._place))

    def bind(self, frames: Sequence[Frame]) -> bool:
        """Gives the frames their values, if it has them all."""
        found = [self._values.get(self._key(frame)) for frame in frames]
        for frame, values in zip(frames, found, strict=True):
            for result, value in zip(self._results, values or (), strict=False):
                frame.bind(result, value)
        return None not in found


def _is_emitted_on_demand(op: ir.OpView) -> bool:
    """Most integer arithmetic ends in an address or a condition, and is emitted from its symbolic form."""
    if op.name in ("arith.constant", "tile.thread_id"):
        return True
    if not op.name.startswith("arith.") or not native.is_pure(op):
        return False
    if op.name in _DIVISIONS and op.parent.name == "tile.scheduler" and constant_value(op.rhs) is None:
        # This finds the tile. LLVM would not take it out of a loop that first needs it, since it may trap.
        return False
    return all(isinstance(value.type, ir.IntegerType) for value in (*op.operands, *op.results))


class _Copier:
    """Emits a scalar op again, with a frame's operands."""

    def __init__(self, op: ir.OpView) -> None:
        self._name, self._operands = op.name, list(op.operands)
        self._types = [lowered_type(result.type) for result in op.results]
        self._attributes = dict(op.attributes.items())

    def __call__(self, frame: Frame) -> list[ir.Value]:
        builder = frame.kernel.builder
        if self._name == "arith.constant":
            return [builder.bitcast(builder.constant_attribute(self._attributes["value"]), self._types[0])]
        operands = [*map(frame.value, self._operands)]
        numbers = [*map(constant_value, operands)] if self._name in _FOLDS else [None]
        if None not in numbers and (folded := _FOLDS[self._name](*numbers)) is not None:
            return [builder.constant(folded, self._types[0])]
        return builder.pure_results(self._name, operands, self._types, self._attributes)
