"""A column of times as whole ticks, so that the distance between two rows is exact.

A tick is a number itself, a calendar month, a day on the wall clock, a microsecond or a nanosecond:
the longest that holds all the times. A step is the greatest common divisor of the gaps in series.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import gcd
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import DURATIONS, NUMBERS, TIMES, ZONED_DATES, Categories, Column
from linbayes.models.types import Array, Indices

#: Each unit of a tick, with NumPy's name for it. Nanoseconds span only 584 years.
UNITS = {
    "numbers": "",
    "months": "M",
    "days": "D",
    "instants": "us",
    "durations": "us",
    "instants in ns": "ns",
    "durations in ns": "ns",
}

#: Whole numbers below these sizes are exact in float64, and have differences that int64 holds.
MAX_WHOLE_FLOAT, MAX_INTEGER = 2**53, 2**62

#: Dates are regular if at least one gap in this many is a single step; and whole numbers, whose
#: unit the user chose, if half of the gaps are within this many steps.
SPARSEST = 10

#: Each length of gap has statistics of its own, which every node of θ combines.
MAX_GAPS = 500

#: How many gaps an error shows.
SHOWN = 3

#: Dates that are written as one number: for each field after the year, from the last, the power of
#: ten that holds it and its range. Then how many places in the year it takes to be sure.
DATE_CODES = {
    "a year and a quarter": ([(10, 1, 4)], 4),
    "a year and a month or a week": ([(100, 1, 53)], 2),
    "a year, a month and a day": ([(100, 1, 31), (100, 1, 12)], 2),
    "a date and an hour": ([(100, 0, 24), (100, 1, 31), (100, 1, 12)], 2),
}

#: A code is recognised by these years, in so many of the least distinct times.
CODED_YEARS, MAX_JUDGED = (1800, 2100), 1000


@dataclass(frozen=True)
class Calendar:
    """What some times have in common, as the evidence for their `Clock`."""

    kind: str
    zone: str | None = None
    times_of_day: frozenset[int] = frozenset()
    """In nanoseconds: two of them, if there are several."""
    days_of_month: tuple[int, int] = (1, 31)
    """The range of days d on which all could fall, with a short month's last standing for d."""
    least: tuple[float, ...] = ()
    """Of times that are numbers, the least distinct ones."""
    name: str = ""
    has_nanoseconds: bool = False

    @classmethod
    def of(cls, column: Column, zone: str | None = None) -> "Calendar":
        """On the wall clock of `zone`; by default, of the column's own."""
        if column.kind == DURATIONS:
            return cls(column.kind, has_nanoseconds=_has_nanoseconds(column.typed.to_numpy()))
        if column.kind not in TIMES:
            return cls(column.kind, least=_least(column.numbers(NUMBERS)), name=column.name)
        zone = zone or (str(column.typed.dt.tz) if column.kind == ZONED_DATES else None)
        dates = _on_the_wall(column, zone)
        days, months = dates.astype("M8[D]"), dates.astype("M8[M]")
        of_day = (dates - days).astype("m8[ns]").astype(np.int64)
        day = (days - months).astype(int) + 1
        inner = (days + np.timedelta64(1, "D")).astype("M8[M]") == months
        ends = frozenset({int(of_day.min()), int(of_day.max())})
        of_month = int(day.max()), int(day.min(initial=31, where=inner))
        return cls(column.kind, zone, ends, of_month, has_nanoseconds=_has_nanoseconds(dates))

    def merge(self, other: "Calendar") -> "Calendar":
        firsts, lasts = zip(self.days_of_month, other.days_of_month, strict=True)
        ends = frozenset(sorted(self.times_of_day | other.times_of_day)[:2])
        days, least = (max(firsts), min(lasts)), _least(np.array(self.least + other.least))
        fine = self.has_nanoseconds or other.has_nanoseconds
        return replace(
            self, times_of_day=ends, days_of_month=days, least=least, has_nanoseconds=fine
        )

    def result(self) -> list[Any]:
        """The unit, the zone and the time of day, as `Clock` takes them."""
        if self.kind == DURATIONS:
            return ["durations in ns" if self.has_nanoseconds else "durations", None, 0]
        if not self.times_of_day:
            refuse_date_codes(self.name, np.array(self.least))
            return ["numbers", None, 0]
        if len(self.times_of_day) > 1:
            return ["instants in ns" if self.has_nanoseconds else "instants", self.zone, 0]
        (first, last), (of_day,) = self.days_of_month, self.times_of_day
        return ["months" if first <= last else "days", self.zone, of_day // 1000]


@dataclass(frozen=True)
class Clock:
    """Reads the times of a table as ticks, and shows ticks as times."""

    column: str
    unit: str
    zone: str | None
    time_of_day: int
    """In microseconds: that of every date, if they go by days or months."""
    by: str | None
    levels: Sequence[Any] = field(compare=False)
    """Of `by`."""
    advice: str | None = None
    """What to do about irregular times, if they are not those of the errors."""
    day_of_month: int = 1
    """That of every date, if they go by months."""

    @property
    def on_calendar(self) -> bool:
        """Whether its ticks can differ in length."""
        return self.unit in ("months", "days")

    def ticks(self, column: Column) -> Indices:
        """Of a column of the fit's kind, with nothing missing."""
        if self.unit == "numbers":
            return self._whole_numbers(column)
        if self.on_calendar:
            self._require_whole_ticks(column)
            dates = _on_the_wall(column, self.zone)
            return np.asarray(dates.astype(f"M8[{UNITS[self.unit]}]").astype(np.intp))
        times = _on_the_wall(column, self.zone and "UTC")
        ticks = times.astype(f"{times.dtype.kind}8[{UNITS[self.unit]}]")
        if (lost := ticks.astype(times.dtype) != times).any():
            raise ValueError(
                f"In the fit, {self.column} was counted in {UNITS[self.unit]}, which cannot hold "
                f"{column.cell(int(lost.argmax()))}. Give times like the fit's, as by "
                ".dt.floor('us'), or fit all the rows as one table."
            )
        return np.asarray(ticks.astype(np.intp))

    def values(self, ticks: NDArray[Any]) -> list[Any]:
        """The inverse of `ticks`."""
        if self.unit == "numbers":
            return list(ticks.tolist())
        if self.unit.startswith("durations"):
            return list(pd.to_timedelta(ticks.astype(f"m8[{UNITS[self.unit]}]")))
        dates = pd.DatetimeIndex(ticks.astype(f"M8[{UNITS[self.unit]}]"))
        if not self.on_calendar:
            return list(dates.tz_localize("UTC").tz_convert(self.zone))
        if self.unit == "months":
            dates += pd.to_timedelta(np.minimum(dates.days_in_month, self.day_of_month) - 1, "D")
        dates += pd.Timedelta(self.time_of_day, "us")
        return list(dates.tz_localize(self.zone, ambiguous=np.ones(len(dates), bool)))

    def times(self, batch: Batch) -> "Times":
        """Of rows that it has read."""
        assert batch.ticks is not None
        assert batch.series is not None
        return Times(batch.ticks, batch.series, self)

    def show(self, series: int, *ticks: int) -> str:
        """Such as ``2021-03 and 2021-05 in shop 'a'``."""
        times = " and ".join(self._time(int(tick)) for tick in ticks)
        return (
            times
            if self.by is None or series < 0
            else f"{times} in {self.by} {self.levels[series]!r}"
        )

    def labels(self, ticks: NDArray[Any]) -> list[Any]:
        """Numbers stay numbers."""
        if self.unit == "numbers":
            return list(map(_whole_as_int, ticks.tolist()))
        if self.on_calendar:
            return list(ticks.astype(f"M8[{UNITS[self.unit]}]").astype(str).tolist())
        return list(map(self._time, ticks.tolist()))

    def span(self, ticks: float) -> str:
        """Such as ``3 months``."""
        ticks = _whole_as_int(float(f"{ticks:.6g}") if ticks % 1 else ticks)
        if self.on_calendar:
            return f"{ticks} {self.unit[: -1 if ticks == 1 else None]}"
        if UNITS[self.unit] == "ns":
            return f"{ticks} ns"
        return str(ticks if self.unit == "numbers" else pd.Timedelta(ticks, "us").to_pytimedelta())

    def step(self, counts: Mapping[int, float], examples: Mapping[int, str]) -> int:
        """In ticks, from how often each gap occurs; or an error if the times are irregular."""
        if not counts:
            raise ValueError(
                f"No series has two values of {self.column}, so the data have no step in time. "
                + ("Give more times." if self.by is None else f"Should by={self.by!r} be dropped?")
            )
        if not self.is_regular(counts):
            raise self.irregular(counts, examples)
        return gcd(*counts)

    def is_regular(self, counts: Mapping[int, float]) -> bool:
        step, total = gcd(*counts), sum(counts.values())
        if self.unit == "numbers":
            return 2 * sum(n for gap, n in counts.items() if gap <= SPARSEST * step) >= total
        return SPARSEST * counts.get(step, 0) >= total

    def irregular(self, counts: Mapping[int, float], examples: Mapping[int, str]) -> ValueError:
        usual = max(sorted(counts), key=counts.__getitem__)
        odd = [gap for gap in sorted(examples) if gap % usual] or sorted(examples)
        cases = "; ".join(f"{examples[gap]} are {self.span(gap)} apart" for gap in odd[:SHOWN])
        message = (
            f"Times must be regular, but those of {self.column} are not: the commonest gap is "
            f"{self.span(usual)}, while {cases}. {self._way_out} If they only stray from a "
            "schedule, give the number of each step."
        )
        if self.unit.startswith("instants") and self.zone is not None:
            message += (
                " If they are regular on a local clock, drop their zone: "
                ".dt.tz_convert(zone).dt.tz_localize(None)."
            )
        return ValueError(message)

    @property
    def _way_out(self) -> str:
        by = "" if self.by is None else f", by={self.by}"
        return self.advice or (
            f"For serial correlation at irregular times, put gp({self.column}{by}, nu=0.5) in the "
            "formula instead."
        )

    def _whole_numbers(self, column: Column) -> Indices:
        values, integers = column.numbers(NUMBERS), column.typed.dtype.kind in "iu"
        limit = MAX_INTEGER if integers else MAX_WHOLE_FLOAT
        if (odd := (values != np.round(values)) | (np.abs(values) >= limit)).any():
            cells = ", ".join(column.cell(row) for row in odd.nonzero()[0][:SHOWN])
            raise ValueError(
                f"Times must be regular, but {self.column} is not whole steps: it holds "
                f"{cells}. {self._way_out} If they follow a schedule, give the number of each "
                "step, or dates."
            )
        return np.asarray(column.typed if integers else values, dtype=np.intp)

    def _require_whole_ticks(self, column: Column) -> None:
        """Later dates may be finer than the fit's, and would be rounded to its ticks."""
        found = Calendar.of(column, self.zone)
        if [of_day // 1000 for of_day in found.times_of_day] != [self.time_of_day]:
            time = pd.Timestamp(self.time_of_day, unit="us").time()
            where = f" in {self.zone}" * bool(self.zone)
            fault = f"at {time}{where}, but the new rows have another time of day"
        elif self.unit == "months" and found.result()[0] != "months":
            fault = "on one day of the month, but the new rows fall on several"
        else:
            return
        timeless = "; or predict with groups=False, which takes no account of time"
        raise ValueError(
            f"In the fit, {self.column} went by whole {self.unit}, {fault}. Give times like the "
            f"fit's{'' if self.advice else timeless}."
        )

    def _time(self, tick: int) -> str:
        if self.unit.startswith(("numbers", "durations")):
            return self.span(tick)
        time = np.datetime64(tick, UNITS[self.unit])  # type: ignore[call-overload]
        return (
            f"{pd.Timestamp(time)}{' UTC' * bool(self.zone)}"
            if self.unit.startswith("instants")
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
        unit, zone, of_day = Calendar.of(time).result()
        clock = Clock(time.name, unit, zone, of_day, None if by is None else by.name, found.levels)
        return cls(clock.ticks(time), found.codes, clock)

    def order(self) -> Indices:
        """The rows by series, and within each by time."""
        return np.lexsort((self.ticks, self.series))

    def neighbours(self) -> tuple[Indices, Indices]:
        """The earlier and the later row of each two that follow one another in a series."""
        order = self.order()
        same = self.series[order[1:]] == self.series[order[:-1]]
        return order[:-1][same], order[1:][same]

    def around(self, others: "Times") -> Indices:
        """For each of the `others`, the rows next before and after it in its series, or −1.

        Shaped (2, other). A row at the very time is on both sides.
        """
        series, ticks = np.append(self.series, others.series), np.append(self.ticks, others.ticks)
        order = np.lexsort((ticks, series))  # stable, so ours come first at a tie
        ours, passed = order < len(self.ticks), np.empty(len(order), dtype=np.intp)
        passed[order] = ours.cumsum()
        passed = passed[len(self.ticks) :]
        sides = np.append(order[ours], -1)[[passed - 1, passed]]
        sides[series[sides] != others.series] = -1
        tied = (sides[0] >= 0) & (ticks[sides[0]] == others.ticks)
        return np.where(tied, sides[0], sides)

    def gaps(self, earlier: Indices, later: Indices) -> tuple[dict[int, int], dict[int, str]]:
        """For each gap between some neighbours, how often it occurs and an example."""
        gaps, clock = self.ticks[later] - self.ticks[earlier], self.clock

        def shown(pair: int) -> str:
            return self.show(earlier[pair], later[pair])

        if len(repeated := np.flatnonzero(gaps == 0)):
            cases = "; ".join(dict.fromkeys(map(shown, repeated[:SHOWN])))
            several = "If these are several series, name their column by=. Else"
            raise ValueError(
                f"A series has one row for each time, but {clock.column} repeats {cases}. "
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


def _whole_as_int(value: float) -> float:
    return int(value) if value % 1 == 0 else value


def _has_nanoseconds(times: Any) -> bool:
    return np.datetime_data(times.dtype)[0] == "ns" and bool((times.view(np.int64) % 1000).any())


def _least(values: Array) -> tuple[float, ...]:
    return tuple(np.unique(values)[:MAX_JUDGED].tolist())


def refuse_date_codes(name: str, times: Array) -> None:
    """As steps, 202112 and 202201 would be 89 apart, and their errors nearly independent."""
    for code, (fields, enough) in DATE_CODES.items():
        years, fits, size = times, times % 1 == 0, 1
        for base, low, high in fields:
            (years, own), size = np.divmod(years, base), size * base
            fits &= (low <= own) & (own <= high)
        fits &= (CODED_YEARS[0] <= years) & (years <= CODED_YEARS[1])
        if fits.all() and len(np.unique(times % size)) >= enough:
            raise ValueError(
                f"{name} seems to hold {code} as one number, such as "
                f"{times[0]:.0f}, and those jump at each new year. Give dates, as by "
                "pd.to_datetime with format=; or count the steps from 0."
            )


def _on_the_wall(column: Column, zone: str | None) -> Any:
    """NumPy's dates, as a clock in `zone` shows them."""
    dates = column.typed
    if zone is not None:
        local = dates if str(dates.dt.tz) == zone else dates.dt.tz_convert(zone)
        dates = local.dt.tz_localize(None)
    return dates.to_numpy()
