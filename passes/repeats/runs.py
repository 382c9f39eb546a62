"""Finds the stretches of a sequence that repeat back to back."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WORD, MOST_PERIODS = 8, 8
"""The distances between equal words of so many tokens suggest periods, and so many are tried."""


class Run(NamedTuple):
    start: int
    stop: int
    period: int


def runs_in(tokens: Sequence[int], fewest: int) -> list[Run]:
    """Stretches of `fewest` periods or more that do not overlap, in order, in linear time.

    In `xy abc abc abc ab z`, the run starts at 2, stops at 13 and has the period 3.
    """
    latest: dict[tuple[int, ...], int] = {}
    distances = Counter[int]()
    for k, word in enumerate(zip(*(tokens[k:] for k in range(WORD)), strict=False)):
        if word in latest:
            distances[k - latest[word]] += 1
        latest[word] = k
    array, found = np.array(tokens), list[Run]()
    for period, _ in distances.most_common(MOST_PERIODS):
        matches = array[period:] == array[:-period]
        edges = np.flatnonzero(np.diff(matches, prepend=False, append=False)).reshape(-1, 2)
        spans = edges[edges[:, 1] - edges[:, 0] >= (fewest - 1) * period].tolist()
        found += [Run(start, stop + period, period) for start, stop in spans]
    is_taken, runs = np.zeros(len(tokens), bool), list[Run]()
    for start, stop, period in sorted(found, key=lambda run: (run.start - run.stop, run.period)):
        # Neighbours often overlap a little, where each ends as the other begins.
        free = start + np.flatnonzero(~is_taken[start:stop])
        if len(free) >= fewest * period and free[-1] - free[0] == len(free) - 1:
            is_taken[free] = True
            runs.append(Run(int(free[0]), int(free[-1]) + 1, period))
    return sorted(runs)
