"""Translates host code to C, in terms of the functions in support.h. It mirrors `tilec.ir.host.code`.

`PREFIX` stands for the header's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilec.ir.host import Formula, HostCode
from tilec.ir.host.arithmetic import NEGATIONS, RELATIONS, wrapper
from tilec.ir.host.routine import FLOAT_TYPES, INTEGER_TYPES, Block, Op

_QUOTIENT, _REMAINDER = "PREFIX_impl_quotient({sa}, {sb})", "PREFIX_impl_remainder({sa}, {sb})"
# `a` and `b` are the operands as they are held, `sa` and `sb` read as signed, `ua` and `ub` as unsigned.
_DIVISIONS = {
    "divsi": _QUOTIENT,
    "divui": "{ua} / {ub}",
    "floordivsi": f"{_QUOTIENT} - ({_REMAINDER} && ({{sa}} < 0) != ({{sb}} < 0))",
    "ceildivsi": f"{_QUOTIENT} + ({_REMAINDER} && ({{sa}} < 0) == ({{sb}} < 0))",
    "ceildivui": "{ua} / {ub} + ({ua} % {ub} != 0)",
    "remsi": _REMAINDER,
    "remui": "{ua} % {ub}",
}
_ORDERED = {
    "false": "((void){a}, (void){b}, 0)",
    "oeq": "{a} == {b}",
    "one": "{a} < {b} || {a} > {b}",
    "ord": "!isnan({a}) && !isnan({b})",
    **{f"o{name}": f"{{a}} {symbol} {{b}}" for name, symbol in RELATIONS.items()},
}
#: Each is wrapped into the range of its result.
_INTEGERS = {
    **_DIVISIONS,
    **{
        name: f"{{ua}} {symbol} {{ub}}"
        for name, symbol in zip(("addi", "subi", "muli", "andi", "ori", "xori"), "+-*&|^", strict=True)
    },
    "shli": "{ub} < 64 ? {ua} << {ub} : 0",
    "shrsi": "{sa} >> ({ub} < 64 ? {ub} : 63)",
    "shrui": "{ub} < 64 ? {ua} >> {ub} : 0",
    **{f"min{s}i": f"{{{s}a}} < {{{s}b}} ? {{a}} : {{b}}" for s in "su"},
    **{f"max{s}i": f"{{{s}a}} > {{{s}b}} ? {{a}} : {{b}}" for s in "su"},
    "absi": "{sa} < 0 ? 0 - {ua} : {ua}",
    "ctpop": "PREFIX_impl_count_ones({ua})",
    **dict.fromkeys(("trunci", "extsi", "index_cast"), "{sa}"),
    **dict.fromkeys(("extui", "index_castui"), "{ua}"),
    "fptosi": "PREFIX_impl_truncate({a}, {bits}, true)",
    "fptoui": "PREFIX_impl_truncate({a}, {bits}, false)",
    **{name: f"{name}({{a}}) != 0" for name in ("isnan", "isinf", "isfinite")},
    "cmpi_eq": "{a} == {b}",
    "cmpi_ne": "{a} != {b}",
    **{f"cmpi_{s}{name}": f"{{{s}a}} {symbol} {{{s}b}}" for s in "su" for name, symbol in RELATIONS.items()},
    **{f"cmpf_{name}": text for name, text in _ORDERED.items()},
    **{f"cmpf_{name}": f"!({_ORDERED[other]})" for name, other in NEGATIONS.items()},
}
_LIBM = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc erf"
_TRIGONOMETRY = [
    f"{inverse}{name}{h}" for name in ("sin", "cos", "tan") for inverse in ("", "a") for h in ("", "h")
]
#: Each is computed in a double, and rounded to its result.
_FLOATS = {
    **{name: f"{name}({{a}})" for name in (*_LIBM.split(), *_TRIGONOMETRY)},
    **{
        name: f"{{a}} {symbol} {{b}}"
        for name, symbol in zip(("addf", "subf", "mulf", "divf"), "+-*/", strict=True)
    },
    "atan2": "atan2({a}, {b})",
    "copysign": "copysign({a}, {b})",
    "remf": "fmod({a}, {b})",
    "powf": "pow({a}, {b})",
    "absf": "fabs({a})",
    "maxnumf": "fmax({a}, {b})",
    "minnumf": "fmin({a}, {b})",
    "maximumf": "isnan({a}) || {a} > {b} ? {a} : {b}",
    "minimumf": "isnan({a}) || {a} < {b} ? {a} : {b}",
    "roundeven": "nearbyint({a})",
    "rsqrt": "1 / sqrt({a})",
    "negf": "-{a}",
    "extf": "{a}",
    "truncf": "{a}",
    "sitofp": "{sa}",
    "uitofp": "{ua}",
}


def literal(text: str) -> str:
    """A C string. It is as safe in a comment, and `PREFIX` is not replaced in it."""
    data = text.encode(errors="backslashreplace")
    plain = "".join(chr(c) if 32 <= c < 127 and chr(c) not in '"\\?*' else f"\\{c:03o}" for c in data)
    return '"' + plain.replace("PREFIX", "\\120REFIX") + '"'


def held_type(type: str) -> str:
    return "CUtensorMap" if type == "tensor_map" else "double" if type in FLOAT_TYPES else "int64_t"


def converted(text: str, type: str) -> str:
    """The C expression `text`, wrapped or rounded to `type`."""
    if type not in FLOAT_TYPES:
        return f"PREFIX_impl_wrap((uint64_t)({text}), {INTEGER_TYPES[type]})"
    if type in ("f32", "f64"):
        return f"(double){'(float)' * (type == 'f32')}({text})"
    return f"PREFIX_impl_{type}_of(PREFIX_impl_{type}_bits((double)({text})))"


def translate(code: HostCode, name: str, sites: str, first_site: int) -> str:
    """A function of the call and the program's arguments. Its sites start at `first_site` of `sites`."""
    translator = _Translator(code, sites, first_site)
    body, types = code.routine.body, code.routine.types
    parameters = ["PREFIX_impl_call *call", *(f"{held_type(types[n])} v{n:d}" for n in body.arguments)]
    translator.block(body, ())
    header = f"static inline bool {name}({', '.join(parameters)}) {{"
    return "\n".join([header, "  (void)call;", *translator.lines, "  return true;", "}"])


def translate_formula(formula: Formula, name: str) -> str:
    """A function of a call, a place for the result and the arguments that `formula` reads, in order."""
    body = formula.routine.body
    translator = _Translator(HostCode(name, (), formula.routine, (), ()), "", 0)
    parameters = ["PREFIX_impl_call *call", "int64_t *result"]
    parameters += (f"{held_type(formula.routine.types[n])} v{n:d}" for n in body.arguments)
    translator.block(body._replace(yields=()), ())
    header = f"static inline bool {name}({', '.join(parameters)}) {{"
    footer = [f"  *result = v{body.yields[0]:d};", "  return true;", "}"]
    return "\n".join([header, "  (void)call;", *translator.lines, *footer])


class _Translator:
    def __init__(self, code: HostCode, sites: str, first_site: int) -> None:
        self.lines: list[str] = []
        self._code, self._types, self._sites, self._first_site = code, code.routine.types, sites, first_site
        ops = list(code.routine.body.walk())
        self._used = {value for op in ops for value in op.operands}
        self._used |= {value for op in ops for block in op.blocks for value in block.yields}
        self._depth = 0

    def block(self, block: Block, results: Sequence[int]) -> None:
        self._depth += 1
        self._mention(block.arguments)
        for op in block.ops:
            _RULES.get(op.name, _Translator._scalar)(self, op, [f"v{value:d}" for value in op.operands])
            self._mention(op.results)
        for result, value in zip(results, block.yields, strict=True):
            self._emit(f"v{result:d} = v{value:d};")
        self._depth -= 1

    def _emit(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    def _mention(self, values: Sequence[int]) -> None:
        for value in values:
            if value not in self._used:
                self._emit(f"(void)v{value:d};")

    def _define(self, value: int, text: str | None = None) -> str:
        self._emit(f"{held_type(self._types[value])} v{value:d}{f' = {text}' if text else ''};")
        return f"v{value:d}"

    def _refuse_if(self, condition: str, message: str) -> None:
        self._emit(f"if ({condition}) return PREFIX_impl_refuse(call, {literal(message)});")

    def _try(self, function: str, *arguments: object) -> None:
        self._emit(f"if (!PREFIX_impl_{function}(call, {', '.join(map(str, arguments))})) return false;")

    def _bits(self, value: int) -> str:
        type = self._types[value]
        return f"PREFIX_impl_{type}_bits(v{value:d})" if type in FLOAT_TYPES else f"(uint64_t)v{value:d}"

    def _scalar(self, op: Op, operands: list[str]) -> None:
        (result,), readings = op.results, {}
        for letter, text, value in zip("ab", operands, op.operands, strict=False):
            width = INTEGER_TYPES.get(self._types[value], 64)
            readings[letter] = text
            readings[f"s{letter}"] = f"(-{text})" if width == 1 else text
            readings[f"u{letter}"] = f"((uint64_t){text} & {(1 << width) - 1:#x}u)"
        if op.name in _DIVISIONS:
            self._refuse_if(f"{operands[1]} == 0", "with these arguments, host code divides by zero")
        type = self._types[result]
        rules = _FLOATS if type in FLOAT_TYPES else _INTEGERS
        self._define(result, converted(rules[op.name].format(bits=INTEGER_TYPES.get(type), **readings), type))

    def _constant(self, op: Op, operands: list[str]) -> None:
        (result,), (number,) = op.results, op.attributes
        if self._types[result] not in FLOAT_TYPES:
            number = wrapper(INTEGER_TYPES[self._types[result]])(int(number))
            self._define(result, "INT64_MIN" if number == -(2**63) else str(number))
        elif math.isfinite(number):
            self._define(result, repr(float(number)))
        else:
            self._define(result, f"{'-' * (number < 0)}(double){'NAN' if math.isnan(number) else 'INFINITY'}")

    def _bitcast(self, op: Op, operands: list[str]) -> None:
        bits, type = self._bits(op.operands[0]), self._types[op.results[0]]
        text = f"PREFIX_impl_{type}_of({bits})" if type in FLOAT_TYPES else converted(bits, type)
        self._define(op.results[0], text)

    def _select(self, op: Op, operands: list[str]) -> None:
        self._define(op.results[0], "{} ? {} : {}".format(*operands))

    def _if(self, op: Op, operands: list[str]) -> None:
        for result in op.results:
            self._define(result)
        for header, block in zip([f"if ({operands[0]}) {{", "} else {"], op.blocks, strict=False):
            self._emit(header)
            self.block(block, op.results)
        self._emit("}")

    def _for(self, op: Op, operands: list[str]) -> None:
        (body,), (start, stop, step, *initial) = op.blocks, operands
        index = f"v{body.arguments[0]:d}"
        for result, text in zip(op.results, initial, strict=True):
            self._define(result, text)
        self._refuse_if(f"{step} == 0", "with these arguments, a loop in host code has a step of zero")
        condition = f"{step} > 0 ? {index} < {stop} : {index} > {stop}"
        self._emit(f"for (int64_t {index} = {start}; {condition}; {index} += {step}) {{")
        # The body reads copies, so the order in which it assigns the results does not matter.
        self._depth += 1
        for argument, result in zip(body.arguments[1:], op.results, strict=True):
            self._define(argument, f"v{result:d}")
        self._depth -= 1
        self.block(body, op.results)
        self._emit("}")

    def _assert(self, op: Op, operands: list[str]) -> None:
        message, where = self._code.assertions[int(op.attributes[0])]
        self._refuse_if(f"!{operands[0]}", f"{where}: " * bool(where) + f"assertion failed: {message}")

    def _allocation(self, op: Op, operands: list[str]) -> None:
        self._try(
            "scratch" if op.name == "scratch" else "counters", operands[0], "&" + self._define(op.results[0])
        )

    def _tensor_map(self, op: Op, operands: list[str]) -> None:
        element_bytes, swizzle_bytes, *box = (str(int(number)) for number in op.attributes)
        name = self._define(op.results[0])
        self._emit(f"const int64_t {name}_layout[] = {{{', '.join([*operands[1:], *box])}}};")
        self._try(
            "tensor_map", f"&{name}", operands[0], element_bytes, swizzle_bytes, len(box), f"{name}_layout"
        )

    def _launch(self, op: Op, operands: list[str]) -> None:
        number = int(op.attributes[0])
        end = 3 + len(self._code.sites[number].argument_types)
        self._emit("{")
        self._depth += 1
        # The driver reads the low bytes of each word, which come first.
        words: list[str] = []
        pointers = []
        for value in op.operands[3:end]:
            if self._types[value] == "tensor_map":
                pointers.append(f"&v{value:d}")
            else:
                pointers.append(f"&words[{len(words)}]")
                words.append(self._bits(value))
        if words:
            self._emit(f"uint64_t words[] = {{{', '.join(words)}}};")
        if pointers:
            self._emit(f"void *arguments[] = {{{', '.join(pointers)}}};")
        arguments, window = "arguments" if pointers else "NULL", operands[end:] or ["0", "0"]
        self._try("start", self._sites, self._first_site + number, *operands[:3], arguments, *window)
        self._depth -= 1
        self._emit("}")


_RULES: dict[str, Callable[[_Translator, Op, list[str]], None]] = {
    "constant": _Translator._constant,
    "bitcast": _Translator._bitcast,
    "select": _Translator._select,
    "if": _Translator._if,
    "for": _Translator._for,
    "assert": _Translator._assert,
    "scratch": _Translator._allocation,
    "counters": _Translator._allocation,
    "tensor_map": _Translator._tensor_map,
    "launch": _Translator._launch,
}
