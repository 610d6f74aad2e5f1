"""Marginal means and slopes: predictions on a grid, averaged with equal weights.

Source: Searle, Speed and Milliken (1980), "Population Marginal Means in the Linear Model".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.arguments import as_names
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, TIMES, listing
from linbayes.models.design.nest import Nest
from linbayes.models.model import Model
from linbayes.models.scatter import summing
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.types import Array, Indices
from linbayes.results.prediction import CELL, Predicted, Prediction
from linbayes.results.questions.differences import distance, ends_of_differences
from linbayes.results.questions.grid import ReferenceGrid, group_numbers
from linbayes.results.questions.rows import Groups, grouping_columns, named_groups, predicting

MAX_PAIRS = 100_000

#: A smaller share of a row outside the span of the data's rows is rounding.
MAX_OUTSIDE = 1e-6

type Columns = str | Sequence[str] | None
type MeanAt = Callable[[pd.DataFrame, Groups], Prediction]


class NoColumn(ValueError):
    """The fit no longer has a source column."""


@dataclass(frozen=True)
class Estimability:
    """The data determine c·w only if c lies in the span of their rows. Each array has a row for
    each c, in units of the columns' norms.
    """

    whole: Array
    outside: Array

    @classmethod
    def of(cls, factor: QRFactor, loadings: Array) -> "Estimability":
        rows = factor.rows_about(np.zeros(len(factor.mean)))[:, :-1]
        (to_basis, back), norms = orthonormal_basis(rows), np.linalg.norm(rows, axis=0)
        norms[norms == 0] = 1.0
        outside = (loadings - loadings @ to_basis @ back) * (len(back) < len(norms))
        return cls(loadings / norms, outside / norms)

    def combine(self, matrix: Matrix) -> "Estimability":
        return Estimability(matrix @ self.whole, matrix @ self.outside)

    def notes(self, index: pd.Index) -> list[str]:
        whole, outside = (np.linalg.norm(each, axis=1) for each in (self.whole, self.outside))
        if not (left_open := outside > MAX_OUTSIDE * whole).any():
            return []
        return [
            f"The data cannot determine {listing(list(index[left_open]))}, so the prior does. A "
            "combination of levels has no rows, or columns are dependent: choose levels with at=."
        ]


class Means(Prediction):
    """Marginal means or slopes, a row for each combination of the columns that were named."""

    def __init__(
        self,
        predicted: Predicted,
        estimability: Estimability,
        compared: int,
        title: str,
        by_level: bool,
    ) -> None:
        self._estimability, self._settings = estimability, predicted.notes
        notes = [*predicted.notes, *estimability.notes(predicted.index)]
        super().__init__(replace(predicted, notes=notes))
        self._compared, self._title, self._by_level = compared, title, by_level

    @property
    def title(self) -> str:
        """What the rows are, such as "mean of y"."""
        return self._title

    @property
    def by_level(self) -> bool:
        """Whether the first column that was named is a category or a grouping."""
        return self._by_level

    def pairs(self) -> Prediction:
        """The difference of every two rows, named by `contrast`; for means, within each `by`."""
        cells, count = self.internals.index.to_frame(index=False), self._compared
        within = group_numbers(cells.iloc[:, count:])
        sizes = np.bincount(within)
        if not 0 < (sizes * (sizes - 1) // 2).sum() <= MAX_PAIRS:
            raise ValueError(
                f"pairs() takes from 1 to {MAX_PAIRS:,} pairs, and there are {sizes.max():,} rows "
                "to compare. Name a category, as in means('arm') or slopes('x', by='arm'), or give "
                "a number several values with at=."
            )
        rows = pd.DataFrame({"within": within, "row": np.arange(len(cells))})
        both = rows.merge(rows, on="within")
        higher, lower = both.loc[both.row_x < both.row_y, ["row_x", "row_y"]].to_numpy().T
        compared = group_numbers(cells.iloc[:, :count])
        order = np.lexsort([higher, compared[lower], compared[higher]])
        higher, lower = higher[order], lower[order]
        names = [" ".join(map(_text, cell)) for cell in cells.iloc[:, :count].to_numpy(object)]
        contrasts = [f"{names[i]} - {names[j]}" for i, j in zip(higher, lower, strict=True)]
        labels = cells.iloc[:, count:].take(higher).reset_index(drop=True)
        labels.insert(0, "contrast", contrasts, allow_duplicates=True)
        matrix = _differences(higher, lower, len(cells))
        dim = "contrast" if labels.shape[1] == 1 else CELL
        found = self.internals.combine(matrix, _index(labels), dim)
        notes = [*self._settings, *self._estimability.combine(matrix).notes(found.index)]
        return Prediction(replace(found, notes=notes))


class Margins:
    """The predictors' values, in every combination that exists. The named ones vary slowest."""

    def __init__(self, model: Model, of: Columns, by: Columns, at: Mapping[str, Any]) -> None:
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
        self._named, self._compared = [*of, *by], len(of)
        self._groups = named_groups(design, {*of, *given})
        self._design = predicting(design, False, self._groups)
        self._kinds = self._design.predictors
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

    def means(self, mean_at: MeanAt) -> Means:
        grid = self._grid.rows
        on_grid, title = mean_at(grid, self._groups).internals, self._model.design.response
        return self._averaged(on_grid, self._fixed_columns(grid), 1.0, f"mean of {title}")

    def slopes(self, name: str, mean_at: MeanAt) -> Means:
        design = self._design
        numbers = [
            n
            for n, kind in self._kinds.items()
            if kind in (NUMBERS, *TIMES) and not design.levels(n)
        ]
        if name not in numbers:
            raise ValueError(
                f"A slope is along a column of numbers or dates: {listing(numbers) or 'none'}."
            )
        grid = self._grid.rows
        low, high = ends_of_differences(design, grid, name, self._spread(name))
        ends = pd.concat([grid.assign(**{name: end}) for end in (high, low)], ignore_index=True)
        rows = np.arange(len(grid))
        matrix = _differences(rows, rows + len(grid), len(ends))
        rises = mean_at(ends, self._groups).internals.combine(matrix, None, "rise")
        title = f"slope of {design.response} along {name}"
        title += ", per day" * (self._kinds[name] in TIMES)
        # Subtracted before they are scaled, so that what does not change cancels exactly.
        loadings = matrix @ self._fixed_columns(ends)
        return self._averaged(replace(rises, source=None), loadings, 1 / distance(low, high), title)

    def _fixed_columns(self, rows: pd.DataFrame) -> Array:
        return self._design.encode(rows)[0].X

    def _averaged(self, on_grid: Predicted, loadings: Array, factors: Any, title: str) -> Means:
        grid = self._grid
        labels = _index(grid.cells) if self._named else pd.Index(["overall"])
        dim = self._named[0] if len(self._named) == 1 else CELL
        matrix = summing(grid.cell, len(labels), grid.weights * factors)
        notes = [*self._notes(), *on_grid.notes]
        found = on_grid.combine(matrix, labels, dim)
        # With no noise to share, the averages are a joint distribution in their own right.
        found = replace(found, notes=notes, source=None, inverse=on_grid.inverse)
        estimability = Estimability.of(self._model.statistics.fixed, matrix @ loadings)
        by_level = any(self._model.design.levels(name) for name in self._named[:1])
        return Means(found, estimability, self._compared, title, by_level)

    def _notes(self) -> list[str]:
        others = {name: own for name, own in self._values.items() if name not in self._named}
        rows, cell = self._grid.rows, self._grid.cell
        varies = [name for name in others if rows[name].groupby(cell).nunique().max() > 1]
        averaged = ", ".join(varies)
        held = [f"{n} = {_text(rows[n].iloc[0])}" for n in others if rows[n].nunique() == 1]
        groupings = self._model.design.groupings
        held += [f"({g.name}) = 0" for g in groupings if not set(g.columns) <= set(self._groups)]
        parts = [f"Averaged over {averaged}."] * bool(averaged)
        parts += [f"At {', '.join(held)}."] * bool(held)
        parts += [self._grid.nesting] * bool(self._grid.outer)
        notes = [" ".join(parts)] if parts else []
        left_out = set(grouping_columns(self._model.design)) - set(self._groups)
        if self._model.design.nests is None and self._groups and (varies or left_out):
            notes.append(
                f"This fit was saved with no record of nesting. If {listing(self._groups)} is "
                "nested in another column, these numbers ignore that: fit the data again."
            )
        return notes

    def _usual(self, name: str) -> list[Any]:
        if levels := self._model.design.levels(name):
            return list(levels)
        if self._kinds[name] in (TEXT, CATEGORIES):  # used only in comparisons
            return sorted(self._column(name).unique())
        mean, sd = self._moments(name)
        # Among whole numbers, only 0 and 1 are their own squares. Booleans are read as those.
        varies = self._kinds[name] == NUMBERS and sd > 1e-6
        indicator = varies and math.isclose(mean**2 + sd**2, mean)
        if name in self._named:
            with suppress(NoColumn):
                if len(values := self._column(name).unique()) == 2:
                    return sorted(values)
        return [0, 1] if indicator else [mean]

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


def _differences(higher: Indices, lower: Indices, count: int) -> Matrix:
    """Of pairs among `count` rows."""
    from scipy import sparse

    columns = np.column_stack([higher, lower]).ravel()
    entries = np.tile([1.0, -1.0], len(higher)), columns, np.arange(0, len(columns) + 1, 2)
    return sparse.csr_array(entries, (len(higher), count))


def _listed(name: str, given: Any) -> list[Any]:
    values = list(dict.fromkeys(given if pd.api.types.is_list_like(given) else [given]))
    if not values or any(map(pd.isna, values)):
        raise ValueError(f"at needs a value for {name}, or a list of them, not {given!r}.")
    return values


def _index(table: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
