"""One column of a user's table, whatever its dtype, as numbers or as categories."""

import datetime as dt
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data.inputs import RowLabels
from linbayes.models.data.text_levels import looks_numeric
from linbayes.models.types import Array, Indices, Mask

# The kinds of column, worded to fit in a message.
NUMBERS = "numbers"
DATES = "dates"
ZONED_DATES = "dates with a time zone"
DURATIONS = "durations"
TEXT = "text"
CATEGORIES = "categories"
KINDS = (NUMBERS, DATES, ZONED_DATES, DURATIONS, TEXT, CATEGORIES)
TIMES = (DATES, ZONED_DATES, DURATIONS)

_TICKS_PER_DAY = {unit: 86_400 * 1000**i for i, unit in enumerate(("s", "ms", "us", "ns"))}


def plain(value: object) -> object:
    """A NumPy scalar as a Python one, so that it prints as the user would write it."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def row_name(labels: RowLabels, position: int) -> str:
    """How a message refers to a row: by its label, or by its position if it has none."""
    label = plain(position if labels is None else labels[position])
    return f"row {label!r}" if isinstance(label, str) else f"row {label}"


def listing(values: Sequence[object], most: int = 12) -> str:
    """The first few values, for a message."""
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def infinite_error(name: str, labels: RowLabels, position: int, value: float) -> ValueError:
    return ValueError(
        f"Column {name!r} is {value} in {row_name(labels, position)}. Correct the value, "
        "or make it NaN to leave the row out."
    )


def unit_note(name: str, kind: str, origin: int) -> str:
    """The sentence that states the unit of a date or a duration."""
    if kind == DURATIONS:
        return f"{name} is counted in days."
    zone = " UTC" if kind == ZONED_DATES else ""
    return f"{name} is counted in days since {np.datetime64(origin, 'D')}{zone}."


@dataclass(frozen=True)
class Categories:
    """Row i holds ``levels[codes[i]]``, and every level occurs."""

    codes: Indices
    levels: list[Any]
    order: tuple[Any, ...] | None = None
    """The order that a pandas Categorical gives its levels, unused ones included."""
    aliases: list[Any] | None = None
    """Another name for each level: a float32's exact value, or a period's own text."""

    def named_as(self, known: Sequence[object]) -> "Categories":
        """With each level under its alias, if only that is `known`."""
        if self.aliases is None:
            return self
        names, pairs = set(known), zip(self.levels, self.aliases, strict=True)
        levels = [
            alias if alias in names and level not in names else level for level, alias in pairs
        ]
        return replace(self, levels=levels, order=None)

    def as_fitted(self, known: Sequence[Any]) -> "Categories":
        """As `named_as`. A padded level answers to its bare text, as a file's cells are read."""
        found = self.named_as(known)
        padded = {own.strip(): own for own in known if isinstance(own, str) and own != own.strip()}
        if not (bare := padded.keys() - set(known) if padded else ()):
            return found
        levels = [padded[level] if level in bare else level for level in found.levels]
        return replace(found, levels=levels, order=None)

    def first_row(self, level: object) -> int:
        return int(np.argmax(self.codes == self.levels.index(level)))

    def cross(self, other: "Categories") -> "Categories":
        """The pairs that occur, as tuples. Crossing a cross makes the tuples longer."""
        size = len(other.levels)
        codes, pairs = pd.factorize(self.codes * size + other.codes)
        left = [level if isinstance(level, tuple) else (level,) for level in self.levels]
        return Categories(codes, [(*left[p // size], other.levels[p % size]) for p in pairs])


class Column:
    """A named pandas Series, with the labels that messages use for its rows."""

    def __init__(self, name: str, series: pd.Series, labels: RowLabels) -> None:
        self.name, self.series, self.labels = name, series, labels

    def take(self, rows: Mask, labels: RowLabels) -> "Column":
        return Column(self.name, self.series[rows], labels)

    def cell(self, position: int) -> str:
        """Such as ``'oops' in row 3``."""
        return f"{plain(self.series.iloc[position])!r} in {row_name(self.labels, position)}"

    @cached_property
    def missing(self) -> Mask:
        if self.series.dtype.kind == "f":  # Arrow and masked floats can hold both null and NaN
            return np.isnan(self._floats)
        return np.asarray(pd.isna(self.series.array), dtype=bool)

    @cached_property
    def kind(self) -> str:
        """One of `KINDS`."""
        dtype = self.typed.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return CATEGORIES
        if dtype.kind == "c":
            raise TypeError(f"Column {self.name!r} holds complex numbers; use real ones.")
        if dtype.kind == "M":
            return DATES if getattr(dtype, "tz", None) is None else ZONED_DATES
        return DURATIONS if dtype.kind == "m" else NUMBERS if dtype.kind in "biuf" else TEXT

    def first_day(self) -> int:
        """The earliest date, in days since 1970."""
        return int(self._days()[0][~self.missing].min())

    def numbers(self, kind: str = NUMBERS, origin: int = 0) -> Array:
        """The values in float64, NaN where missing. Times are in days, and dates from `origin`."""
        if self.kind != kind:
            return self._as_other_kind(kind, origin)
        if kind != NUMBERS:
            # Whole days are subtracted as integers, so the origin costs no digits.
            days, fraction = self._days()
            return np.where(self.missing, np.nan, (days - origin) + fraction)
        infinite = np.isinf(self._floats)
        if infinite.any():
            row = int(infinite.argmax())
            raise infinite_error(self.name, self.labels, row, self._floats[row])
        return self._floats

    @cached_property
    def category_values(self) -> "Column":
        """The values that a Categorical may take."""
        return Column(self.name, pd.Series(self.typed.dtype.categories), None)

    @property
    def short_float(self) -> np.dtype[np.floating] | None:
        """The NumPy dtype of the values if they are floats of under 64 bits, or else None."""
        dtype = (self.category_values if self.kind == CATEGORIES else self).typed.dtype
        return np.dtype(f"f{dtype.itemsize}") if dtype.kind == "f" and dtype.itemsize < 8 else None

    @cached_property
    def as_written(self) -> "Column":
        """The column with each short float as the decimal that it prints as, so that 0.1 is 0.1."""
        if self.short_float is None:
            return self
        codes, exact = pd.factorize(self.numbers(), use_na_sentinel=False)
        printed = exact.astype(self.short_float).astype(str).astype(np.float64)
        values = np.where(exact == np.round(exact), exact, printed)  # a large ID keeps its digits
        return Column(self.name, pd.Series(values[codes]), self.labels)

    @cached_property
    def categories(self) -> Categories:
        """The values as levels, which are the same however they are stored. None may be missing."""
        if self.kind == NUMBERS:
            self.numbers()  # infinity is no more a level than it is a number
        if self.kind == CATEGORIES:
            codes, used = pd.factorize(self.typed.array.codes)
            order, aliases = self.category_values._levels()
            return _distinct(
                codes, [order[i] for i in used], [aliases[i] for i in used], tuple(order)
            )
        has_periods = self.kind == DATES and isinstance(self.series.iloc[0], pd.Period)
        try:
            codes, values = pd.factorize((self.series if has_periods else self.typed).array)
        except (TypeError, NotImplementedError):
            raise TypeError(
                f"Column {self.name!r} holds {self.cell(0)}, which is neither a number "
                "nor a category."
            ) from None
        if self.kind == NUMBERS and self.typed.dtype.kind != "f":
            return Categories(codes, np.asarray(values).tolist())  # already distinct levels
        if self.kind == TEXT:
            levels = values.tolist()
            if set(map(type, levels)) == {str} and all(map(str.isascii, levels)):
                return Categories(codes, levels)  # already distinct levels
            return _distinct(codes, levels := list(map(as_level, levels)), levels)
        distinct = pd.Series(values).astype(self.series.dtype if has_periods else self.typed.dtype)
        return _distinct(codes, *Column(self.name, distinct, None)._levels())

    def _levels(self) -> tuple[list[Any], list[Any]]:
        """The level of each value, and its alias."""
        stored = list(map(as_level, self.series.tolist()))
        typed = self.as_written.typed
        return stored if typed is self.series else list(map(as_level, typed.tolist())), stored

    def _as_other_kind(self, kind: str, origin: int) -> Array:
        """Numbers from a column that is not of the kind expected, or else the reason why not."""
        if self.missing.all():
            return np.full(len(self.series), np.nan)
        if self.kind == CATEGORIES:
            return Column(self.name, self.series.astype(object), self.labels).numbers(kind, origin)
        present = np.flatnonzero(~self.missing)
        odd = present
        if kind == NUMBERS and self.kind == TEXT:
            odd = present[[not looks_numeric(value) for value in self.series.iloc[present]]]
        raise ValueError(
            f"Column {self.name!r} must hold {kind}, but it holds {self.kind}: "
            f"{self.cell(int(odd[0] if len(odd) else present[0]))}. Correct or convert the column."
        )

    @cached_property
    def _floats(self) -> Array:
        series = self.typed
        if isinstance(series.dtype, np.dtype):
            return np.asarray(series.to_numpy(), dtype=np.float64)
        return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))

    def _days(self) -> tuple[NDArray[np.int64], Array]:
        """Whole days since 1970, and the fraction of a day, which no resolution changes."""
        series = self.typed.dt.tz_convert(None) if self.kind == ZONED_DATES else self.typed
        times = series.to_numpy()
        per_day = _TICKS_PER_DAY[np.datetime_data(times.dtype)[0]]
        days, ticks = np.divmod(times.view(np.int64), per_day)
        return days, ticks / per_day

    @cached_property
    def typed(self) -> Any:
        """The series with the plainest dtype that holds its values."""
        series, dtype = self.series, self.series.dtype
        if isinstance(dtype, pd.SparseDtype):
            series = series.sparse.to_dense()  # type: ignore[attr-defined]
        elif isinstance(dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        elif isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "biufU":
            series = series.array.__arrow_array__().to_pandas()
        return _from_objects(series) if series.dtype == object else series


def _distinct(
    codes: Indices, levels: list[Any], aliases: list[Any], order: tuple[Any, ...] | None = None
) -> Categories:
    """Values that differ may yet be one level."""
    if len(set(levels)) < len(levels):
        alias_of = dict(zip(levels, aliases, strict=True))
        position = {level: code for code, level in enumerate(alias_of)}
        codes = np.array([position[level] for level in levels])[codes]
        levels, aliases = list(alias_of), list(alias_of.values())
    return Categories(codes, levels, order, None if aliases == levels else aliases)


def _from_objects(series: pd.Series) -> pd.Series:
    """Python objects that are all numbers, all dates or all durations, as a column of such."""
    if pd.api.types.infer_dtype(series) == "string":
        return series
    missing = series.isna()
    present = series[~missing]
    types = set(map(type, present))

    def all_are(*bases: type) -> bool:
        return all(issubclass(found, bases) for found in types)

    if types and all_are(dt.timedelta, np.timedelta64):
        return pd.to_timedelta(series)
    if types and all_are(bool, np.bool_):
        return series.astype("boolean")
    if types == {Decimal} and all(value.as_tuple().exponent == 0 for value in present):
        return _from_objects(
            pd.Series([None if pd.isna(v) else int(v) for v in series], series.index, object)
        )
    if types and all_are(int, np.integer):  # large IDs stay distinct
        low, high = int(min(present)), int(max(present))
        if high < 2**64 and low >= (0 if high >= 2**63 else -(2**63)):
            return series.where(~missing, None).astype("UInt64" if high >= 2**63 else "Int64")
    if all_are(Real, Decimal, np.bool_):
        return series.where(~missing, np.nan).astype(np.float32 if types == {np.float32} else float)
    if all_are(pd.Period):
        return pd.to_datetime(series.map(pd.Period.to_timestamp, na_action="ignore"))
    if all_are(dt.date, np.datetime64):
        zoned = {getattr(value, "tzinfo", None) is not None for value in present}
        if len(zoned) == 1:
            return pd.to_datetime(series, utc=zoned.pop())
    return series


def as_level(value: object) -> str | float:
    """A value as text or a number, which JSON stores and any later table can match."""
    if isinstance(value, str):
        # An accent may be part of its letter or follow it, and no reader could tell which.
        return unicodedata.normalize("NFC", str.__str__(value))
    value = plain(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        value = value.astimezone(dt.UTC)
    if isinstance(value, dt.date):
        return str(value).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
