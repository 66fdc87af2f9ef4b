"""A table's parts by date and time. No question here loops in Python over the dates that it passes over."""

from __future__ import annotations

import bisect
import datetime as dt
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from hdb.kernels.runtime.loops import EARLIEST, LATEST
from hdb.queries.arguments import Span
from hdb.storage.catalog import PartInfo

ALL_TIME = EARLIEST, LATEST


def places_in(dates: list[dt.date], span: Span) -> slice:
    """Of sorted dates."""
    return slice(
        bisect.bisect_left(dates, span.first) if span.first else 0,
        bisect.bisect_right(dates, span.last) if span.last else len(dates),
    )


class PartIndex:
    """`parts` are in order of date, and then of arrival."""

    def __init__(self, parts: list[PartInfo]) -> None:
        self._parts = parts
        self._dates = [part.date or dt.date.min for part in parts]

    @functools.cached_property
    def _times(self) -> np.ndarray:
        """The least times, and the greatest. A part with no times has them the wrong way round."""
        pairs = [ALL_TIME[::-1] if p.min_time is None else (p.min_time, p.max_time) for p in self._parts]
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    @functools.cached_property
    def _rows_before(self) -> list[int]:
        return list(itertools.accumulate((part.rows for part in self._parts), initial=0))

    def _places(self, span: Span, times: tuple[int, int]) -> np.ndarray:
        dated = places_in(self._dates, span)
        least, most = self._times[:, dated]
        return dated.start + np.flatnonzero((least <= times[1]) & (most >= times[0]))

    def parts(self, span: Span, times: tuple[int, int]) -> list[PartInfo]:
        if times == ALL_TIME:
            return self._parts[places_in(self._dates, span)]
        return [self._parts[place] for place in self._places(span, times)]

    def row_count(self, span: Span) -> int:
        dated = places_in(self._dates, span)
        return self._rows_before[dated.stop] - self._rows_before[dated.start]

    def time_range(self, span: Span) -> tuple[int, int]:
        least, most = self._times[:, places_in(self._dates, span)]
        return int(least.min(initial=LATEST)), int(most.max(initial=EARLIEST))

    def from_edge(
        self, span: Span, times: tuple[int, int], last: bool
    ) -> Iterator[tuple[int, PartInfo, int]]:
        """Each part's place, itself and its greatest time, from the latest; or its least, from the first."""
        places, reaches = self._places(span, times), self._times[int(last)]
        ordered = places[np.argsort(reaches[places], kind="stable")]
        return ((place, self._parts[place], reaches[place]) for place in ordered[:: -1 if last else 1])
