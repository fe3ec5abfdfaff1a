"""Respells the PTX that ptxas is known to miscompile. LLVM makes these forms itself, so no pass could."""

from __future__ import annotations

import re

_RESPELLINGS = {
    # ptxas 13.0 computes these in 32 bits and takes the result for sign-extended: -32768 widens to 32768.
    r"(neg|abs)\.s16": r".reg .b32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; cvt.u16.u32 \2, wide;",
    # It takes this for non-negative, which it is not for the lowest integer.
    r"(abs)\.s32": r".reg .b32 negative; neg.s32 negative, \3; min.u32 \2, \3, negative;",
}


def work_around(ptx: str) -> str:
    for mnemonic, instructions in _RESPELLINGS.items():
        pattern = rf"^\t{mnemonic}\s+(%\w+), (%\w+);$"
        ptx = re.sub(pattern, rf"\t{{ {instructions} }}", ptx, flags=re.MULTILINE)
    return ptx
