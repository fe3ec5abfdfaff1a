"""Compiles each `tile.call_extern`, and replaces it by a `tile.inlined_call` that has its true effects.

    call_extern "f"(local, shared[i])   =>   x = local[0];  y = inlined_call "f"(x, shared[i]);  local[1] = y

What a function does to registers becomes loads and stores around the call, and the indices of its thread and
block become inputs. So later passes may add warps and reorder blocks, as in any other kernel.
"""

from __future__ import annotations

import math
import re

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.indices import Indices
from tilec.analysis.views import label_of
from tilec.errors import CompileError, UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, buffer_type, scope_of, shape_of
from tilec.ir.calls import COMPILE_FLAGS, DECLARATIONS, HEADERS, SOURCES, strings_of
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import constant, constant_value, convert, i32, signless
from tilec.ir.walk import body, enclosing, integer_attribute, set_integer_attribute, users, walk
from tilec.passes.settings import Settings
from tilec.targets.names import architecture
from tilec.targets.nvidia.cpp import nvrtc, ptx
from tilec.targets.nvidia.cpp.wrappers import (
    STYLES,
    Address,
    Array,
    Element,
    Offset,
    Result,
    Value,
    Word,
    Wrapper,
    wrap,
)

_POSITION = re.compile(r"%(n?tid|n?ctaid)\.([xyz])\b")
_MOST_LINES_OF_DIAGNOSTICS = 40
_BARRIERS = 16


def inline_calls(module: ir.OpView, settings: Settings) -> None:
    """All the calls of a module are compiled together, since parsing the source may take seconds."""
    if calls := walk(module, "tile.call_extern"):
        indices = {kernel: Indices(kernel) for kernel in walk(module, "tile.kernel")}
        # For each call, the wrappers that are still to be tried.
        candidates = [
            list({each.code: each for each in (wrap(call, style, known) for style in STYLES)}.values())
            for call in calls
            for known in [indices[enclosing(call, "tile.kernel")]]
        ]
        bodies: list[str | None] = [None] * len(calls)
        if nvrtc.version() is not None:
            bodies[:], declarations = _compile(_unit_of(module, settings), calls, candidates, settings)
            module.attributes[DECLARATIONS] = ir.StringAttr.get(declarations)
            _check_declarations(declarations, calls)
        # A wrapper may name an earlier call's result, so those are replaced last.
        results: dict[ir.Value, ir.Value] = {}
        for call, (wrapper, *_), text in zip(calls, candidates, bodies, strict=True):
            with build.before(call):
                results |= _Inliner(call, wrapper).inline(text)
        for old, new in results.items():
            old.replace_all_uses_with(new)
        for call in calls:
            call.erase()
        for kernel in indices:
            _leave_barriers_to_calls(kernel)
    for name in (SOURCES, COMPILE_FLAGS, HEADERS):
        if name in module.attributes:
            del module.attributes[name]


def _unit_of(module: ir.OpView, settings: Settings) -> nvrtc.Unit:
    headers = module.attributes[HEADERS] if HEADERS in module.attributes else ()  # noqa: SIM401 (no `get`)
    return nvrtc.Unit(
        tuple(strings_of(module, SOURCES)),
        (*["--use_fast_math"] * settings.options.fast_math, *strings_of(module, COMPILE_FLAGS)),
        tuple((each.name, each.attr.value) for each in headers),
    )


def _compile(
    unit: nvrtc.Unit, calls: list[ir.OpView], candidates: list[list[Wrapper]], settings: Settings
) -> tuple[list[str], str]:
    """The PTX of each call, and the declarations. A call's first candidate is then the one that fits."""
    first_logs: dict[int, str] = {}
    while True:
        numbers = {code: n for n, code in enumerate(dict.fromkeys(each[0].code for each in candidates))}
        code = "\n".join(
            f'extern "C" __global__ void tilec_call_{n}() {{\n#line 1 "call {n}"\n{text}\n}}'
            for text, n in numbers.items()
        )
        try:
            output = nvrtc.compile_to_ptx(unit, code, architecture(settings.target.name))
        except nvrtc.Rejected as problem:
            log = str(problem)
            blamed = {int(n) for n in re.findall(r'\bcall (\d+)(?:\(\d+\)|"|$)', log, re.MULTILINE)}
            faulty = [n for n, each in enumerate(candidates) if numbers[each[0].code] in blamed]
            if not faulty:
                raise _diagnosis(calls[0], "the C++ source does not compile", log) from None
            for number in faulty:
                first_logs.setdefault(number, _errors_of(log, numbers[candidates[number][0].code]))
                del candidates[number][0]
                if not candidates[number]:
                    what = f"this call of `{calls[number].callee.value}` does not compile"
                    raise _diagnosis(calls[number], what, first_logs[number]) from None
        else:
            bodies, declarations = ptx.split(output)
            texts = {text: ptx.without_idle_markers(bodies[f"tilec_call_{n}"]) for text, n in numbers.items()}
            return [texts[each[0].code] for each in candidates], declarations


def _errors_of(log: str, number: int) -> str:
    """The diagnostics that no other wrapper is to blame for, without those that follow in its markers."""
    errors = [each for each in re.split(r"^(?=\S)", log, flags=re.MULTILINE) if "TILEC_OUT" not in each]
    own = (e for e in errors if not (named := re.findall(r"\bcall (\d+)\b", e)) or str(number) in named)
    return "".join(own)


def _diagnosis(call: ir.OpView, what: str, log: str) -> CompileError:
    log = re.sub(r"\d+ (catastrophic )?errors? detected.*", "", log, flags=re.DOTALL)
    log = re.sub(r"^call \d+\(\d+\): |^compile_flags\(\d+\): ", "", log, flags=re.MULTILINE)
    lines = [line for line in log.splitlines() if line.strip()][:_MOST_LINES_OF_DIAGNOSTICS]
    if re.search(r'cannot open source file "(cutlass/|cute/|cuda/|cuda_\w+\.h)', log):
        lines.append(f"if that header is NVIDIA's, {nvrtc.INSTALL}")
    elif "tilec::scalar" in log and "argument types are: (void)" in log:
        lines = ["it returns nothing, but its value is used"]
    elif f'identifier "{call.callee.value}" is undefined' in log:
        lines.append("define it with T.import_source, `prelude=`, or `-include` among the compile_flags")
    return CompileError("\n".join([f"{what}:", *lines]), source_line(call.location))


def _check_declarations(declarations: str, calls: list[ir.OpView]) -> None:
    problem = None
    if ".extern .shared" in declarations:
        problem = "`extern __shared__` is not supported; pass a pointer to a T.alloc_shared buffer"
    elif missing := re.search(
        r"\.extern \.func\s*(?:\([^)]*\))?\s*(?!vprintf|__assertfail|malloc|free)(\w+)", declarations
    ):
        problem = f"the function `{missing[1]}` is declared but not defined, and tilec links no other code"
    elif _POSITION.search(declarations):
        problem = (
            "a function that is not inlined cannot read the index of its thread or block; "
            "mark it __forceinline__, or pass the index"
        )
    if problem:
        raise UnsupportedError(problem, source_line(calls[0].location))


def _leave_barriers_to_calls(kernel: ir.OpView) -> None:
    """Gives a group another hardware barrier if a function uses the one that it has."""
    texts = {call.text.value for call in walk(kernel, "tile.inlined_call") if call.signals}
    taken = {number for text in texts for number in ptx.numbered_barriers(text)}
    groups = [(group, integer_attribute(group, "barrier")) for group in walk(kernel, "tile.group")]
    others = {integer_attribute(op, "id") for op in walk(kernel, "tile.barrier", "tile.barrier_arrive")}
    own = {number for _, number in groups}
    free = sorted(set(range(1, _BARRIERS)) - taken - others - own, reverse=True)
    replacements = dict(zip(sorted(own & taken), free, strict=False))
    for group, number in groups:
        if number in replacements:
            set_integer_attribute(group, "barrier", replacements[number])
        elif number in taken:
            raise CompileError("no hardware barrier is left for these threads", source_line(group.location))


class _Inliner:
    def __init__(self, call: ir.OpView, wrapper: Wrapper) -> None:
        self._call, self._slots = call, wrapper.slots
        self._inputs: list[ir.Value] = []
        #: The number among the op's inputs of each slot that is an address.
        self._addresses: dict[int, int] = {}
        self._views: dict[Array, ir.Value] = {}

    def inline(self, text: str | None) -> dict[ir.Value, ir.Value]:
        """Returns what replaces each result of the call. Without a `text`, the op does all that it could."""
        slots = self._slots
        taken = [n for n, slot in enumerate(slots) if isinstance(slot, Address)]
        given = [n for n, slot in enumerate(slots) if isinstance(slot, Result)]
        if text is not None:
            taken, given = ptx.marked(text, "in"), ptx.marked(text, "out")
            self._fit_arrays(text, taken, given)
        names = {f"tilec_in_{number}": self._take(number) for number in taken}
        types: list[ir.Type] = []
        for number in given:
            first = len(types)
            types += self._types_of(slots[number])
            names[f"tilec_out_{number}"] = _placeholder("out", first, len(types))

        addresses = set(self._addresses)
        effects = ptx.Effects(addresses, addresses, fence=True)
        if text is not None:
            effects = ptx.effects_of(text, addresses)
            text = ptx.as_statement(text).replace("$", "$$")
            for position in sorted({found[0] for found in _POSITION.finditer(text)}):
                names[position] = self._add([self._position(*position[1:].split("."))])
            text = re.sub(rf"\btilec_(?:in|out)_\d+|{_POSITION.pattern}", lambda name: names[name[0]], text)

        def buffers(numbers: set[int]) -> list[int]:
            inputs = sorted(self._addresses[number] for number in numbers)
            return [each for each in inputs if isinstance(self._inputs[each].type, ir.MemRefType)]

        op = tile.InlinedCallOp(
            types,
            self._call.callee,
            self._inputs,
            buffers(effects.reads),
            buffers(effects.writes),
            text=text,
            # Each thread has other elements of a fragment.
            ordered=effects.ordered
            or any(scope_of(a.buffer) == FRAGMENT and not a.is_element for a in self._views),
            fence=effects.fence,
            signals=text is not None and ("mbarrier." in text or bool(ptx.numbered_barriers(text))),
        )
        results, replacements = iter(op.results), {}
        for slot in (slots[number] for number in given):
            if isinstance(slot, Result):
                replacements[self._call.results[slot.number]] = next(results)
            elif isinstance(slot, Word):
                for element in _elements_of(slot):
                    self._store(slot.array, element, next(results))
        return replacements

    def _fit_arrays(self, text: str, taken: list[int], given: list[int]) -> None:
        """Refuses a function that is sure to leave an array, and makes the views of fragments' registers."""
        is_sure = not ptx.uses_stack(text) and not ptx.has_conditions(text)
        touched: dict[Array, list[int]] = {}
        for number in sorted({*taken, *given}):
            if isinstance(word := self._slots[number], Word):
                first = _elements_of(word)[0] - word.array.lead
                touched.setdefault(word.array, []).extend([first] * (is_sure or number not in taken))
        for array, certain in touched.items():
            size = 1 if array.is_element else math.prod(shape_of(array.buffer))
            reach = max(certain, default=0) + (0 if array.is_element else max(array.position.low, 0))
            if reach >= size:
                what = "one element" if array.is_element else f"{size} elements"
                raise CompileError(
                    f"`{self._call.callee.value}` is given {what} of `{label_of(array.buffer)}`, "
                    f"but accesses element {reach}",
                    source_line(self._call.location),
                )
            self._views[array] = array.buffer
            if scope_of(array.buffer) == FRAGMENT and not array.is_element:
                count = reach + array.per_word if is_sure and array.position.is_constant else size
                type = buffer_type([min(count, size)], array.buffer.type.element_type, LOCAL)
                self._views[array] = tile.RegistersOp(type, array.buffer).result
        if touched and ptx.uses_stack(text):
            name = self._call.callee.value
            build.remark(self._call, f"`{name}` keeps an array in local memory, for lack of constant indices")

    def _add(self, values: list[ir.Value]) -> str:
        self._inputs += values
        return _placeholder("in", len(self._inputs) - len(values), len(self._inputs))

    def _take(self, number: int) -> str:
        match self._slots[number]:
            case Value(value):
                return self._add([value])
            case Element(place):
                return self._add([tile.LoadOp(place[0], place[1:]).result])
            case Address(place):
                self._addresses[number] = len(self._inputs)
                self._inputs += place
                return _placeholder("in", self._addresses[number], self._addresses[number] + 1)
            case Offset(array, indices):
                view = self._views.get(array, array.buffer)
                return self._add([arith.subi(_flatten(indices, view), _flatten(array.indices, view))])
            case word:
                assert isinstance(word, Word)
                return self._add([self._load(word.array, element) for element in _elements_of(word)])

    def _types_of(self, slot: object) -> list[ir.Type]:
        if isinstance(slot, Result):
            return [self._call.results[slot.number].type]
        assert isinstance(slot, Word)
        return [signless(slot.array.buffer.type.element_type)] * slot.array.per_word

    def _position(self, register: str, axis: str) -> ir.Value:
        """What `threadIdx`, `blockDim`, `blockIdx` or `gridDim` is along an axis."""
        kernel, dim, shape = (
            enclosing(self._call, "tile.kernel"),
            "xyz".index(axis),
            list(self._call.block_shape),
        )
        assert kernel is not None
        if register == "tid":
            above = arith.divui(tile.thread_id(), i32(math.prod(shape[:dim])))
            return above if math.prod(shape[dim + 1 :]) == 1 else arith.remui(above, i32(shape[dim]))
        if register == "ntid":
            return i32(shape[dim])
        values = list(body(kernel).arguments if register == "ctaid" else kernel.operands)
        return values[dim] if dim < len(values) else i32(register == "nctaid")

    def _place(self, array: Array, element: int) -> tuple[list[ir.Value], ir.Value | None] | None:
        """The indices of an element of the array, and a test if it may leave the buffer; None if it does."""
        if array.is_element:
            return (array.indices, None) if element == 0 else None
        view, offset = self._views[array], element - array.lead
        at, size = array.position + offset, math.prod(shape_of(view))
        if at.high < 0 or at.low >= size:
            return None
        position = (
            i32(at.constant) if at.is_constant else arith.addi(_flatten(array.indices, view), i32(offset))
        )
        is_inside = None
        if at.low < 0 or at.high >= size:
            is_inside = arith.cmpi(arith.CmpIPredicate.ult, position, i32(size))
        indices: list[ir.Value] = []
        for extent in reversed(shape_of(view)[1:]):
            indices.insert(0, arith.remui(position, i32(extent)))
            position = arith.divui(position, i32(extent))
        return [position, *indices][: len(shape_of(view))], is_inside

    def _load(self, array: Array, element: int) -> ir.Value:
        type = signless(array.buffer.type.element_type)
        if (place := self._place(array, element)) is None:
            return constant(0, type)
        if place[1] is None:
            return tile.LoadOp(self._views[array], place[0]).result
        branch = scf.IfOp(place[1], [type], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp([tile.LoadOp(self._views[array], place[0]).result])
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp([constant(0, type)])
        return branch.result

    def _store(self, array: Array, element: int, value: ir.Value) -> None:
        if (place := self._place(array, element)) is None:
            return
        if place[1] is None:
            tile.StoreOp(value, self._views[array], place[0])
        else:
            with build.when(place[1]):
                tile.StoreOp(value, self._views[array], place[0])


def _elements_of(word: Word) -> range:
    return range(word.number * word.array.per_word, (word.number + 1) * word.array.per_word)


def _placeholder(direction: str, first: int, stop: int) -> str:
    return f"${{{direction} {' '.join(map(str, range(first, stop)))}}}"


def _flatten(indices: list[ir.Value], view: ir.Value) -> ir.Value:
    position = i32(0)
    for index, extent in zip(indices, shape_of(view), strict=True):
        position = arith.addi(arith.muli(position, i32(extent)), convert(index, index.type, position.type))
    return position


def fit_registers(kernel: ir.OpView, settings: Settings) -> None:
    """Holds each call to the registers that a fragment's layout turned out to have.

    A view that is as large as its fragment stands for as many registers as there are.
    """
    for view in walk(kernel, "tile.registers"):
        layout, (size,) = distributed_layout(view.source.owner), shape_of(view.result)
        assert layout is not None
        count, is_open = layout.register_count, size == math.prod(shape_of(view.source))
        per_word = max(32 // view.result.type.element_type.width, 1)
        if size >= count + per_word and not is_open:
            raise CompileError(
                f"each thread has {count} elements of `{label_of(view.source)}`, but this accesses {size}",
                source_line(view.location),
            )
        for op in users(view.result, "tile.load", "tile.store") if size > count else ():
            with build.before(op):
                is_inside = arith.cmpi(arith.CmpIPredicate.ult, op.indices[0], i32(count))
                if (number := constant_value(op.indices[0])) is not None and number < count:
                    continue
                if op.name == "tile.load":
                    op.operands[1] = arith.select(is_inside, op.indices[0], i32(0))
                else:
                    with build.when(is_inside) as branch:
                        build.move_to_end([op], body(branch))
