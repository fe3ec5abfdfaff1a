"""Respells the PTX that ptxas is known to miscompile. LLVM makes these forms itself, so no pass could."""

from __future__ import annotations

import re

# ptxas 13.0 computes these in 32 bits and takes the result to be sign-extended, so -32768 widens to 32768.
_SIGN_CHANGE = re.compile(r"^\t(neg|abs)\.s16\s+(%\w+), (%\w+);$", re.MULTILINE)
_IN_32_BITS = r"\t{ .reg .b32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; cvt.u16.u32 \2, wide; }"


def work_around(ptx: str) -> str:
    return _SIGN_CHANGE.sub(_IN_32_BITS, ptx)
