"""Plans of conversions, carried out on tables of which thread holds which element."""

import collections
import math
import random

import numpy as np
import pytest

from tilec.layout.conversion import Conversion, Kind, plan_shuffles, plan_staging
from tilec.layout.distributed import Axis, Digit, Distributed
from tilec.layout.index import flatten
from tilec.layout.placement import SOURCE, TARGET, prime_factors
from tilec.layout.shuffles import Emitter

NO_MATRICES, MATRICES = (False, False), (True, True)


def random_layout(shape, threads, rng):
    thread_axes = [Axis(radix) for radix in prime_factors(threads)]
    if rng.random() < 0.2:
        rng.shuffle(thread_axes)
    dims = [rng.choice([None, *[*range(len(shape))] * 4]) for _ in thread_axes]
    register_axes = []
    for dim, extent in enumerate(shape):
        own = [(axis.radix, number) for number, axis in enumerate(thread_axes) if dims[number] == dim]
        rest = -(-extent // math.prod(radix for radix, _ in own))
        digits, step = own + [(radix, None) for radix in prime_factors(rest)], 1
        for radix, number in rng.sample(digits, len(digits)):
            if number is None:
                register_axes.append(Axis(radix, dim, step))
            else:
                thread_axes[number] = Axis(radix, dim, step)
            step *= radix
    return Distributed.from_axes(len(shape), thread_axes, rng.sample(register_axes, len(register_axes)))


def random_cases(number):
    rng = random.Random(0)
    for _ in range(number):
        shape = rng.choice([(16, 16), (4, 8, 8), (512,), (8,), (12, 20), (6, 64), (5, 7)])
        threads = rng.choice([16, 32, 32, 32, 48, 64, 96, 128])
        layouts = [random_layout(shape, threads, rng) for _ in range(2)]
        yield shape, *layouts, rng.choice([8, 16, 32, 64]), rng.choice([32, 64])


def elements(layout, shape):
    """By thread and register, the position of the element; or -1 in the padding."""
    table = layout.table()
    is_inside = np.all([at < extent for at, extent in zip(table, shape, strict=True)], axis=0)
    return np.where(is_inside, flatten(table, shape), -1)


def assert_holds(actual, layout, shape):
    wanted = elements(layout, shape)
    assert (actual == wanted)[wanted >= 0].all()


def shuffled(plan, held, registers, warp_size):
    """The target's registers, and the number of shuffles."""
    thread, senders = np.arange(len(held)), []

    def shuffle(value, sender):
        senders.append(sender)
        assert (sender // warp_size == thread // warp_size).all()
        return value[sender]

    emit = Emitter(
        lambda numbers: held[:, numbers], lambda by, options: np.array(options)[by, thread], shuffle
    )
    result = np.full((len(held), registers), -2)
    for numbers, word in plan.apply(thread, emit):
        result[:, numbers] = word
    return result, len(senders)


def slots(plan, side, layout):
    """The piece and the offset, by thread and register. The piece is -1 for what is left out."""
    thread = np.arange(layout.thread_count)
    found = [plan.slot(side, thread, register) for register in range(layout.register_count)]
    pieces = [
        np.where(np.all([thread >= 0, *(b + 0 * thread >= 0 for b in x.bounds)], 0), x.piece, -1)
        for x in found
    ]
    return np.array(pieces).T, np.array([each.offset + 0 * thread for each in found]).T


def test_shuffles_move_every_element():
    features = collections.Counter()
    for shape, source, target, bits, warp_size in random_cases(200):
        if plan := plan_shuffles(source, target, bits, warp_size):
            result, shuffles = shuffled(plan, elements(source, shape), target.register_count, warp_size)
            assert_holds(result, target, shape)
            assert shuffles == plan.shuffle_count
            features.update(name for name, digits in vars(plan).items() if digits)
    assert len(features) == 6 and min(features.values()) >= 5


@pytest.mark.parametrize("most_bytes", [0, 600, 1 << 20])
def test_staging_moves_every_element_within_its_limit(most_bytes):
    for shape, source, target, bits, warp_size in random_cases(40):
        plan = plan_staging(source, target, bits, warp_size, MATRICES, most_bytes)
        assert plan.size * bits // 8 <= max(most_bytes, 128 * -(-source.thread_count // warp_size))
        assert plan == plan_staging(source, target, bits, warp_size, MATRICES, plan.size * bits // 8)
        (stored, to), (loaded, at) = slots(plan, SOURCE, source), slots(plan, TARGET, target)
        result, warps = np.full(at.shape, -2), np.arange(len(at))[:, None] // warp_size
        for piece in range(plan.pieces):
            scratch, writer = np.full((2, plan.size), -3)
            assert len(set(to[stored == piece])) == (stored == piece).sum()
            scratch[to[stored == piece]] = elements(source, shape)[stored == piece]
            writer[to[stored == piece]] = np.broadcast_to(warps, to.shape)[stored == piece]
            result[loaded == piece] = scratch[at[loaded == piece]]
            if plan.is_by_warp:
                assert (writer[at] == warps)[loaded == piece].all()
        assert_holds(result, target, shape)


def wavefronts(offsets_bytes, width_bytes):
    """For the first warp, if each thread moves runs of that width."""
    total, lanes = 0, min(128 // width_bytes, 32)
    for starts in offsets_bytes[:32, offsets_bytes[0] % width_bytes == 0].T:
        for phase in starts.reshape(-1, lanes):
            words = {start // 4 + each for start in phase for each in range(max(width_bytes // 4, 1))}
            total += max(collections.Counter(word % 32 for word in words).values())
    return total


def test_wavefronts_are_as_planned_and_words_have_no_conflicts():
    rng = random.Random(0)
    for _ in range(40):
        bits, layouts = rng.choice([16, 32, 64]), [random_layout((32, 64), 64, rng) for _ in range(2)]
        if any(each.copies > 1 or each.padded != (32, 64) for each in layouts):
            continue
        plan = plan_staging(*layouts, bits, 32, NO_MATRICES, 1 << 20)
        for side, layout in enumerate(layouts):
            size, (instructions, planned) = layout.register_count * bits // 8, plan.traffic[side]
            offsets = slots(plan, side, layout)[1] * bits // 8
            if (width := size // instructions) >= 4:
                assert wavefronts(offsets, width) == planned == size // 4


def layout(shape, threads, registers):
    return Distributed(shape, *([Digit(*digit) for digit in digits] for digits in (threads, registers)))


ACCUMULATOR = layout((64, 64), [(4, 2), (8, 64), (4, 1024)], [(2, 1), (2, 512), (8, 8)])


@pytest.mark.parametrize(
    ("target", "kind", "shuffles", "selects", "accesses"),
    [
        (layout((64, 64), [(4, 2), (8, 64), (4, 1024)], [(2, 1), (8, 8), (2, 512)]), Kind.REGISTERS, 0, 0, 0),
        (layout((64, 64), [(8, 64), (4, 2), (4, 1024)], [(2, 1), (2, 512), (8, 8)]), Kind.SHUFFLES, 16, 0, 0),
        (
            layout((64, 64), [(2, 8), (2, 4), (8, 64), (4, 1024)], [(4, 1), (2, 512), (4, 16)]),
            Kind.SHUFFLES,
            8,
            32,
            0,
        ),
        (layout((64, 64), [(8, 8), (4, 64), (4, 1024)], [(8, 1), (4, 256)]), Kind.WARP_SHARED, 0, 0, 8),
        (layout((64, 64), [(8, 512), (16, 1)], [(8, 64), (4, 16)]), Kind.SHARED, 0, 0, 8),
    ],
)
def test_the_cheapest_means_is_chosen(target, kind, shuffles, selects, accesses):
    plan = Conversion.plan(ACCUMULATOR, target, 16, 32, MATRICES)
    assert (plan.kind, plan.shuffles, plan.selects, plan.shared_accesses) == (
        kind,
        shuffles,
        selects,
        accesses,
    )
