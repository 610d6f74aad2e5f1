"""A column of times as whole ticks, so that the distance between two rows is exact.

A tick is a number itself, a calendar month, a day on the wall clock, or a microsecond: the longest
that holds all the times. A step is the greatest common divisor of the gaps within the series.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import gcd
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.columns import DURATIONS, NUMBERS, TIMES, ZONED_DATES, Categories, Column
from linbayes.models.types import Indices

#: Each unit of a tick, with NumPy's name for it.
UNITS = {"numbers": "", "months": "M", "days": "D", "instants": "us", "durations": "us"}

#: Whole numbers up to this size are exact in float64.
MAX_WHOLE = 2**53

#: Dates are regular if at least one gap in this many is a single step; and whole numbers, whose
#: unit the user chose, if half of the gaps are within this many steps.
SPARSEST = 10

#: Each length of gap has statistics of its own, which every node of θ combines.
MAX_GAPS = 500

#: How many gaps an error shows.
SHOWN = 3


@dataclass(frozen=True)
class Calendar:
    """What some times have in common, as the evidence for their `Clock`."""

    kind: str
    zone: str | None = None
    times_of_day: frozenset[int] = frozenset()
    """Two of them, if there are several."""
    days_of_month: tuple[int, int] = (1, 31)
    """The range of days d on which all could fall, with a short month's last standing for d."""

    @classmethod
    def of(cls, column: Column) -> "Calendar":
        if column.kind not in TIMES or column.kind == DURATIONS:
            return cls(column.kind)
        zone = str(column.typed.dt.tz) if column.kind == ZONED_DATES else None
        dates = _on_the_wall(column, zone)
        days, months = dates.astype("M8[D]"), dates.astype("M8[M]")
        of_day = (dates.astype("M8[us]") - days).astype(np.int64)
        day, inner = (
            (days - months).astype(int) + 1,
            (days + np.timedelta64(1, "D")).astype("M8[M]") == months,
        )
        ends = frozenset({int(of_day.min()), int(of_day.max())})
        return cls(column.kind, zone, ends, (int(day.max()), int(day.min(initial=31, where=inner))))

    def merge(self, other: "Calendar") -> "Calendar":
        firsts, lasts = zip(self.days_of_month, other.days_of_month, strict=True)
        ends = frozenset(sorted(self.times_of_day | other.times_of_day)[:2])
        return replace(self, times_of_day=ends, days_of_month=(max(firsts), min(lasts)))

    def result(self) -> list[str | None]:
        """The unit and the zone."""
        if not self.times_of_day:
            return ["durations" if self.kind == DURATIONS else "numbers", None]
        if len(self.times_of_day) > 1:
            return ["instants", self.zone]
        first, last = self.days_of_month
        return ["months" if first <= last else "days", self.zone]


@dataclass(frozen=True)
class Clock:
    """Reads the times of a table as ticks, and shows ticks as times."""

    column: str
    unit: str
    zone: str | None
    by: str | None
    levels: Sequence[Any] = field(compare=False)
    """Of `by`."""

    def ticks(self, column: Column) -> Indices:
        """Of a column of the fit's kind, with nothing missing."""
        if self.unit == "numbers":
            values = column.numbers(NUMBERS)
            if (odd := (values != np.round(values)) | (np.abs(values) > MAX_WHOLE)).any():
                cells = ", ".join(column.cell(row) for row in odd.nonzero()[0][:SHOWN])
                raise ValueError(
                    f"AR1 needs regular times, but {self.column} is not whole steps: it holds "
                    f"{cells}. Give the number of each step, or dates."
                )
            return values.astype(np.intp)
        if self.unit == "durations":
            return np.asarray(column.typed.to_numpy().astype("m8[us]").astype(np.intp))
        zone = self.zone and ("UTC" if self.unit == "instants" else self.zone)
        return np.asarray(
            _on_the_wall(column, zone).astype(f"M8[{UNITS[self.unit]}]").astype(np.intp)
        )

    def show(self, series: int, *ticks: int) -> str:
        """Such as ``2021-03 and 2021-05 in shop 'a'``."""
        times = " and ".join(self._time(int(tick)) for tick in ticks)
        return (
            times
            if self.by is None or series < 0
            else f"{times} in {self.by} {self.levels[series]!r}"
        )

    def span(self, ticks: int) -> str:
        """Such as ``3 months``."""
        if self.unit in ("months", "days"):
            return f"{ticks} {self.unit[: -1 if ticks == 1 else None]}"
        return str(ticks if self.unit == "numbers" else pd.Timedelta(ticks, "us").to_pytimedelta())

    def step(self, counts: Mapping[int, float], examples: Mapping[int, str]) -> int:
        """In ticks, from how often each gap occurs; or an error if the times are irregular."""
        if not counts:
            raise ValueError(
                f"No series has two values of {self.column}, so the data say nothing of rho. "
                + ("Drop errors=." if self.by is None else f"Should by={self.by!r} be dropped?")
            )
        step, total = gcd(*counts), sum(counts.values())
        if self.unit == "numbers":
            regular = 2 * sum(n for gap, n in counts.items() if gap <= SPARSEST * step) >= total
        else:
            regular = SPARSEST * counts.get(step, 0) >= total
        if not regular:
            raise self.irregular(counts, examples)
        return step

    def irregular(self, counts: Mapping[int, float], examples: Mapping[int, str]) -> ValueError:
        usual = max(sorted(counts), key=counts.__getitem__)
        odd = [gap for gap in sorted(examples) if gap % usual] or sorted(examples)
        cases = "; ".join(f"{examples[gap]} are {self.span(gap)} apart" for gap in odd[:SHOWN])
        return ValueError(
            f"AR1 needs regular times, but those of {self.column} are not: the commonest gap is "
            f"{self.span(usual)}, while {cases}. Round them to a common step, as with "
            ".dt.to_period('M') or .dt.round('h'), or give the number of each step."
        )

    def _time(self, tick: int) -> str:
        if self.unit in ("numbers", "durations"):
            return self.span(tick)
        time = np.datetime64(tick, UNITS[self.unit])  # type: ignore[call-overload]
        return (
            f"{pd.Timestamp(time)}{' UTC' * bool(self.zone)}"
            if self.unit == "instants"
            else str(time)
        )


@dataclass(frozen=True, eq=False)
class Times:
    """When each of some rows was observed, and in which series."""

    ticks: Indices
    series: Indices
    """Negative for one that the fit never saw."""
    clock: Clock

    @classmethod
    def of(cls, time: Column, by: Column | None) -> "Times":
        """From columns that no design has learned."""
        for column in (time, by):
            if column is not None and column.missing.any():
                raise ValueError(f"{column.name} is missing in some of the fitted rows.")
        found = Categories(np.zeros(len(time.series), np.intp), []) if by is None else by.categories
        unit, zone = Calendar.of(time).result()
        clock = Clock(time.name, str(unit), zone, None if by is None else by.name, found.levels)
        return cls(clock.ticks(time), found.codes, clock)

    def take(self, rows: slice | Indices) -> "Times":
        return Times(self.ticks[rows], self.series[rows], self.clock)

    @classmethod
    def joined(cls, parts: Sequence["Times"]) -> "Times":
        """With the last one's clock, which knows the most series."""
        ticks, series = zip(*((part.ticks, part.series) for part in parts), strict=True)
        return cls(np.concatenate(ticks), np.concatenate(series), parts[-1].clock)

    def order(self) -> Indices:
        """The rows by series, and within each by time."""
        return np.lexsort((self.ticks, self.series))

    def neighbours(self) -> tuple[Indices, Indices]:
        """The earlier and the later row of each two that follow one another in a series."""
        order = self.order()
        same = self.series[order[1:]] == self.series[order[:-1]]
        return order[:-1][same], order[1:][same]

    def gaps(self, earlier: Indices, later: Indices) -> tuple[dict[int, int], dict[int, str]]:
        """For each gap between some neighbours, how often it occurs and an example."""
        gaps, clock = self.ticks[later] - self.ticks[earlier], self.clock

        def shown(pair: int) -> str:
            return self.show(earlier[pair], later[pair])

        if len(repeated := np.flatnonzero(gaps == 0)):
            cases = "; ".join(dict.fromkeys(map(shown, repeated[:SHOWN])))
            several = "If these are several series, name their column by=. Else"
            raise ValueError(
                f"AR1 needs one row for each time, but {clock.column} repeats {cases}. "
                f"{several if clock.by is None else 'Drop or'} average such rows."
            )
        found = np.unique(gaps, return_index=True, return_counts=True)
        lengths, first, counts = (each.tolist() for each in found)
        examples = dict(zip(lengths, map(shown, first[:MAX_GAPS]), strict=False))
        return dict(zip(lengths, counts, strict=True)), examples

    def step(self) -> int:
        """In ticks; or an error if the times are irregular."""
        return self.clock.step(*self.gaps(*self.neighbours()))

    def show(self, *rows: int) -> str:
        """The times of some rows of one series."""
        return self.clock.show(self.series[rows[0]], *dict.fromkeys(self.ticks[list(rows)]))


def _on_the_wall(column: Column, zone: str | None) -> Any:
    """NumPy's dates, as a clock in `zone` shows them."""
    dates = column.typed
    if zone is not None:
        dates = (dates if str(dates.dt.tz) == zone else dates.dt.tz_convert(zone)).dt.tz_localize(
            None
        )
    return dates.to_numpy()
