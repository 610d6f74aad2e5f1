"""The values of a formula's factors on one table, whose rows are all complete."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.columns import (
    CATEGORIES,
    DATES,
    DURATIONS,
    NUMBERS,
    TEXT,
    TIMES,
    ZONED_DATES,
    Categories,
    Column,
    listing,
    plain,
    row_name,
)
from linbayes.models.data.tables import Table
from linbayes.models.data.text_levels import refuse_respelling, respellings
from linbayes.models.design.formula import transforms
from linbayes.models.design.formula.nesting import Nesting
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.terms import PROCESSES
from linbayes.models.design.formula.smooths.inputs import SmoothInput
from linbayes.models.design.formula.smooths.surfaces import SurfaceInput
from linbayes.models.design.formula.smooths.terms import is_surface, margins_of
from linbayes.models.design.formula.state import (
    NESTS,
    State,
    date_origin,
    earlier_key,
    extent_key,
    fixed_levels,
    key_levels,
    kind_key,
    levels_key,
    off_knots_key,
    origin_key,
    spline_of,
    transform_key,
)
from linbayes.models.design.formula.summaries import (
    Accumulator,
    BasisInput,
    ColumnKind,
    Earliest,
    Extent,
    Levels,
    MeanAndSpread,
)
from linbayes.models.design.formula.syntax.expressions import FUNCTIONS
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm
from linbayes.models.related import labels
from linbayes.models.types import Array, Indices

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class Evaluation:
    """Computes what `state` allows, and gathers in `parts` the evidence for what it lacks.

    A value that has to wait for that evidence comes back as None.
    """

    def __init__(
        self,
        table: Table,
        state: State,
        counts: Array | None,
        in_memory: bool,
        fitting: bool = True,
    ) -> None:
        self._fitting = fitting
        self._table, self._state, self._counts, self._in_memory = table, state, counts, in_memory
        self.parts: dict[str, Accumulator] = {}
        self.unfinished = False
        # The factors whose values become levels.
        self._matched: set[Node] = set()

    def factor(self, factor: Node) -> Array | Indices | None:
        """A category's codes; otherwise numbers, with shape (rows,) or (columns, rows).

        A smooth gives its x, or a surface its two, and the layout makes columns a batch at a time.
        """
        if factor.op == "s":
            return self._surface(factor) if is_surface(factor) else self._smooth(factor, factor)
        if not self.is_category(factor):
            return self._finite(factor, factor)
        found = self._categories(factor)
        levels = fixed_levels(factor, self._state)
        if found is None:
            return None
        if levels is None:
            part = Levels.of((factor,), found, [found])
            if factor.op == "column" and self._table.columns[factor.value].kind == TEXT:
                part = replace(part, unasked=ColumnKind.of(self._table.columns[factor.value], TEXT))
            self.parts[levels_key(factor)] = part
            return None
        codes = _recode(found, levels)
        if codes.min() < 0:
            codes = _recode(found := found.as_fitted(levels), levels)
        if codes.min() < 0:
            if factor.op == "column":
                refuse_respelling(factor.text, levels, found.levels)
            raise self._unseen_level(factor, found, int(codes.argmin()), levels)
        return codes

    def number(self, factor: Node, role: str) -> Array | None:
        """A factor that has to be one column of numbers, as the response does."""
        if factor.op in ("C", "s", *transforms.BASES, *PROCESSES):
            raise ValueError(f"{role} must be one column of numbers, which {factor.text} is not.")
        return self._finite(factor, factor)

    def coordinate(self, node: Node, process: Node) -> Array | None:
        if self.is_category(node):
            raise ValueError(
                f"{process.text} needs numbers or dates, but {node.text} is a category. Convert "
                f"it, or write (1|{node.text})."
            )
        self._matched.add(node)
        return self._input(node, node)

    def group_codes(self, term: GroupTerm) -> Indices | None:
        """Each row's position among the term's levels. An unseen one has its own negative code."""
        keys = [own for key in term.keys if (own := self._categories(key)) is not None]
        if len(keys) < len(term.keys):
            return None
        levels = self._state.get(term.state_key)
        if levels is None:
            if earlier := self._state.get(earlier_key(term.state_key), ()):
                keys = self._fitted_keys(term, keys, earlier)
            part = Levels.of(term.keys, functools.reduce(Categories.cross, keys), keys)
            self.parts[term.state_key] = replace(part, earlier=earlier)
            return None
        crossed = levels if len(keys) == 1 else list(map(tuple, levels))
        codes = _recode(functools.reduce(Categories.cross, keys), crossed)
        if codes.min() < 0:
            keys = self._fitted_keys(term, keys, levels)
            found = functools.reduce(Categories.cross, keys)
            codes = _recode(found, crossed)
            if term.related:
                return self._related_codes(term, found, levels)
            codes = np.where(codes < 0, _unseen_codes(found), codes)
        return codes

    def learn_nesting(self, formula: Formula) -> None:
        if NESTS in self._state or len(formula.predictors) < 2:
            return
        kinds = {name: self._kind(name) for name in formula.predictors}
        if not (
            formula.groups or formula.level_columns or {TEXT, CATEGORIES} & set(kinds.values())
        ):
            return
        earlier = self._state.get(earlier_key(NESTS), ())
        known = {name: own for nest in earlier for name, own in nest["cells"].items()}

        def spelt(name: str) -> Categories:
            return self._table.columns[name].categories.as_fitted(known.get(name, ()))

        self.parts[NESTS] = Nesting.of(formula, self._table, kinds, spelt)

    def _related_codes(self, term: GroupTerm, found: Categories, levels: list[Any]) -> Indices:
        """A level that had no rows is spelt as in `group_cov`, and perhaps not as in a table."""
        by_key = Categories(found.codes, list(map(labels.key, found.levels)))
        codes = _recode(by_key, list(map(labels.key, levels)))
        if codes.min() < 0:
            row = int(codes.argmin())
            raise ValueError(
                f"{term.keys[0].text} is {found.levels[found.codes[row]]!r} in "
                f"{row_name(self._table.labels, row)}, which group_cov lacks. Add it there and "
                "fit again. A prediction with groups='new' is for a level related to none."
            )
        return codes

    def _surface(self, smooth: Node) -> Array | None:
        margins, by = margins_of(smooth), smooth.value["by"]
        if by is not None and self.is_category(by):
            raise ValueError(
                f"In {smooth.text}, by= takes a number, but {by.text} is a category. For a level's "
                "departure from a common surface, write te(x, z) + te(x, z, by=(g == 'b'))."
            )
        x, z = (self._smooth(margin, smooth) for margin in margins)
        if x is None or z is None:
            return None
        points, key = np.array([x, z]), transform_key(smooth, smooth)
        if any(transform_key(margin, margin) not in self._state for margin in margins):
            self.unfinished = True
        elif key not in self._state:
            splines = [spline_of(margin, self._state) for margin in margins]
            self.parts[key] = SurfaceInput.of(smooth.text, splines, points, self._counts)
        return points

    def _smooth(self, smooth: Node, factor: Node) -> Array | None:
        (node,), key = smooth.args, transform_key(smooth, smooth)
        if key not in self._state and self.is_category(node):
            raise ValueError(
                f"{smooth.text} needs numbers or dates, but {node.text} holds "
                f"{self._kind(node.value)}. Convert it, or write (1|{node.text})."
            )
        if (x := self._input(node, factor)) is None:
            return None
        if key not in self._state:
            dated = any(self._kind(name) in TIMES for name in node.columns)
            self.parts[key] = SmoothInput.of(smooth, x, self._counts, dated)
        if extent_key(smooth) not in self._state:
            self.parts[extent_key(smooth)] = Extent.of(x)
            if key in self._state and (spline := spline_of(smooth, self._state)).saturated:
                self.parts[off_knots_key(smooth)] = Extent.of(spline.distances(x))
        return x

    def _kind(self, name: str) -> str:
        """What the column held in the fit."""
        if (key := kind_key(name)) in self._state:
            return str(self._state[key])
        column = self._table.columns[name]
        kind = column.kind
        if kind == CATEGORIES and column.category_values.kind == TEXT:
            kind = TEXT
        if key not in self.parts:
            self.parts[key] = ColumnKind.of(column, kind)
            if kind in (DATES, ZONED_DATES):
                self.parts[origin_key(name)] = Earliest(column.first_day())
        return kind

    def is_category(self, factor: Node) -> bool:
        if factor.op == "column":
            return self._kind(factor.value) in (TEXT, CATEGORIES)
        return factor.op == "C"

    def _categories(self, factor: Node) -> Categories | None:
        node = factor.bare
        if node.op == "column":
            self._kind(node.value)
            return self._table.columns[node.value].categories
        self._matched.add(factor)
        values = self._input(node, factor)
        if values is None:
            return None
        series = pd.Series(values.astype(bool) if node.is_logical else values)
        return Column(node.text, series, self._table.labels).categories

    def _input(self, node: Node, factor: Node) -> Array | None:
        """Numbers that something is learned from. If they must wait, so must the learning."""
        values = self._finite(node, factor)
        self.unfinished |= values is None
        return values

    def _finite(self, node: Node, factor: Node) -> Array | None:
        with np.errstate(all="ignore"):
            values = self._numbers(node, factor)
        if values is None or node.op == "column" or np.isfinite(values).all():
            return values
        row = int(np.isfinite(np.atleast_2d(values)).all(axis=0).argmin())
        raise ValueError(f"{node.text} is not a finite number {self._where(node, row)}.")

    def _where(self, node: Node, row: int) -> str:
        values = {name: self._table.columns[name].series.iloc[row] for name in node.columns}
        cells = " and ".join(f"{name} is {plain(value)!r}" for name, value in values.items())
        return f"in {row_name(self._table.labels, row)}, where {cells}"

    def _numbers(self, node: Node, factor: Node) -> Array | None:
        if node.op == "number":
            return np.asarray(node.value)
        if node.op == "column":
            return self._column(self._table.columns[node.value], self._kind(node.value), factor)
        if node.op == "match":
            return self._match(node, factor)
        if node.op in FUNCTIONS:
            args = [self._numbers(arg, factor) for arg in node.args]
            if any(arg is None for arg in args):
                return None
            short = (
                self._table.columns[node.columns[0]].short_float if _is_threshold(node) else None
            )
            if short is not None:  # rounding the constant is cheaper than `as_written`
                args = [np.asarray(arg, dtype=short) for arg in args]
            values = np.asarray(FUNCTIONS[node.op][0](*args), dtype=np.float64)
            if node.is_logical:  # NaN > 0 is unknown, not false
                values = np.where(np.isnan(np.broadcast_arrays(*args)).any(axis=0), np.nan, values)  # type: ignore[arg-type]
            return values
        return self._transform(node, factor)

    def _column(self, column: Column, kind: str, factor: Node) -> Array | None:
        if kind not in (DATES, ZONED_DATES):
            if factor in self._matched or _compares_computed_values(factor):
                column = column.as_written
            return column.numbers(DURATIONS if kind == DURATIONS else NUMBERS)
        if {DATES, ZONED_DATES} <= set(map(self._kind, factor.columns)):
            raise ValueError(f"{factor.text} mixes dates with and without a time zone.")
        origin = date_origin(factor, self._state)
        return None if origin is None else column.numbers(kind, origin)

    def _match(self, node: Node, factor: Node) -> Array | None:
        """A column compared with texts, as in ``g == 'a'`` or ``day >= '2021-03-01'``."""
        (relation, wanted), column = node.value, self._table.columns[node.args[0].value]
        kind = self._kind(column.name)
        compare: Callable[..., Any] = FUNCTIONS[relation][0]
        if kind in (DATES, ZONED_DATES):
            texts, zoned = pd.Series(wanted, dtype=str), kind == ZONED_DATES
            dates = pd.to_datetime(texts, format="ISO8601", utc=zoned, errors="coerce")
            if dates.isna().any():
                raise ValueError(f"In {node.text}, write a date as in '2021-03-01'.")
            if zoned and any(pd.Timestamp(text).tz is None for text in wanted):
                raise ValueError(
                    f"In {node.text}, {column.name} has a time zone, so the date needs its offset "
                    "from UTC, as in '2021-03-01 00:00+01:00'."
                )
            x = self._column(column, kind, factor)
            operands = self._column(Column(node.text, dates, None), kind, factor)
            if x is None or operands is None:
                return None
            hits = compare(x, operands[:, None])
        else:
            found, is_text = column.categories.named_as(wanted), isinstance(wanted[0], str)
            if relation not in ("equal", "not_equal"):
                raise ValueError(f"In {node.text}, text can be compared only by ==, != and in.")
            if not any(isinstance(level, str) == is_text for level in found.levels):
                raise ValueError(f"{node.text} compares text with a number: {column.cell(0)}.")
            respelt = (pair for pair in respellings(wanted, found.levels) if pair[0] in wanted)
            if self._fitting and (twins := next(respelt, None)):
                raise ValueError(
                    f"{node.text} names {twins[0]!r}, but {column.name} holds {twins[1]!r}. "
                    "Correct the spelling, or make the comparison a column if they do differ."
                )
            levels, operands = np.array(found.levels, dtype=object), np.array(wanted, dtype=object)
            hits = compare(levels, operands[:, None])[:, found.codes]
        return np.asarray(hits.all(0) if relation == "not_equal" else hits.any(0), dtype=np.float64)

    def _transform(self, node: Node, factor: Node) -> Array | None:
        x, key = self._input(node.args[0], factor), transform_key(factor, node)
        if x is None:
            return None
        if x.ndim == 0:
            raise ValueError(f"{node.text} uses no column.")
        if key not in self._state:
            if node.op in transforms.SCALINGS:
                self.parts[key] = MeanAndSpread.of(node, x, self._counts)
            else:
                self.parts[key] = BasisInput.of(node, x, self._counts, self._in_memory)
            return None
        learned = self._state[key]
        if node.op in transforms.SCALINGS:
            return np.asarray((x - learned[0]) / learned[1])
        if node.value.get("extrapolation") == "raise":
            low, high = learned["state"]["lower_bound"], learned["state"]["upper_bound"]
            if ((x < low) | (x > high)).any():
                x = _onto(_onto(x, low), high)
            if (outside := (x < low) | (x > high)).any():
                raise ValueError(
                    f"{node.text} is outside its bounds, {low:g} to {high:g}, "
                    f"{self._where(node, int(outside.argmax()))}. Set lower_bound= and "
                    "upper_bound=, or extrapolation='extend'."
                )
        if self._fitting:
            transforms.require_reach(node.text, node.value, learned, x)
        return transforms.apply_basis(node.text, node.op, node.value, learned, x)

    def _unseen_level(
        self, factor: Node, found: Categories, row: int, levels: list[Any]
    ) -> ValueError:
        level = found.levels[found.codes[row]]
        name = factor.bare.text
        spelled = name if factor.op == "C" or name.isidentifier() else f"`{name}`"
        declared = [*levels, level] if len(levels) < 12 else [levels[0], ..., level]
        return ValueError(
            f"{name} is {level!r} in {row_name(self._table.labels, row)}, which is not among its "
            f"levels: {listing(levels)}. To allow for a level, declare it in the formula of the "
            f"first fit: C({spelled}, levels={str(declared).replace('Ellipsis', '...')})."
        )

    def _fitted_keys(
        self, term: GroupTerm, keys: list[Categories], levels: list[Any]
    ) -> list[Categories]:
        """The keys under the fit's names. Another type or spelling would make a group look new."""
        fitted = []
        for i, (node, key) in enumerate(zip(term.keys, keys, strict=True)):
            known = key_levels(levels, i, len(keys))
            fitted.append(found := key.as_fitted(known))
            names, types = set(known), {isinstance(level, str) for level in known}
            dated = node.op == "column" and self._kind(node.value) in (DATES, ZONED_DATES)
            for level in (level for level in found.levels if level not in names):
                if isinstance(level, str) not in types or (dated and not _ISO_DAY.match(level)):
                    where = row_name(self._table.labels, found.first_row(level))
                    raise ValueError(
                        f"{node.text} has changed type: it is {level!r} in {where}, but its "
                        f"levels are {listing(known)}. Convert the column."
                    )
            if node.op == "column":
                refuse_respelling(node.text, known, found.levels)
        return fitted


def _recode(found: Categories, levels: list[Any]) -> Indices:
    """Each row's position among `levels`, or -1."""
    position = {level: i for i, level in enumerate(levels)}
    codes = [position.get(level, -1) for level in found.levels]
    return np.array(codes, dtype=np.intp)[found.codes]


def _unseen_codes(found: Categories) -> Indices:
    """From a hash of each row's level, so that it has the same code in every table."""
    hashes = pd.util.hash_array(np.array(list(map(str, found.levels)), dtype=object))
    return np.asarray(-1 - (hashes >> 2).astype(np.intp)[found.codes])


def _onto(x: Array, bound: float) -> Array:
    """With the bound in place of any value that is the bound, but for being stored as float32."""
    with np.errstate(over="ignore"):
        short = np.float32(bound)
    forms = (float(short), float(str(short)))
    return np.where(np.isin(x, forms), bound, x) if bound in forms else x


def _is_threshold(node: Node) -> bool:
    """Whether the node compares a bare column with a constant."""
    bare = any(arg.op == "column" for arg in node.args)
    return node.is_comparison and bare and len(node.columns) == 1


def _compares_computed_values(factor: Node) -> bool:
    return any(n.is_comparison and not _is_threshold(n) for n in factor.walk())
