"""A series as pieces that are each level or sloping."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from perfdoctor.stats.change_points import SPIKE_DEVIATIONS, Values, level_starts, local_noise, stand_alone
from perfdoctor.stats.lines import Fitter, Piece

_PRICE_AT_A_MARK = 4.0  # in variances: the place was named beforehand, so this is one test at 5%
_PRICE_OF_A_BEND = 0.3  # as a share of a change's, since it has no jump to fit
_MOST_IN_A_RAMP = 6  # pieces
_FAR_NEARER = 3  # a spike just before a step starts the new level if it lies this many times nearer to it
_REACH = 40  # how far a cut may move once its neighbours are known to slope


def pieces_of(values: Values, marks: Collection[int], deviation: float) -> tuple[list[Piece], list[int]]:
    """Return the pieces and the spikes. A mark is a place where something is known to have changed."""
    edges = [0, *sorted(marks), len(values)]
    noise = local_noise(values, deviation)
    weights = (deviation / noise) ** 2
    is_kept = np.concatenate([~stand_alone(values[start:stop], noise[start:stop]) for start, stop in pairwise(edges)])
    if len(values) - edges[-2] == 2:
        is_kept[-1] = False  # neither of two points stands out, so the later one is held against the earlier
    for start, stop in pairwise(edges):
        is_kept[start] |= not is_kept[start:stop].any()
    fitter = Fitter(values, weights * is_kept, deviation)
    cuts = list(edges)
    for start, stop in pairwise(edges):
        places = start + np.flatnonzero(is_kept[start:stop])
        cuts += [int(places[each]) for each in level_starts(values[places], weights[places], fitter.price)]
    pieces = _joined([fitter.piece(*ends) for ends in pairwise(sorted(cuts))], fitter, marks)
    pieces = _joined(_with_better_cuts(pieces, fitter, marks), fitter, marks)

    # The end of a slope, or the first point of a new level, can look like a spike until the pieces are known.
    allowed = SPIKE_DEVIATIONS * noise
    for before, after in pairwise(pieces):
        while after.start not in marks and not is_kept[place := after.start - 1]:
            miss, miss_before = _miss(after, values, place), _miss(before, values, place)
            if miss > min(miss_before, max(allowed[place], miss_before / _FAR_NEARER)):
                break
            before.stop = after.start = place
    for piece in pieces:
        for place in range(piece.start, piece.stop):
            is_kept[place] |= _miss(piece, values, place) <= allowed[place]
    fitter = Fitter(values, weights * is_kept, deviation)
    pieces = [fitter.piece(piece.start, piece.stop) for piece in pieces]
    return _with_ramps(pieces, fitter, marks), np.flatnonzero(~is_kept).tolist()


def _miss(piece: Piece, values: Values, place: int) -> float:
    return abs(float(values[place]) - piece.value_at(place))


def _joined(pieces: list[Piece], fitter: Fitter, marks: Collection[int]) -> list[Piece]:
    """Join neighbours while that lowers the cost, the best pair first. A flight of small steps becomes a slope."""

    def saving(before: Piece, after: Piece) -> float:
        price = _PRICE_AT_A_MARK * fitter.variance if after.start in marks else fitter.price
        return before.cost + after.cost + price - fitter.piece(before.start, after.stop).cost

    pieces = list(pieces)
    savings = [saving(*pair) for pair in pairwise(pieces)]
    while savings and (best := max(savings)) > 0:
        at = savings.index(best)
        pieces[at : at + 2] = [fitter.piece(pieces[at].start, pieces[at + 1].stop)]
        del savings[at]
        for each in range(max(0, at - 1), min(at + 1, len(savings))):
            savings[each] = saving(pieces[each], pieces[each + 1])
    return pieces


def _with_better_cuts(pieces: list[Piece], fitter: Fitter, marks: Collection[int]) -> list[Piece]:
    """Move each cut beside a slope to its best place. It was chosen for two levels."""
    moved = pieces[:1]
    for after in pieces[1:]:
        before = moved[-1]
        if after.start not in marks and (before.slope or after.slope):
            start, stop = before.start, after.stop
            near = range(min(stop, after.start + _REACH), max(start, after.start - _REACH), -1)
            cuts = [cut for cut in near if min(fitter.count(start, cut), fitter.count(cut, stop)) > 1]
            pairs = ((fitter.piece(start, cut), fitter.piece(cut, stop)) for cut in cuts)
            before, after = min(pairs, key=lambda pair: pair[0].cost + pair[1].cost, default=(before, after))
        moved[-1:] = [before, after]
    return moved


def _with_ramps(pieces: list[Piece], fitter: Fitter, marks: Collection[int]) -> list[Piece]:
    """Put an unbroken ramp in the place of a few pieces that it fits at a lower cost. Its ends are then no steps."""
    done: list[Piece] = []
    rest = pieces
    while rest:
        best_saving, length, replacement = 0.0, 1, rest[:1]
        for count in range(2, min(len(rest), _MOST_IN_A_RAMP) + 1):
            run = rest[:count]
            if run[-1].start in marks or (run[-1].mean > run[-2].mean) != (run[1].mean > run[0].mean):
                break
            ramp = _ramp_through(run, fitter)
            saving = _cost(run, fitter.price) - _cost(ramp, _PRICE_OF_A_BEND * fitter.price)
            if ramp and saving > best_saving:
                best_saving, length, replacement = saving, count, ramp
        done += replacement
        rest = rest[length:]
    return done


def _ramp_through(run: list[Piece], fitter: Fitter) -> list[Piece]:
    first, last = run[0], run[-1]
    reach = max(_REACH, last.start - first.stop)
    lowest = first.start if first.slope else max(first.start, first.stop - reach)
    highest = last.stop if last.slope else min(last.stop, last.start + reach)
    feet = range(lowest, first.stop, 1 + (first.stop - lowest) // (2 * _REACH))
    tops = range(last.start, highest, 1 + (highest - last.start) // (2 * _REACH))
    return fitter.ramp(first.start, last.stop, feet, tops)


def _cost(pieces: list[Piece], price_of_a_cut: float) -> float:
    return sum(piece.cost for piece in pieces) + (len(pieces) - 1) * price_of_a_cut
