"""Marginal means and slopes: predictions on a grid, averaged with equal weights.

Source: Searle, Speed and Milliken (1980), "Population Marginal Means in the Linear Model".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.arguments import as_names
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, TIMES, listing
from linbayes.models.design.nest import Nest
from linbayes.models.model import Model
from linbayes.models.scatter import summing
from linbayes.models.types import Array, Indices
from linbayes.results.prediction import CELL, Predicted, Prediction
from linbayes.results.questions.axes import Axis, axis_of
from linbayes.results.questions.differences import distance, ends_of_differences
from linbayes.results.questions.estimability import Estimability
from linbayes.results.questions.grid import ReferenceGrid, group_numbers
from linbayes.results.questions.pairs import against_control, every_pair, subtracting
from linbayes.results.questions.rows import (
    Groups,
    grouping_columns,
    named_groups,
    population,
    predicting,
    stepped_columns,
)

type Columns = str | Sequence[str] | None
type MeanAt = Callable[[pd.DataFrame, Groups], Prediction]


class NoColumn(ValueError):
    """The fit no longer has a source column."""


class Means(Prediction):
    """Marginal means or slopes, a row for each combination of the columns that were named."""

    def __init__(
        self, predicted: Predicted, estimability: Estimability, margins: "Margins"
    ) -> None:
        self._estimability, self._settings = estimability, predicted.notes
        notes = [*predicted.notes, *estimability.notes(predicted.index)]
        super().__init__(replace(predicted, notes=notes))
        #: What was asked. Like `internals`, it is not for users.
        self.margins = margins

    @property
    def title(self) -> str:
        """What the rows are, such as "mean of y"."""
        return self.margins.title

    @property
    def by_level(self) -> bool:
        """Whether the first column that was named is a category or a grouping."""
        return any(axis.by_level for axis in self.margins.axes[:1])

    def pairs(self, control: object = None) -> Prediction:
        """The difference of every two rows, named by `contrast`; for means, within each `by`.

        With `control`, a level or for several columns a tuple, each other level less that one.
        After ``log(y)``, they are ratios under ``original_units=True``.
        """
        cells, count = self.internals.index.to_frame(index=False), self.margins.compared
        compared, within = cells.iloc[:, :count], group_numbers(cells.iloc[:, count:])
        names = [" ".join(map(_text, cell)) for cell in compared.to_numpy(object)]
        if control is None or not count:
            higher, lower = every_pair(within)
        else:
            higher, lower = against_control(control, compared, names, within)
        numbers = group_numbers(compared)
        order = np.lexsort([higher, numbers[lower], numbers[higher]])
        higher, lower = higher[order], lower[order]

        def labels(sign: str) -> pd.Index:
            table = cells.iloc[:, count:].take(higher).reset_index(drop=True)
            texts = [f"{names[i]} {sign} {names[j]}" for i, j in zip(higher, lower, strict=True)]
            table.insert(0, "contrast", texts, allow_duplicates=True)
            return _index(table)

        matrix = subtracting(higher, lower, len(cells))
        dim = "contrast" if cells.shape[1] == count else CELL
        found = self.internals.combine(matrix, labels("-"), dim)
        notes = [*self._settings, *self._estimability.combine(matrix).notes(found.index)]
        found, inverse = replace(found, notes=notes), self.internals.inverse
        # Of the inverses, only the exponentials take 0 to 1, and they take differences to ratios.
        if inverse is not None and inverse(np.zeros(1)) == 1:
            return LogRatios(replace(found, inverse=inverse), labels("/"))
        return Prediction(replace(found, inverse=inverse if inverse is np.asarray else None))

    def _in_original_units(self) -> tuple[Predicted, Callable[[Array], Array]]:
        rows, inverse = super()._in_original_units()
        note = f"Back from the {self.title}: a typical value, not an arithmetic mean."
        return replace(rows, notes=[*rows.notes, *[note] * (inverse is not np.asarray)]), inverse


class LogRatios(Prediction):
    """Differences between means of a logarithm."""

    def __init__(self, differences: Predicted, ratios: pd.Index) -> None:
        super().__init__(differences)
        self._ratios = ratios

    def _in_original_units(self) -> tuple[Predicted, Callable[[Array], Array]]:
        rows, inverse = super()._in_original_units()
        notes = [*rows.notes, "Ratios of geometric means."]
        return replace(rows, labels=self._ratios, notes=notes), inverse


class Margins:
    """Means, or slopes along a column, as linear in the mean at some `rows`.

    The rows hold the predictors' values in every combination that exists; for slopes, twice, at
    the two ends of a difference. The named columns vary slowest.
    """

    def __init__(
        self,
        model: Model,
        of: Columns,
        by: Columns,
        at: Mapping[str, Any],
        slope: str | None = None,
    ) -> None:
        of, by, design = as_names(of), as_names(by), model.design
        if not isinstance(at, Mapping):
            raise TypeError(
                f"at takes a dict from columns to values, such as {{'x': 2}}, not {at!r}."
            )
        if design.formula is None:
            raise ValueError("Means and slopes need a formula. For arrays, use predict().")
        self._model, self._named = model, [*of, *by]
        if strangers := [name for name in (*of, *by, *at) if name not in design.predictors]:
            raise ValueError(
                f"{listing(strangers)} is not among the model's columns: "
                f"{listing(list(design.predictors)) or 'none'}."
            )
        if len(set(self._named)) < len(self._named):
            raise ValueError(f"A column is named twice in {listing(self._named)}.")
        nests, given = design.nests or (), {*of, *by, *at}
        of = [*_needed_to_name(nests, self._named, given), *of]
        self._named, self.compared = [*of, *by], len(of)
        self.groups = named_groups(design, {*of, *given})
        self.design = predicting(design, False, self.groups)
        self._kinds, self.response = self.design.predictors, design.response
        if idle := [name for name in (*of, *by, *at) if name not in self._kinds]:
            raise ValueError(
                f"{listing(idle)} acts only in a group term. Name all of that term's grouping "
                "columns too, with by= or at=."
            )
        self._values = {
            name: _listed(name, at[name]) if name in at else self._usual(name)
            for name in dict.fromkeys([*self._named, *self._kinds])
        }
        self._grid = ReferenceGrid(self._values, self._named, nests, design.width)
        self.rows, self.title = self._grid.rows, f"mean of {self.response}"
        self._rises: Matrix | None = None
        self._switched: str | None = None
        runs = 1.0 if slope is None else self._take_differences(slope, slope in given)
        cells = self._grid.cells
        self.labels = _index(cells) if self._named else pd.Index(["overall"])
        self._average = summing(self._grid.cell, len(self.labels), self._grid.weights / runs)

    @cached_property
    def axes(self) -> list[Axis]:
        """Of the named columns."""
        return [axis_of(self._model, name, self._values[name]) for name in self._named]

    @property
    def cell(self) -> Indices:
        """Each row's place among the `labels`."""
        return np.resize(self._grid.cell, len(self.rows))

    def of(self, values: Array) -> Array:
        """The means or slopes of anything that has a value for each of the rows."""
        # Subtracted before they are scaled, so that what does not change cancels exactly.
        return np.asarray(self._average @ (values if self._rises is None else self._rises @ values))

    def answer(self, mean_at: MeanAt) -> Means:
        on_grid = mean_at(self.rows, self.groups).internals
        if self._rises is not None:
            on_grid = replace(on_grid.combine(self._rises, None, "rise"), source=None)
        dim = self._named[0] if len(self._named) == 1 else CELL
        found = on_grid.combine(self._average, self.labels, dim)
        notes = [*self._notes(), *on_grid.notes]
        # With no noise to share, the averages are a joint distribution in their own right.
        found = replace(found, notes=notes, source=None, inverse=on_grid.inverse)
        loadings = self.of(self.design.encode(self.rows)[0].X)
        return Means(found, Estimability.of(self._model.statistics.fixed, loadings), self)

    def _take_differences(self, name: str, given: bool) -> Array | float:
        """Put each row's two ends along a column in its place; return how far apart they are."""
        grid, design = self.rows, self.design
        numbers = [
            n
            for n, kind in self._kinds.items()
            if kind in (NUMBERS, *TIMES) and not design.levels(n)
        ]
        runs: Array | float = 1.0
        # With only two levels, or 0 and 1, nothing lies between to have a slope at.
        two = not given and len(self._values.get(name, ())) == 2
        # A category's units cannot move to its other level: a site stays in its region.
        nested = {n for inner, outer in self._grid.outer.items() for n in (inner, *outer)}
        if two and (name in numbers or name not in nested):
            (low, high), self._switched = self._values[name], name
            self.title = f"change in {self.response} from {name} = {_text(low)} to {_text(high)}"
        elif name in numbers:
            low, high = ends_of_differences(design, grid, name, self._spread(name))
            runs, self.title = distance(low, high), f"slope of {self.response} along {name}"
            self.title += ", per day" * (self._kinds[name] in TIMES)
        else:
            raise ValueError(
                f"A slope is along a column of numbers or dates: {listing(numbers) or 'none'}. To "
                "compare the levels of a category, use means(...).pairs()."
            )
        self.rows = pd.concat([grid.assign(**{name: e}) for e in (high, low)], ignore_index=True)
        places = np.arange(len(grid))
        self._rises = subtracting(places, places + len(grid), len(self.rows))
        return runs

    def _notes(self) -> list[str]:
        others = [name for name in self._values if name not in (*self._named, self._switched)]
        rows, cell = self._grid.rows, self._grid.cell
        varies = [name for name in others if rows[name].groupby(cell).nunique().max() > 1]
        averaged = ", ".join(varies)
        held = [f"{n} = {_text(rows[n].iloc[0])}" for n in others if rows[n].nunique() == 1]
        parts = [f"The {self.title}."] * (self._switched is not None)
        parts += [f"Averaged over {averaged}."] * bool(averaged)
        parts += [f"At {', '.join(held)}."] * bool(held)
        if over := population(self._model.design, self.groups):
            parts.append(f"Population mean over {over}.")
        parts += [self._grid.nesting] * bool(self._grid.outer)
        notes = [" ".join(parts)] if parts else []
        left_out = set(grouping_columns(self._model.design)) - set(self.groups)
        if self._model.design.nests is None and self.groups and (varies or left_out):
            notes.append(
                f"This fit was saved with no record of nesting. If {listing(self.groups)} is "
                "nested in another column, these numbers ignore that: fit the data again."
            )
        return notes

    def _usual(self, name: str) -> list[Any]:
        if levels := self._model.design.levels(name) or self._model.design.fitted_times(name):
            return list(levels)
        # Text that is used only in comparisons; and times, since a season has no mean time.
        if self._kinds[name] in (TEXT, CATEGORIES) or name in stepped_columns(self._model.design):
            return sorted(self._column(name).unique())
        mean, sd = self._moments(name)
        # Among whole numbers, only 0 and 1 are their own squares. Booleans are read as those.
        varies = self._kinds[name] == NUMBERS and sd > 1e-6
        indicator = varies and math.isclose(mean**2 + sd**2, mean)
        if name in self._named:
            with suppress(NoColumn):
                if len(values := self._column(name).unique()) == 2:
                    return sorted(values)
        centred = varies and abs(mean) < 1e-9 * sd  # what is left of its mean is rounding
        return [0, 1] if indicator else [0.0 if centred else mean]

    def _spread(self, name: str) -> float:
        """A column's sd; or if that is not known, the size of its values in `at`."""
        with suppress(NoColumn):
            if sd := self._moments(name)[1]:
                return sd
        numbers = self._values[name] if self._kinds[name] == NUMBERS else []
        return float(np.abs(numbers).max(initial=0)) or 1.0

    def _moments(self, name: str) -> tuple[Any, float]:
        """A column's mean and sd, with repeats counted but not precisions."""
        model = self._model
        if self._kinds[name] == NUMBERS and name in model.design.names and not model.weighted:
            factor, j = model.statistics.fixed, model.design.names.index(name)
            return float(factor.mean[j]), float(factor.sd[j])
        column, batches = self._column(name), model.batches(f"The mean of {name}")
        column = column.astype(float) if self._kinds[name] == NUMBERS else column
        counts = np.concatenate([batch.repeats for batch in batches])
        shares = counts / counts.sum()
        mean = column.min() + ((column - column.min()) * shares).sum()
        return mean, math.sqrt(shares @ distance(mean, column) ** 2)

    def _column(self, name: str) -> pd.Series:
        try:
            return self._model.column(name, "This")
        except ValueError as error:
            raise NoColumn(
                f"The fit cannot read its column {name}, which a saved fit does not keep. Give its "
                f"value, as in at={{{name!r}: ...}}."
            ) from error


def _needed_to_name(nests: Sequence[Nest], named: Sequence[str], given: set[str]) -> list[str]:
    """The outer columns without which a named label is several units, as "plot 1" of each field."""
    needed = []
    for nest in (nest for nest in nests if set(nest.inner) <= set(named)):
        cells = pd.DataFrame(nest.cells)
        if cells.duplicated([name for name in (*nest.inner, *nest.within) if name in given]).any():
            needed += [name for name in nest.within if name not in given]
    return list(dict.fromkeys(needed))


def _listed(name: str, given: Any) -> list[Any]:
    values = list(dict.fromkeys(given if pd.api.types.is_list_like(given) else [given]))
    if not values or any(map(pd.isna, values)):
        raise ValueError(f"at needs a value for {name}, or a list of them, not {given!r}.")
    return values


def _index(table: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
