"""Respells the PTX that ptxas is known to miscompile. LLVM makes these forms itself, so no pass could."""

from __future__ import annotations

import re

_UNARY = r"\s+(?P<to>%\w+), (?P<x>[-%]?\w+)"
_RESPELLINGS = {
    # ptxas 13.0 computes these in 32 bits and takes the result for sign-extended: -32768 widens to 32768.
    rf"(?P<op>neg|abs)\.s16{_UNARY}": (
        ".reg .b32 wide; cvt.s32.s16 wide, {x}; {op}.s32 wide, wide; cvt.u16.u32 {to}, wide;"
    ),
    # It takes this for non-negative, which it is not for the lowest integer.
    rf"abs\.s32{_UNARY}": ".reg .b32 negative; neg.s32 negative, {x}; min.u32 {to}, {x}, negative;",
    # ptxas 13.0 to 13.2 may make one instruction of `y + (-x >> n)`, which computes something else. They
    # find negations of their own, such as by unrolling `k - x`, so no shift is safe.
    rf"shr\.s32{_UNARY}, (?P<n>\d+)": "bfe.s32 {to}, {x}, {n}, 32;",
    # ptxas may settle these, but not their opposites, by signs: it takes `x * x >= 0` to hold for a NaN.
    **{
        rf"setp\.{ordered}(?P<type>(\.ftz)?\.f32){_UNARY}, (?P<y>%?\w+)": (
            f"setp.{opposite}{{type}} {{to}}, {{x}}, {{y}}; not.pred {{to}}, {{to}};"
        )
        for ordered, opposite in {"lt": "geu", "le": "gtu", "gt": "leu", "ge": "ltu", "ne": "equ"}.items()
    },
}


def work_around(ptx: str) -> str:
    for pattern, instructions in _RESPELLINGS.items():
        template = instructions.format_map({name: rf"\g<{name}>" for name in re.compile(pattern).groupindex})
        ptx = re.sub(rf"^\t{pattern};$", rf"\t{{ {template} }}", ptx, flags=re.MULTILINE)
    return ptx
