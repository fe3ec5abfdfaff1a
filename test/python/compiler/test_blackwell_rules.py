"""The choices that the compiler makes for tcgen05, as tables."""

import itertools

import numpy as np
import pytest

from tilec.analysis.declined import Declined
from tilec.layout.index import Index
from tilec.layout.shared import SharedLayout, Swizzle
from tilec.layout.tmem import TmemLayout
from tilec.targets.nvidia import descriptors
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.tmem.split_epilogues import piece_columns
from tilec.targets.nvidia.tmem.tcgen05_forms import Instruction, instruction_n
from tilec.targets.nvidia.tmem.transfers import split_repeats, transfers
from tilec.targets.nvidia.warp_specialization.multicast_loads import shared_dimensions

K_MAJOR, MN_MAJOR = False, True


@pytest.mark.parametrize(
    ("major", "bits", "run", "atom"),
    [
        (K_MAJOR, 16, 8, (16, 16)),
        (K_MAJOR, 16, 48, (32, 16)),
        (K_MAJOR, 16, 96, (64, 16)),
        (K_MAJOR, 16, 192, (128, 16)),
        (K_MAJOR, 8, 64, (64, 16)),
        (K_MAJOR, 4, 64, (32, 16)),
        (K_MAJOR, 4, 256, (128, 16)),
        (K_MAJOR, 32, 32, (128, 16)),
        (MN_MAJOR, 16, 24, (16, 16)),
        (MN_MAJOR, 16, 80, (32, 16)),
        (MN_MAJOR, 8, 64, (64, 16)),
        (MN_MAJOR, 8, 256, (128, 16)),
        (MN_MAJOR, 32, 96, (128, 32)),
    ],
)
def test_atom_is_the_widest_that_divides_a_row(major, bits, run, atom):
    assert descriptors.atom(major, bits, run) == Swizzle(*atom)


@pytest.mark.parametrize(("major", "bits", "run"), [(K_MAJOR, 16, 12), (MN_MAJOR, 8, 8), (MN_MAJOR, 32, 48)])
def test_rows_that_no_atom_divides(major, bits, run):
    with pytest.raises(Declined, match="bytes"):
        descriptors.atom(major, bits, run)


@pytest.mark.parametrize(
    ("major", "bits", "shape", "stage_bytes", "alignment_bytes"),
    [
        (K_MAJOR, 16, (128, 64), 16384, 1024),
        (K_MAJOR, 16, (24, 16), 768, 256),
        (K_MAJOR, 4, (256, 128), 16384, 512),
        (MN_MAJOR, 8, (32, 48), 1536, 128),
        (MN_MAJOR, 32, (8, 32), 1024, 1024),
    ],
)
def test_each_stage_starts_a_period_of_its_swizzle(major, bits, shape, stage_bytes, alignment_bytes):
    layout = SharedLayout(shape, bits, *descriptors.atom(major, bits, shape[1]))
    assert (layout.size_bytes, layout.alignment_bytes) == (stage_bytes, alignment_bytes)
    assert sorted(layout.offset(np.indices(shape)).ravel()) == [*range(shape[0] * shape[1])]


@pytest.mark.parametrize(
    ("columns", "is_integer", "has_transposed_bytes", "blocks", "n"),
    [
        (256, False, False, 1, 256),
        (72, False, False, 1, 72),
        (384, False, False, 1, 192),
        (24, True, False, 1, 24),
        (72, True, False, 1, 24),
        (96, False, True, 1, 96),
        (48, False, False, 2, 48),
        (64, True, False, 2, 64),
        (12, False, False, 1, None),
        (24, False, True, 1, None),
        (48, True, False, 2, None),
        (512, False, False, 2, None),
    ],
)
def test_width_of_an_instruction(columns, is_integer, has_transposed_bytes, blocks, n):
    if n is None:
        with pytest.raises(Declined, match=f"{columns} columns"):
            instruction_n(columns, is_integer, has_transposed_bytes, blocks)
    else:
        assert instruction_n(columns, is_integer, has_transposed_bytes, blocks) == n


@pytest.mark.parametrize(
    ("element", "scale", "depths", "form"),
    [
        ("f8E4M3FN", "f8E8M0FNU", (32, 32), ("mxf8f6f4", 32)),
        ("f8E5M2", "f8E8M0FNU", (128, 32), ("mxf8f6f4", 32)),
        ("f4E2M1FN", "f8E8M0FNU", (32, 32), ("mxf4", 32)),
        ("f4E2M1FN", "f8E8M0FNU", (16, 16), ("mxf4nvf4", 16)),
        ("f4E2M1FN", "f8E4M3FN", (16, 16), ("mxf4nvf4", 16)),
        ("f4E2M1FN", "f8E4M3FN", (32, 32), None),
        ("f4E2M1FN", "f8E8M0FNU", (16, 32), None),
        ("f8E4M3FN", "f8E4M3FN", (32, 32), None),
        ("f8E4M3FN", "f8E8M0FNU", (16, 16), None),
    ],
)
def test_kind_of_a_block_scaled_instruction(element, scale, depths, form):
    instruction = Instruction(element, element, "f32", 128, 128, scale=scale)
    if form is None:
        with pytest.raises(Declined, match="no form"):
            instruction.check(depths)
    else:
        assert instruction.scaled_form(depths) == form


@pytest.mark.parametrize(
    ("rows", "columns", "threads", "width"),
    [(128, 64, 128, 64), (128, 256, 128, 64), (128, 256, 256, 128), (256, 192, 256, 64), (64, 160, 128, 32),
     (128, 72, 128, 72), (512, 64, 128, 32)],
)  # fmt: skip
def test_width_of_an_epilogue(rows, columns, threads, width):
    assert piece_columns(rows, columns, threads) == width


@pytest.mark.parametrize(
    ("shape", "bits", "is_accumulator", "warpgroups", "narrowest", "expected"),
    [
        ((128, 64), 32, True, 1, 16, ("32x32b", 64, False)),
        ((256, 64), 32, True, 2, 32, ("32x32b", 64, False)),
        ((128, 64), 16, True, 1, 16, ("32x32b", 32, True)),
        ((128, 64), 8, False, 1, 8, ("32x32b", 16, False)),
        ((64, 64), 32, True, 1, 16, ("16x256b", 8, False)),
        ((128, 64), 32, True, 2, 16, ("16x256b", 8, False)),
        ((128, 64), 16, False, 2, 16, ("16x128b", 8, False)),
        ((64, 64), 16, True, 1, 16, ("16x128b", 8, True)),
        ((64, 64), 32, True, 1, 8, ("16x32bx2", 32, False)),
        ((64, 64), 8, False, 1, 8, ("16x32bx2", 8, False)),
        ((64, 8), 32, True, 2, 32, ("16x128b", 1, False)),
        ((128, 96), 32, True, 3, 32, ("32x32b", 32, False)),
    ],
)
def test_shape_repeats_and_packing_of_a_load(shape, bits, is_accumulator, warpgroups, narrowest, expected):
    best = transfers(TmemLayout(shape, bits, is_accumulator), *shape, warpgroups, narrowest)[0]
    assert (best.shape.name, best.repeats, best.packs) == expected


@pytest.mark.parametrize(
    ("repeats", "registers_each", "counts"), [(64, 1, [32, 32]), (11, 4, [8, 2, 1]), (24, 2, [16, 8])]
)
def test_repeats_are_powers_of_two(repeats, registers_each, counts):
    assert [*split_repeats(repeats, registers_each)] == counts


@pytest.mark.parametrize(
    ("rows", "bits", "warpgroups"), [*itertools.product((64, 128, 192, 256), (8, 16, 32), (1, 2, 3, 4))]
)
def test_every_transfer_covers_its_tile_and_keeps_each_warp_to_its_lanes(rows, bits, warpgroups):
    buffer = TmemLayout((rows, 96), bits)
    found = transfers(buffer, rows, 96, warpgroups, bits)
    assert found
    for layout in (transfer.layout() for transfer in found):
        row, column = layout.table()
        assert sorted((row * 96 + column).ravel()) == [*range(rows * 96)]
        lanes, _ = buffer.cell((row, column))
        assert (lanes // 32 == np.arange(128 * warpgroups)[:, None] // 32 % 4).all()


@pytest.mark.parametrize(
    ("cluster", "a", "b"),
    [
        ((1, 1, 1), [], []),
        ((2, 1, 1), [], [0]),
        ((1, 4, 1), [1], []),
        ((2, 2, 1), [1], [0]),
        ((2, 1, 2), [2], [0, 2]),
    ],
)
def test_a_is_multicast_along_n_and_b_and_its_scales_along_m(cluster, a, b):
    along_m, along_n = 0, 1
    assert (shared_dimensions(cluster, [along_m]), shared_dimensions(cluster, [along_n])) == (a, b)


@pytest.mark.parametrize(
    ("cluster", "loads", "rank", "ranks"),
    [
        ((2, 1, 1), [[0]], 1, [1, 0]),
        ((2, 2, 1), [[1]], 1, [1, 3]),
        ((4, 2, 1), [[0], [1], [0]], 6, [6, 7, 4, 5, 2]),
    ],
)
def test_blocks_that_share_a_channel(cluster, loads, rank, ranks):
    assert multicast.peers(cluster, loads, Index(rank)) == [*map(Index, ranks)]
