"""The format of 2:4 sparse matrices, in which each group along K keeps half of its elements.

Four bits of metadata give a group's two positions, the first in the low bits:

    dense   0 a 0 b | c d 0 0        kept   a b | c d        metadata   0b1101 | 0b0100, or the byte 0x4D

An element of 32 bits counts as two positions, so its group has two elements and keeps one.
"""

from __future__ import annotations

#: The widths of the elements, and of the integers that hold the metadata.
ELEMENT_BITS = METADATA_BITS = (8, 16, 32)
GROUP_BITS, POSITION_BITS = 4, 2


def group_size(element_bits: int) -> int:
    """How many elements of the dense matrix make a group."""
    return 2 if element_bits == 32 else 4


def depth_per_word(element_bits: int, word_bits: int) -> int:
    """How many elements of the dense matrix one integer of metadata covers."""
    return word_bits // GROUP_BITS * group_size(element_bits)
