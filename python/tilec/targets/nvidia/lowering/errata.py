"""Respells the PTX that ptxas is known to miscompile. LLVM makes these forms itself, so no pass could."""

from __future__ import annotations

import re
from collections import Counter

_UNARY = r"\s+(?P<to>%\w+), (?P<x>[-%]?\w+)"
_OPPOSITES = {"lt": "geu", "le": "gtu", "gt": "leu", "ge": "ltu", "ne": "equ"}
#: ptxas finds negations of its own, such as by unrolling `k - x`. So the faults that need one are avoided
#: whether or not the PTX has it.
_RESPELLINGS = {
    # ptxas 13.0 computes these in 32 bits and takes the result for sign-extended: -32768 widens to 32768.
    rf"(?P<op>neg|abs)\.s16{_UNARY}": (
        ".reg .b32 wide; cvt.s32.s16 wide, {x}; {op}.s32 wide, wide; cvt.u16.u32 {to}, wide;"
    ),
    # It takes this for non-negative, which it is not for the lowest integer.
    rf"abs\.s32{_UNARY}": ".reg .b32 negative; neg.s32 negative, {x}; min.u32 {to}, {x}, negative;",
    # 13.0 to 13.2 may fuse `y + (-x >> n)` into an instruction that computes something else.
    rf"shr\.s32{_UNARY}, (?P<n>\d+)": "bfe.s32 {to}, {x}, {n}, 32;",
    # They fuse `min(min(x, -y), z)` and lose the sign. They do not see that this permutation moves no byte.
    rf"(?P<op>min|max)\.s32{_UNARY}, (?P<y>%\w+)": "{op}.s32 {to}, {x}, {y}; prmt.b32 {to}, {to}, 0, 0x3210;",
    rf"(?P<op>min|max)\.s16{_UNARY}, (?P<y>%\w+)": (
        ".reg .b32 wide; {op}.s16 {to}, {x}, {y}; cvt.u32.u16 wide, {to}; "
        "prmt.b32 wide, wide, 0, 0x3210; cvt.u16.u32 {to}, wide;"
    ),
    # ptxas may settle these, but not their opposites, by signs: it takes `x * x >= 0` to hold for a NaN.
    **{
        rf"setp\.{ordered}(?P<type>(\.ftz)?\.f32){_UNARY}, (?P<y>%?\w+)": (
            f"setp.{opposite}{{type}} {{to}}, {{x}}, {{y}}; not.pred {{to}}, {{to}};"
        )
        for ordered, opposite in _OPPOSITES.items()
    },
}

_NARROWING = re.compile(
    r"^\t(?P<op>cvt\.\S+\.e[2-5]m\dx2\.f(32|16x2)) (?P<to>%rs\d+)(?P<rest>,[^;]+;)$", re.MULTILINE
)


def _hide_shared_pairs(ptx: str) -> str:
    """ptxas 13.0 merges two conversions to fp8 whose pairs are packed into a word.

    Another use of such a pair may then read an undefined register. A permutation keeps them apart.
    """
    mentions = Counter(re.findall(r"%rs\d+", ptx))
    packed = {pair for vector in re.findall(r"\{(%rs\d+(?:, %rs\d+)+)\}", ptx) for pair in vector.split(", ")}

    def hide(found: re.Match[str]) -> str:
        if found["to"] not in packed or mentions[found["to"]] <= 2:
            return found[0]
        return (
            f"\t{{ .reg .b16 pair; .reg .b32 wide; {found['op']} pair{found['rest']} cvt.u32.u16 wide, pair; "
            f"prmt.b32 wide, wide, 0, 0x3210; cvt.u16.u32 {found['to']}, wide; }}"
        )

    return _NARROWING.sub(hide, ptx)


def work_around(ptx: str) -> str:
    for pattern, instructions in _RESPELLINGS.items():
        template = instructions.format_map({name: rf"\g<{name}>" for name in re.compile(pattern).groupindex})
        ptx = re.sub(rf"^\t{pattern};$", rf"\t{{ {template} }}", ptx, flags=re.MULTILINE)
    return _hide_shared_pairs(ptx)
