"""Takes apart the PTX of the wrappers, and finds out from its instructions what each does.

A wrapper is a kernel with no parameters. It gets input `n` by `mov REGISTER, tilec_in_n`, and gives output
`n` by `mov tilec_out_n, REGISTER`.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

#: The registers for `threadIdx`, `blockDim`, `blockIdx` and `gridDim`.
POSITION = re.compile(r"%(n?tid|n?ctaid)\.([xyz])\b")

#: Goes before the names that NVRTC chose, which LLVM's PTX may use too.
_PREFIX = "cpp_"
_NAME = r"[%$A-Za-z_][\w$]*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(rf"^(?:\.\w+ +)?\.entry +({_NAME})[^{{]*\{{", re.MULTILINE)
_DEMOTED = re.compile(r"// demoted variable\n(.*;)")
_DECLARED = re.compile(
    rf"^\s*(?:\.weak |\.visible )?(?:\.func\s*(?:\([^)]*\))?|\.(?:global|const|shared)(?: +\.?\w+)*)"
    rf" +({_NAME})\s*[(\[=;]",
    re.MULTILINE,
)
_INSTRUCTION = re.compile(rf"(?:[\s{{}}]|{_NAME}\s*:(?!:))*(@!?{_NAME}\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_MARKER = re.compile(r"mov\.b\d+ (?:(\S+), tilec_in_(\d+)|tilec_out_(\d+), (\S+));")

#: These compute their first operand from the others.
_ARITHMETIC = frozenset(
    """abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos createpolicy cvt cvta div dp2a dp4a ex2
    fma fns isspacep lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp
    set setp shf shl shr sin slct sqrt sub subc szext tanh testp vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4
    vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4
    xor""".split()  # noqa: SIM905
)
_CONTROL = frozenset(("bra", "brx", "ret"))
#: These involve the warp, or the time, and no memory.
_ORDERED = frozenset(
    "activemask elect match mma movmatrix nanosleep pmevent prefetch prefetchu redux shfl trap vote".split()  # noqa: SIM905
)
#: What each does through its address: whether it reads, and whether it writes.
_ACCESSES = {
    **dict.fromkeys(("ld", "ldu", "ldmatrix"), (True, False)),
    **dict.fromkeys(("st", "stmatrix"), (False, True)),
    **dict.fromkeys(("atom", "red"), (True, True)),
}
_SYNCHRONISING = re.compile(r"\.(volatile|acquire|release|acq_rel|mmio|async|cv|shared::cluster)\b")
#: They print, and touch nothing that a kernel can see.
_REPORTS = re.compile(r"\b(vprintf|__assertfail)\b")
_VARYING_REGISTER = re.compile(r"%(laneid|lanemask_|n?warpid|n?smid|gridid|clock|globaltimer|pm\d)")
_LAUNCH_REGISTER = re.compile(r"%(n?clusterid|cluster_|is_explicit_cluster|\w+_smem_size)")

#: Where an address may come from, besides an input: the wrapper's stack, and a variable of the author's.
_STACK, _VARIABLE = "stack", "variable"


class _Instruction(NamedTuple):
    #: The opcode with its modifiers.
    opcode: str
    first: str
    others: str

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]


@dataclass
class Effects:
    """The two sets hold the numbers of inputs that are addresses. The flags are a `tile.inlined_call`'s."""

    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    ordered: bool = False
    fence: bool = False


def split(ptx: str) -> tuple[dict[str, str], str]:
    """The body of each kernel by its name, and the variables and functions that those refer to."""
    shared = _DEMOTED.findall(ptx)
    rest, bodies = _COMMENT.sub("", _DEMOTED.sub("", ptx)), {}
    while entry := _ENTRY.search(rest):
        end = _closing_brace(rest, entry.end())
        bodies[entry[1]] = rest[entry.end() : end]
        rest = rest[: entry.start()] + rest[end + 1 :]
    rest = re.sub(r"^\.(target|address_size) .*", "", "\n".join([*shared, rest]), flags=re.MULTILINE)
    declared = set(_DECLARED.findall(rest))
    rest = _without_unused(rest, set(_names("\n".join(bodies.values()))))

    def tidied(text: str) -> str:
        text = re.sub(_NAME, lambda name: _PREFIX * (name[0] in declared) + name[0], text)
        return "\n".join(filter(None, map(str.strip, text.splitlines())))

    return {name: tidied(body) for name, body in bodies.items()}, tidied(rest)


def _without_unused(declarations: str, used: set[str]) -> str:
    """NVRTC defines every constant of a template library. Each takes a line, after those that it names."""
    kept = []
    for line in reversed(declarations.splitlines()):
        variable = _DECLARED.match(line) if line.startswith((".global", ".const", ".weak .global")) else None
        if variable is None or variable[1] in used:
            kept.append(line)
            used.update(_names(line))
    return "\n".join(reversed(kept))


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        if (depth := depth + (1 if brace[0] == "{" else -1)) == 0:
            return brace.start()
    return len(text)


def _instructions(body: str) -> Iterator[_Instruction]:
    for statement in body.split(";"):
        if found := _INSTRUCTION.fullmatch(statement):
            first = re.match(r"\s*(\{[^}]*\}|\[[^\]]*\]|[^,]*)(.*)", found[3], re.DOTALL)
            assert first is not None
            yield _Instruction(found[2], first[1], first[2])


def _names(text: str) -> list[str]:
    return re.findall(rf"(?<![\w.]){_NAME}", text)


def without_idle_markers(body: str) -> str:
    """Drops each output that is still the input of the same number, and then the inputs that nothing uses."""
    assignments = collections.Counter(name for each in _instructions(body) for name in _names(each.first))
    markers = list(_MARKER.finditer(body))
    sources = collections.defaultdict(list)
    for marker in markers:
        if marker[2]:
            sources[marker[1]].append(marker[2])

    def is_unchanged(marker: re.Match[str]) -> bool:
        return sources.get(marker[4]) == [marker[3]] * assignments[marker[4]]

    changed = {marker[3] for marker in markers if marker[3] and not is_unchanged(marker)}
    body = _MARKER.sub(lambda marker: marker[0] * (not marker[3] or marker[3] in changed), body)
    uses = collections.Counter(_names(body))
    body = _MARKER.sub(
        lambda marker: marker[0] * (not marker[2] or uses[marker[1]] > len(sources[marker[1]])), body
    )
    return re.sub(r"\n+", "\n", body)


def marked(body: str, direction: str) -> list[int]:
    """The numbers of the inputs that `body` takes, for "in", or of the outputs that it gives, for "out"."""
    return sorted({int(number) for number in re.findall(rf"\btilec_{direction}_(\d+)", body)})


def uses_stack(body: str) -> bool:
    """Whether some array is in local memory, where any of its words may be what an access means."""
    return "__local_depot" in body


def has_conditions(body: str) -> bool:
    return "setp." in body


def numbered_barriers(text: str) -> set[int | None]:
    """The hardware barriers that it uses besides the block's own. None stands for any that it computes."""
    instructions = list(_instructions(text))
    copies = {each.first.strip(): each.others.strip(", \t") for each in instructions if each.name == "mov"}
    found: set[int | None] = set()
    for each in instructions:
        if each.name in ("bar", "barrier") and not re.search(r"\.(warp|cluster)", each.opcode):
            operand = (each.others.split(",")[1] if ".red" in each.opcode else each.first).strip()
            number = copies.get(operand, operand)
            found.add(int(number) if number.isdigit() else None)
    return found - {0}


def effects_of(body: str, addresses: Collection[int]) -> Effects:
    """Follows the inputs that are `addresses` to the instructions that use them, assuming the worst of any
    instruction that it does not know."""
    instructions = list(_instructions(body))
    origins = _origins(instructions, addresses)
    effects = Effects(ordered=bool(_VARYING_REGISTER.search(body)), fence=bool(_LAUNCH_REGISTER.search(body)))

    def origins_of(text: str) -> set[int | str]:
        return {origin for name in _names(text) for origin in origins.get(name, ())}

    def touch(found: Collection[int | str], reads: bool, writes: bool) -> None:
        inputs = {origin for origin in found if isinstance(origin, int)}
        effects.reads |= inputs if reads else set()
        effects.writes |= inputs if writes else set()
        effects.ordered |= _VARIABLE in found
        effects.fence |= _VARIABLE in found and writes

    escaped: set[int | str] = set()
    for each in instructions:
        operands = each.first + each.others
        places = re.findall(r"\[([^\]]*)\]", operands)
        if each.first.startswith("tilec_out_"):
            # Whatever gets the address may use it at any later time.
            touch(found := origins_of(each.others), reads=True, writes=True)
            effects.fence |= bool(found - {_STACK})
        elif each.name in _ARITHMETIC or each.name in _CONTROL:
            continue
        elif (
            each.name in _ORDERED
            or each.opcode == "bar.warp.sync"
            or (each.name == "call" and _REPORTS.search(operands))
        ):
            effects.ordered = True
        elif each.name in _ACCESSES and places:
            if each.name != "ld":
                escaped |= origins_of(each.others)
            if re.search(r"\.(local|param|const)\b", each.opcode):
                continue
            touch(found := origins_of(places[0]), *_ACCESSES[each.name])
            effects.ordered |= each.name not in ("ld", "ldu", "st")
            effects.fence |= not found or bool(_SYNCHRONISING.search(each.opcode))
            if not found:
                escaped |= set(addresses)
        else:
            effects.fence = True
            if each.name == "cp" and len(places) > 1:
                touch(origins_of(places[0]), reads=False, writes=True)
                touch(origins_of(places[1]), reads=True, writes=False)
            else:
                touch(origins_of(operands), reads=True, writes=each.name != "wgmma")
    if effects.fence:
        touch(escaped - {_VARIABLE}, reads=True, writes=True)
    return effects


def _origins(instructions: list[_Instruction], addresses: Collection[int]) -> dict[str, set[int | str]]:
    """For each name, where an address that it holds may have come from."""
    origins: dict[str, set[int | str]] = {f"tilec_in_{number}": {number} for number in addresses}
    flows: dict[str, list[str]] = collections.defaultdict(list)
    for each in instructions:
        for name in _names(each.first + each.others):
            if name.startswith((_PREFIX, "__local_depot")):
                origins[name] = {_VARIABLE if name.startswith(_PREFIX) else _STACK}
        if (each.name in _ARITHMETIC and each.name not in ("set", "setp")) or each.name in ("shfl", "mapa"):
            for name in _names(each.others):
                flows[name] += _names(each.first)
    pending = list(origins)
    while pending:
        for target in flows[source := pending.pop()]:
            if not origins[source] <= origins.setdefault(target, set()):
                origins[target] |= origins[source]
                pending.append(target)
    return origins


def as_statement(body: str) -> str:
    """The body in a scope of its own, with registers that hide none of those around it."""
    kinds = re.findall(r"^\.reg \.\w+\s+%(\w+)<\d+>;", body.partition("{")[0], re.MULTILINE)
    body = re.sub(rf"%({'|'.join(kinds)})(?=\d+\b|<)", rf"%{_PREFIX}\1", body) if kinds else body
    body = re.sub(r"\b(SPL?|__local_depot\d+|L__BB\w+)\b", rf"{_PREFIX}\1", body).removesuffix("ret;")
    body, returns = re.subn(r"\bret(\.uni)?;", f"bra {_PREFIX}end;", body)
    return "\n\t".join(["{", *body.splitlines(), *[f"{_PREFIX}end:"] * bool(returns), "}"])


def with_declarations(ptx: str, declarations: str) -> str:
    """Adds to a kernel's PTX what `split` left over, which includes the version that NVRTC wrote for."""
    pattern = re.compile(r"^\.version (\d+)\.(\d+)\n?", re.MULTILINE)
    major, minor = max((int(a), int(b)) for a, b in pattern.findall(f"{ptx}\n{declarations}"))
    head, size, rest = pattern.sub(f".version {major}.{minor}\n", ptx).partition(".address_size 64\n")
    return f"{head}{size}{pattern.sub('', declarations)}\n{rest}"
