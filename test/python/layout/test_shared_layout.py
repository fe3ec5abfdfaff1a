"""Layouts of shared memory, against the offset of every element."""

import numpy as np
import pytest

from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, SharedLayout

pytestmark = pytest.mark.parametrize("bits", [4, 8, 16, 32, 64])


@pytest.fixture(params=[16, 32, 64, 128])
def layouts(request, bits):
    width = request.param * 8 // bits
    shapes = [(8, width), (24, 3 * width), (13, 2 * width), (3, 9, 2 * width)]
    return [SharedLayout(shape, bits, request.param) for shape in shapes]


def offsets(layout, swizzle=True):
    return layout.offset(np.indices(layout.shape), swizzle)


def test_without_panels_it_is_row_major(bits):
    layout = SharedLayout((3, 5, 7), bits)
    assert offsets(layout).ravel().tolist() == list(range(105))
    assert 0 <= 8 * layout.size_bytes - 105 * bits < 8 * layout.alignment_bytes


def test_each_element_has_its_own_place(layouts, bits):
    for layout in layouts:
        found = offsets(layout)
        assert len(np.unique(found)) == found.size
        assert found.min() == 0 and (found.max() + 1) * bits <= 8 * layout.size_bytes
        assert layout.size_bytes % layout.alignment_bytes == 0
        if layout.shape[-2] % 8 == 0:
            assert found.max() + 1 == found.size


def test_the_swizzle_is_the_one_that_hardware_applies_to_addresses(layouts, bits):
    for layout in layouts:
        plain, within_byte = divmod(offsets(layout, swizzle=False) * bits, 8)
        swizzled = plain ^ (plain >> 7 & layout.panel_bytes // 16 - 1) << 4
        assert np.array_equal(offsets(layout) * bits, swizzled * 8 + within_byte)


def test_chunks_stay_whole_and_aligned(layouts, bits):
    length = CHUNK_BYTES * 8 // bits
    for layout in layouts:
        chunks = offsets(layout).reshape(-1, length)
        assert not (chunks[:, 0] % length).any() and (np.diff(chunks) == 1).all()


def test_eight_rows_of_a_column_are_in_different_banks(layouts, bits):
    for layout in layouts:
        banks = offsets(layout) * bits // 8 % LINE_BYTES // CHUNK_BYTES
        for first in range(layout.shape[-2] - 7):
            assert (np.diff(np.sort(banks[..., first : first + 8, :], axis=-2), axis=-2) == 1).all()


def test_symbolic_offsets_agree(layouts, bits):
    for layout in layouts:
        variables = [Variable(f"i{dim}", 0, extent - 1) for dim, extent in enumerate(layout.shape)]
        grid = dict(zip(variables, np.indices(layout.shape), strict=True))
        symbolic = layout.offset([*map(Index.of, variables)])
        assert np.array_equal(symbolic.evaluate(grid.get), offsets(layout))
