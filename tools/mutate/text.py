"""Changes to the characters, tokens and lines of IR, which need not parse afterwards."""

from __future__ import annotations

import re
from random import Random

#: The edges of ranges, and sizes that divide nothing.
NUMBERS = [-(2**31), -64, -1, 0, 0, 1, 1, 2, 3, 4, 7, 8, 16, 24, 31, 32, 33, 64, 100, 128, 256, 1024, 4096]
NUMBERS += [2**16, 2**20, 2**31 - 1, 2**32, 2**63 - 1]
_TYPES = "i1 i3 i4 i8 ui8 si8 i16 i32 ui32 i64 i128 index f16 bf16 tf32 f32 f64 f80"
_TYPES += " f8E4M3FN f8E5M2FNUZ f4E2M1FN f6E2M3FN f8E8M0FNU vector<2xf32>"
_NUMBER = r"(?<![A-Za-wyz_%#\d.])-?\d+"
_TYPE = r"(?:\b|(?<=x))(?:[su]?i\d+|index|[bt]?f\d+(?:E\w+)?)\b"
_SCOPE = r"(?<=scope<)\w+"
#: A token is replaced by another that the same pattern finds.
_KINDS = [
    r"%\w+",
    r"\b[a-z]+\.[a-z_.0-9]+",
    r"\b[a-z_]{3,}\b",
    r'"[^"\n]*"',
    r"memref<[^>]*>>?",
    r"\{[^{}\n]*\}",
]


def mutate(text: str, donor: str, random: Random) -> str:
    """`donor` is other IR to take tokens and lines from."""
    change = random.choices([_everywhere, _once, _token, _line, _characters], [8, 3, 4, 3, 1])[0]
    return change(text, donor, random)


def _replacement(random: Random) -> tuple[str, str]:
    return random.choice(
        [
            (_NUMBER, str(random.choice(NUMBERS))),
            (_NUMBER, str(random.choice(NUMBERS))),
            (_TYPE, random.choice(_TYPES.split())),
            (_SCOPE, random.choice(["global", "shared", "fragment", "local"])),
        ]
    )


def _everywhere(text: str, donor: str, random: Random) -> str:
    """Changing all of a size's or a type's mentions keeps the ops in agreement."""
    pattern, new = _replacement(random)
    old = random.choice(re.findall(pattern, text) or [None])
    return re.sub(pattern, lambda match: new if match[0] == old else match[0], text)


def _once(text: str, donor: str, random: Random) -> str:
    return _replace_one(text, *_replacement(random), random)


def _token(text: str, donor: str, random: Random) -> str:
    pattern = random.choice(_KINDS)
    tokens = re.findall(pattern, random.choice([text, donor]))
    return _replace_one(text, pattern, random.choice([*tokens, ""]), random)


def _replace_one(text: str, pattern: str, new: str, random: Random) -> str:
    match = random.choice([*re.finditer(pattern, text)] or [None])
    return text[: match.start()] + new + text[match.end() :] if match else text


def _line(text: str, donor: str, random: Random) -> str:
    """Drops, moves, repeats or borrows a line."""
    lines = text.split("\n")
    at = random.randrange(len(lines))
    line = lines.pop(at) if random.random() < 0.5 else random.choice([lines[at], *donor.split("\n")[:at]])
    if random.random() < 0.7:
        lines.insert(max(at + random.randint(-4, 4), 0), line)
    return "\n".join(lines)


def _characters(text: str, donor: str, random: Random) -> str:
    at = random.randrange(len(text) + 1)
    junk = random.choice(["", *'\0é\udcff\\"{}\r\ufeff', "\\FF", " {a = " + "[" * 50_000, "9" * 40])
    return text[:at] + junk + text[at + random.choice([0, 1, 5, len(text)]) :]
