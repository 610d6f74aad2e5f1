"""What the cells below a header mean. Each doubt is settled once, by the file or by an option."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linbayes.files import amounts, spellings
from linbayes.files.grid import Chunk, Header, Request, respell
from linbayes.files.spellings import matches, nullify
from linbayes.models.data.columns import CATEGORIES, DATES, NUMBERS, TEXT, ZONED_DATES
from linbayes.models.data.expectations import Conventions, Expectations
from linbayes.models.data.text_levels import SPREADSHEET_ERROR, looks_numeric

_SAMPLE = 1000
#: Enough for that many distinct measurements, and quick to search.
_OPENING_ROWS = 4 * _SAMPLE
#: Notes and sources may follow a row of totals.
_FOOTER_ROWS = 12
_TOTAL = r"\s*(?i:((grand|sub)[ -]?)?totals?)\s*:?\s*"
_SUMMARY = rf"{_TOTAL}|\s*(?i:sum|average|mean)\s*:?\s*"

#: For each reading, such as a decimal mark, how many of some cells can be read only so.
type _Votes = Callable[[pa.Array], dict[Any, int]]


@dataclass(frozen=True)
class CellOptions:
    decimal: str | None
    dayfirst: bool | None
    missing: tuple[str, ...]
    skip: tuple[int, ...] | None
    row_names: bool | None


class CellReader:
    """The table under one header, as chunks of text and as typed columns."""

    def __init__(
        self,
        file: str,
        header: Header,
        wanted: Sequence[str],
        options: CellOptions,
        expectations: Expectations,
    ) -> None:
        self._file, self._header, self._options = file, header, options
        self.header = header.row[1]
        self.names = respell(self.header, wanted)
        self._settled: dict[tuple[Any, ...], Any] = {}
        #: The first two chunks, which settle most doubts. If there is one, it is the whole file.
        self._start: list[Chunk] = []
        self._expectations = expectations
        self._missing = [*options.missing, *expectations.conventions.get("missing", ())]
        self._gaps = pa.array([*spellings.MISSING, *self._missing])
        #: How each column of numbers has spelt its gaps so far.
        self._gaps_met: defaultdict[int, set[str]] = defaultdict(set)
        self._units_read: dict[str, str] = {}
        asked = set(wanted)
        used = {j: name for j, name in enumerate(self.names) if name in asked}
        response = [j for j, name in used.items() if name in expectations.response]
        self._request = Request(list(used), response, options.skip or ())

    def conventions(self) -> Conventions:
        """What the options said, and what the cells read so far have settled."""
        found: Conventions = {"missing": list(self._options.missing)}
        options = {"decimal": self._options.decimal, "dayfirst": self._options.dayfirst}
        for which, given in options.items():
            readings = {
                self.names[j]: self._settled.get((f"_{which}", j), given)
                for j in self._request.used
            }
            found[which] = {name: value for name, value in readings.items() if value is not None}
        return found | {"unit": dict(self._units_read)}

    def chunks(self) -> Iterator[Chunk]:
        """The rows that hold anything, with a check on the last."""
        last = None
        chunks: Iterable[Chunk] = self._start if len(self._start) == 1 else self._read()
        if not self._start:
            self._start = list(itertools.islice(chunks, 2))
            chunks = itertools.chain(self._start, chunks)
        for last in chunks:
            yield last
        if last is not None and self._options.skip != ():
            self._refuse_total(last)

    def column(self, chunk: Chunk, j: int, hint: str | None) -> Any:
        """Column `j` as an array for pandas. `hint` is the kind that a formula expects, if any."""
        kind = hint
        if hint in (None, CATEGORIES):
            kind = self._once(self._kind if hint is None else self._level_kind, j)
        if kind == NUMBERS:
            return self._numbers(chunk, j)
        return self._dates(chunk, j) if kind in (DATES, ZONED_DATES) else self._text(chunk, j)

    @cached_property
    def _opening(self) -> Chunk:
        """The first rows, which often spare a search of their whole chunk."""
        return self._start[0].first(_OPENING_ROWS)

    def _read(self) -> Iterator[Chunk]:
        for chunk in self._header.grid.chunks(self._header.row, self._request):
            if len((kept := chunk.without(self._request.skip)).rows):
                yield kept

    def _scan(self) -> Iterator[Chunk]:
        yield from self._start
        if len(self._start) == 2:
            yield from (chunk for i, chunk in enumerate(self._read()) if i >= 2)

    def _once(self, settle: Callable[..., Any], *args: Any) -> Any:
        key = (settle.__name__, *args)
        if key not in self._settled:
            self._settled[key] = settle(*args)
        return self._settled[key]

    def _cleaned(self, spelt: pa.Array, as_text: bool = False) -> pa.Array:
        """The cells without spaces around them, and null where missing."""
        cells = pc.utf8_trim_whitespace(spelt)
        gaps = pc.is_in(cells, self._gaps)
        if not as_text:
            gaps = pc.or_(gaps, pc.is_in(pc.ascii_lower(cells), pa.array(spellings.MISSING_NUMBER)))
        return nullify(cells, gaps)

    def _levels(self, spelt: pa.Array, j: int) -> tuple[pa.Array, pa.Array]:
        """The cells that spell a level of the design, as that level; and the other cells."""
        cells = self._cleaned(spelt, as_text=True)
        if (known := self._once(self._known_levels, j)) is None:
            return pa.nulls(len(cells), pa.string()), cells
        written, levels = known
        tried = (spelt, pc.utf8_trim_whitespace(spelt))
        found = pc.coalesce(*(pc.index_in(each, written) for each in tried))
        return levels.take(found), nullify(cells, found.is_valid())

    def _known_levels(self, j: int) -> tuple[pa.Array, pa.Array] | None:
        """Spellings, and the design's level for each, if any would otherwise be misread."""
        levels = {*self._expectations.levels.get(self.names[j], ())} - {*self._options.missing}
        # A spreadsheet saves the code 007 as 7.
        codes = [(v.lstrip("0") or "0", v) for v in levels if v.startswith("0") and v.isdecimal()]
        counts = Counter(bare for bare, _ in codes)
        known = {bare: v for bare, v in codes if counts[bare] == 1 and bare not in levels}
        odd = (v != v.strip() or v in spellings.MISSING or v.startswith("#") for v in levels)
        if not (known or any(odd)):
            return None
        return pa.array([*known, *levels]), pa.array([*known.values(), *levels])

    def _typed_in(self, chunk: Chunk, j: int) -> Any:
        """The cells without the column's unit, except those that a sheet stores as numbers."""
        cells = self._cleaned(chunk.cells[j])
        if unit := self._once(self._unit, j):
            numbers, units = amounts.split(cells)
            cells = pc.if_else(pc.equal(units, unit).fill_null(False), numbers, cells)
        return cells if chunk.stored is None else nullify(cells, chunk.stored[j].is_valid())

    def _error(self, chunk: Chunk, j: int, wrong: Any, problem: str) -> ValueError:
        i = int(np.argmax(wrong))
        cell, row = chunk.cells[j][i].as_py().strip(), int(chunk.rows[i])
        ways_out = (
            f"Correct it, or pass missing={[*self._options.missing, cell]!r} if it marks a missing "
            f"value, or skip={[*(self._options.skip or ()), row]} if the row is not data."
        )
        return ValueError(
            f"Column {self.names[j]!r} of {self._file} holds {cell!r} in row {row}, "
            + problem.replace("{ways_out}", ways_out)
        )

    def _first_distinct(self, j: int) -> pa.Array:
        """A sample of the cells that are present, from as few chunks as hold that many cells."""
        distinct = self._cleaned(self._opening.cells[j]).drop_null().unique()
        if len(distinct) >= _SAMPLE:
            return distinct[:_SAMPLE]
        first: list[Any] = []
        for chunk in self._scan():
            first.append(self._cleaned(chunk.cells[j]).drop_null())
            if sum(map(len, first)) >= _SAMPLE:
                break
        return pa.concat_arrays(first).unique()[:_SAMPLE]

    def _kind(self, j: int) -> str:
        """What most of the first distinct cells are. Any that are not will be an error."""
        values = self._first_distinct(j)
        if not (half := len(values) / 2):
            return TEXT
        if matches(values, spellings.DATE).sum() >= half:
            return DATES
        numeric = sum(map(looks_numeric, values.to_pylist()))
        words = matches(values, f"{spellings.BOOLEAN}|{spellings.INFINITY}").sum()
        if numeric + words >= half:
            return NUMBERS
        may_be_amounts = self._expectations.allows_unit(self.names[j])
        return NUMBERS if may_be_amounts and amounts.count_measurements(values) >= half else TEXT

    def _level_kind(self, j: int) -> str:
        """Levels are numbers or dates, and sort as such, only if all in the file are."""
        possible = {
            spellings.ANY_NUMBER: NUMBERS,
            spellings.BOOLEAN: NUMBERS,
            spellings.DATE: DATES,
        }
        fractions: set[str] = set()
        for chunk in self._scan():
            values = pc.unique(pc.coalesce(*self._levels(chunk.cells[j].unique(), j))).drop_null()
            fractions.update(values.filter(matches(values, r"-?\d+[.,]\d*[1-9]\d*")).to_pylist())
            possible = {
                form: kind for form, kind in possible.items() if matches(values, form).all()
            }
            if spellings.ANY_NUMBER in possible and matches(values, spellings.CODE).any():
                return TEXT
            if not possible or matches(values, spellings.SHORT_YEAR).any():
                return TEXT
        self._refuse_twins(j, fractions)
        return next(iter(possible.values()))

    def _refuse_twins(self, j: int, fractions: set[str]) -> None:
        """1.1 and 1.10 are one dose, but two sections or versions."""
        first: dict[str, str] = {}
        for cell in sorted(fractions):
            if (twin := first.setdefault(cell.rstrip("0"), cell)) != cell:
                raise ValueError(
                    f"Column {self.names[j]!r} of {self._file} holds both {twin!r} and {cell!r}, "
                    "which are one level as numbers and two as codes. Spell them alike, or pass a "
                    "data frame that holds them as text."
                )

    def _text(self, chunk: Chunk, j: int) -> pa.Array:
        cells = chunk.cells[j]
        encoded = cells.dictionary_encode()
        known, others = self._levels(encoded.dictionary, j)
        marked = pc.is_in(others, pa.array(self._header.grid.errors, pa.string()))
        if (errors := matches(others, SPREADSHEET_ERROR) | np.asarray(marked)).any():
            wrong = errors[np.asarray(encoded.indices)]
            raise self._error(chunk, j, wrong, "which is a spreadsheet's error. {ways_out}")
        if not (distinct := pc.coalesce(known, others)).equals(encoded.dictionary):
            cells = distinct.take(encoded.indices)
        return cells.to_pandas().array

    def _numbers(self, chunk: Chunk, j: int) -> Any:
        if unit := self._once(self._unit, j):
            return self._amounts(chunk, j, unit)
        cells, values = chunk.cells[j], None
        if chunk.stored is None:
            # A few comparisons are far quicker than one look-up. A user's gap may cast as a number.
            for gap in self._gaps_met[j].union(self._missing):
                cells = nullify(cells, pc.equal(cells, gap).fill_null(False))
            values = self._plain_floats(cells, j)
            if values is None or pc.any(pc.is_nan(values)).as_py():
                gaps = pc.is_in(cells, self._gaps)
                self._gaps_met[j].update(cells.filter(gaps).unique().to_pylist())
                cells = nullify(cells, gaps)
                values = self._plain_floats(cells, j)
        if values is None:
            cells = self._typed_in(chunk, j)
            values = self._plain_floats(cells, j)
        if values is None:
            if matches(cells, spellings.BOOLEAN).sum() == len(cells) - cells.null_count:
                values = pc.equal(pc.ascii_lower(cells), "true")
                if chunk.stored is None or chunk.stored[j].null_count == len(cells):
                    return pd.arrays.ArrowExtensionArray(values)
            cells = self._respelled_numbers(chunk, j, cells)
            values = cells.cast(pa.float64())
        if chunk.stored is not None:
            present = self._cleaned(chunk.cells[j]).is_valid()
            values = pc.if_else(present, pc.coalesce(values, chunk.stored[j]), None)
        return _whole_if_possible(values, cells)

    def _unit(self, j: int) -> str | None:
        """That of the column's first cell, which all the others have to share."""
        for chunk in self._scan():
            for stop in (1, None):
                if len(present := self._cleaned(chunk.cells[j][:stop]).drop_null()):
                    return amounts.unit_of(present[0].as_py())
        return None

    def _amounts(self, chunk: Chunk, j: int, unit: str) -> Any:
        cells, fitted = self._cleaned(chunk.cells[j]), self._expectations.units
        numbers, units = amounts.split(cells)
        present = np.asarray(cells.is_valid())
        if fitted is not None and present.any() and (known := fitted.get(self.names[j])) != unit:
            had = "plain numbers" if known is None else f"numbers in {known!r}"
            problem = f"but the fit had {had}. Write plain numbers, in the unit of the fit."
            raise self._error(chunk, j, present, problem)
        if (wrong := present & ~np.asarray(pc.equal(units, unit).fill_null(False))).any():
            problem = (
                f"which is not a number in {unit!r}, as the first is. Units cannot be mixed. "
                f"{{ways_out}} For a category, use C({self.names[j]})."
            )
            raise self._error(chunk, j, wrong, problem)
        self._units_read[self.names[j]] = unit
        numbers = self._respelled_numbers(chunk, j, numbers)
        return _whole_if_possible(numbers.cast(pa.float64()), numbers)

    def _plain_floats(self, cells: pa.Array, j: int) -> Any:
        """The quick way, for numbers as a program writes them; None if they are not."""
        try:
            cells[:64].cast(pa.float64())  # a cast is slow to fail on a long array
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        pointed = self._options.decimal == "." or self._settled.get(("_decimal", j)) == "."
        if pointed or not spellings.any_holds(cells, "."):
            return values
        return values if self._once(self._decimal, j) == "." else None

    def _respelled_numbers(self, chunk: Chunk, j: int, cells: pa.Array) -> Any:
        for word, digit in (("true", "1"), ("false", "0")):
            cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), digit, cells)
        valid = {
            mark: matches(cells, f"{form}|{spellings.INFINITY}") | np.asarray(cells.is_null())
            for mark, form in spellings.NUMBER.items()
        }
        if not (either := valid["."] | valid[","]).all():
            problem = f"which is not a number. {{ways_out}} For a category, use C({self.names[j]})."
            raise self._error(chunk, j, ~either, problem)
        marked = matches(cells, ".*[.,].*")
        decimal = self._once(self._decimal, j) if marked.any() else "."
        if decimal is None:
            problem = (
                "and nothing in the file tells whether that mark is the decimal one or separates "
                "thousands. Pass decimal='.' or decimal=','."
            )
            raise self._error(chunk, j, marked, problem)
        if not valid[decimal].all():
            problem = f"which is not a number with decimal={decimal!r}. {{ways_out}}"
            raise self._error(chunk, j, ~valid[decimal], problem)
        return spellings.plain_numbers(cells, decimal)

    def _decimal(self, j: int) -> str | None:
        def votes(cells: pa.Array) -> dict[str, int]:
            point, comma = (matches(cells, form) for form in spellings.NUMBER.values())
            if 2 * (point | comma).sum() < len(cells) - cells.null_count:
                return {}  # text, in which a cell looks like a number by chance
            return {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}

        decimal: str | None = self._options.decimal or self._own_evidence(j, votes)
        if decimal:
            return decimal
        # Every mark in the column could be either, as in 1.234 or 1,234.
        recalled: str | None = self._expectations.convention("decimal", self.names[j])

        def holds(pattern: str) -> bool:
            return any(matches(self._typed_in(chunk, j), pattern).any() for chunk in self._scan())

        # Between commas a point is the decimal mark, but no program writes 850 beside 1.050.
        plain = self._header.grid.sep == "," and recalled != "," and not holds(r".*\d,\d.*")
        if plain and not (holds(r".*\.\d\d0") and holds(r"-?\d+")):
            # A "1,5" in another column may be a number or a list, so it only leaves a doubt.
            return recalled if self._other_evidence(j, votes, [self._opening]) == "," else "."
        decimal = self._other_evidence(j, votes, self._scan())
        return decimal or recalled

    def _dates(self, chunk: Chunk, j: int) -> Any:
        cells, dayfirst = self._cleaned(chunk.cells[j]), self._options.dayfirst
        present = np.asarray(cells.is_valid())
        if (wrong := present & ~matches(cells, spellings.DATE)).any():
            raise self._error(chunk, j, wrong, "which is not a date. {ways_out}")
        recalled = self._expectations.convention("dayfirst", self.names[j])
        if dayfirst is recalled is None and (short := matches(cells, spellings.SHORT_YEAR)).any():
            problem = (
                "a date with a year of two digits. Pass dayfirst=True or dayfirst=False to read "
                "the last number as a year from 1969 to 2068."
            )
            raise self._error(chunk, j, short, problem)
        if dayfirst is None and (doubtful := matches(cells, spellings.YEAR_LAST)).any():
            dayfirst = self._once(self._dayfirst, j)
            if dayfirst is None:
                problem = (
                    "and nothing in the file tells whether the day or the month comes first. "
                    "Pass dayfirst=True or dayfirst=False."
                )
                raise self._error(chunk, j, doubtful, problem)
        zoned = matches(cells, spellings.ZONED_DATE)
        if zoned.any() and (wrong := present & ~zoned).any():
            raise self._error(chunk, j, wrong, "with no time zone, unlike other rows. {ways_out}")
        dates = spellings.parse_dates(cells, bool(dayfirst), bool(zoned.any()))
        if (wrong := present & dates.isna().to_numpy()).any():
            order = "" if dayfirst is None else f" with dayfirst={dayfirst}"
            raise self._error(chunk, j, wrong, f"which is not a date{order}. {{ways_out}}")
        return dates.array

    def _dayfirst(self, j: int) -> Any:
        def votes(cells: pa.Array) -> dict[bool, int]:
            return {key: matches(cells, form).sum() for key, form in spellings.DATE_ORDER.items()}

        order = self._own_evidence(j, votes)
        order = self._other_evidence(j, votes, self._scan()) if order is None else order
        return self._expectations.convention("dayfirst", self.names[j]) if order is None else order

    def _own_evidence(self, j: int, votes: _Votes) -> Any:
        """The reading that column `j` favours, if any. A cell that defies it will be an error."""
        for chunk in itertools.chain([self._opening], self._scan()):
            own = votes(self._typed_in(chunk, j))
            if any(own.values()):
                return max(own, key=own.__getitem__)
        return None

    def _other_evidence(self, j: int, votes: _Votes, chunks: Iterable[Chunk]) -> Any:
        """The reading that the other columns agree on, if any."""
        for chunk in chunks:
            others = (votes(self._typed_in(chunk, k)) for k in range(len(self.names)) if k != j)
            if readings := {reading for cast in others for reading, n in cast.items() if n}:
                return readings.pop() if len(readings) == 1 else None
        return None

    def _refuse_total(self, chunk: Chunk) -> None:
        """A row of totals would be fitted as data if its label is in an unused column."""
        for j, cells in enumerate(chunk.cells):
            footer = cells[-_FOOTER_ROWS:]
            for label in footer.filter(matches(footer, _SUMMARY)):
                if label.as_py().strip() in self._expectations.levels.get(self.names[j], ()):
                    continue
                # A label that recurs is a level, as "average" may be, unless it marks subtotals.
                found = np.asarray(pc.equal(cells, label))
                subtotals = j not in self._request.used and matches(cells, _TOTAL)[found].all()
                if found.sum() == 1 or (subtotals and not found.all()):
                    rows = [*self._request.skip, *chunk.rows[found][:_FOOTER_ROWS].tolist()]
                    problem = (
                        f"so that row looks like a summary. Pass skip={rows} to leave it out, or "
                        "skip=[] if it is data."
                    )
                    raise self._error(chunk, j, found, problem)


def _whole_if_possible(values: pa.Array, cells: pa.Array) -> pa.Array:
    """Whole numbers as integers, which read better as levels and keep long IDs apart."""
    try:
        values[:64].cast(pa.int64())
        large = (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
        whole = (cells if large else values).cast(pa.int64())
    except pa.ArrowInvalid:
        whole = None
    if whole is None or whole.null_count > values.null_count:
        return values.to_numpy(zero_copy_only=False)
    return pd.arrays.ArrowExtensionArray(whole)
