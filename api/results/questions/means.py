"""Marginal means and slopes: predictions on a grid, averaged with equal weights.

Source: Searle, Speed and Milliken (1980), "Population Marginal Means in the Linear Model".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, listing
from linbayes.models.model import Model
from linbayes.models.types import Indices
from linbayes.results.prediction import Predicted, Prediction
from linbayes.results.questions.rows import Groups, grouping_columns

#: The most numbers in the grid's design matrix, and the most pairs.
MAX_GRID_ENTRIES, MAX_PAIRS = 50_000_000, 100_000

#: A central difference over this many sds is good to about 1e-9, in rounding and in curvature.
STEP = 1e-6

type Columns = str | Sequence[str]
type MeanAt = Callable[[pd.DataFrame, Groups], Prediction]


class Means(Prediction):
    """Marginal means or slopes, a row for each combination of the columns that were named."""

    def __init__(self, predicted: Predicted, compared: int, title: str) -> None:
        super().__init__(predicted)
        self._compared, self._title = compared, title

    @property
    def title(self) -> str:
        """What the rows are, such as "mean of y"."""
        return self._title

    def pairs(self) -> Prediction:
        """The difference of every two rows, along `contrast`; for means, within each `by`."""
        cells, count = self.internals.index.to_frame(index=False), self._compared
        inner = len(cells.iloc[:, :count].drop_duplicates()) if count else 1
        outer = len(cells) // inner
        if not 0 < outer * math.comb(inner, 2) <= MAX_PAIRS:
            raise ValueError(
                f"pairs() takes from 1 to {MAX_PAIRS:,} pairs, and there are {inner:,} rows to "
                "compare. Name a category, or give a number several values with at=."
            )
        names = [
            " ".join(map(_text, cell)) for cell in cells.iloc[::outer, :count].to_numpy(object)
        ]
        first, second = np.array(list(combinations(range(inner), 2))).T
        labels = pd.DataFrame(
            {"contrast": [f"{names[i]} - {names[j]}" for i, j in zip(first, second, strict=True)]}
        ).merge(cells.iloc[:outer, count:], how="cross")
        higher, lower = (np.add.outer(own * outer, range(outer)).ravel() for own in (first, second))
        matrix = _differences(higher, lower, len(cells))
        return Prediction(self.internals.combine(matrix, _index(labels), "contrast"))


class ReferenceGrid:
    """Every combination of the predictors' values. The named columns vary slowest."""

    def __init__(self, model: Model, of: Columns, by: Columns, at: Mapping[str, Any]) -> None:
        of, by = ([names] if isinstance(names, str) else list(names) for names in (of, by))
        design = model.design
        if design.formula is None:
            raise ValueError("Means and slopes need a formula. For arrays, use predict().")
        self._model, self._named, self._compared = model, [*of, *by], len(of)
        if strangers := [name for name in (*of, *by, *at) if name not in design.predictors]:
            raise ValueError(
                f"{listing(strangers)} is not among the model's columns: "
                f"{listing(list(design.predictors)) or 'none'}."
            )
        if len(set(self._named)) < len(self._named):
            raise ValueError(f"A column is named twice in {listing(self._named)}.")
        self._groups = [name for name in grouping_columns(design) if name in (*of, *by, *at)]
        self._kinds = design.with_groups(self._groups).predictors
        if idle := [name for name in (*of, *by, *at) if name not in self._kinds]:
            raise ValueError(
                f"{listing(idle)} acts only in a group term. Name all of that term's grouping "
                "columns too, with by= or at=."
            )
        self._values = {
            name: _listed(name, at[name]) if name in at else self._usual(name)
            for name in dict.fromkeys([*self._named, *self._kinds])
        }
        self._size = math.prod(map(len, self._values.values()))
        if self._size * design.width > MAX_GRID_ENTRIES:
            raise ValueError(
                f"The categories have {self._size:,} combinations, too many to average over. Hold "
                "some of them at one level with at=."
            )

    def means(self, mean_at: MeanAt) -> Means:
        on_grid = mean_at(_product(self._values), self._groups).internals
        averaged = replace(self._averaged(on_grid, 1.0), inverse=on_grid.inverse)
        return Means(averaged, self._compared, f"mean of {self._model.design.response}")

    def slopes(self, name: str, mean_at: MeanAt) -> Means:
        design = self._model.design
        numbers = [n for n, k in self._kinds.items() if k == NUMBERS and not design.levels(n)]
        if name not in numbers:
            raise ValueError(f"A slope is along a column of numbers: {listing(numbers) or 'none'}.")
        grid = _product(self._values)
        x = grid[name].to_numpy(float)
        step = STEP * np.maximum(self._moments(name)[1], 1e-3 * np.abs(x))
        low, high = x - step, x + step
        ends = pd.concat([grid.assign(**{name: end}) for end in (high, low)], ignore_index=True)
        rows = np.arange(self._size)
        matrix = _differences(rows, rows + self._size, len(ends))
        rises = mean_at(ends, self._groups).internals.combine(matrix, None, "rise")
        # Subtracted before they are scaled, so that what does not change cancels exactly.
        slopes = self._averaged(replace(rises, source=None), 1 / (high - low))
        return Means(slopes, self._compared, f"slope of {design.response} along {name}")

    def _averaged(self, on_grid: Predicted, factors: Any) -> Predicted:
        from scipy import sparse

        cells = _product({name: self._values[name] for name in self._named})
        size, share = self._size, self._size // len(cells)
        entries = np.full(size, 1 / share) * factors, np.arange(size), np.arange(0, size + 1, share)
        labels = _index(cells) if self._named else pd.Index(["overall"])
        dim = self._named[0] if len(self._named) == 1 else "cell"
        found = on_grid.combine(sparse.csr_array(entries), labels, dim)
        # With no noise to share, the averages are a joint distribution in their own right.
        return replace(found, notes=[*self._notes(), *on_grid.notes], source=None)

    def _notes(self) -> list[str]:
        others = {name: own for name, own in self._values.items() if name not in self._named}
        averaged = ", ".join(name for name, own in others.items() if len(own) > 1)
        held = [f"{name} = {_text(own[0])}" for name, own in others.items() if len(own) == 1]
        groupings = self._model.design.groupings
        held += [f"({g.name}) = 0" for g in groupings if not set(g.columns) <= set(self._groups)]
        parts = [f"Averaged over {averaged}."] * bool(averaged)
        parts += [f"At {', '.join(held)}."] * bool(held)
        return [" ".join(parts)] if parts else []

    def _usual(self, name: str) -> list[Any]:
        if levels := self._model.design.levels(name):
            return list(levels)
        if self._kinds[name] in (TEXT, CATEGORIES):  # used only in comparisons
            return sorted(self._model.column(name, f"With no at= for {name}, this").unique())
        mean = self._moments(name)[0]
        if name in self._named:  # an indicator, such as a column of booleans, has two levels
            values = self._model.column(name, f"With no at= for {name}, this").unique()
            if len(values) == 2:
                return sorted(values)
        return [mean]

    def _moments(self, name: str) -> tuple[Any, float]:
        """A column's mean and sd, with repeats counted but not precisions. Dates have no sd."""
        model = self._model
        if self._kinds[name] == NUMBERS and name in model.design.names and not model.weighted:
            factor, j = model.statistics.fixed, model.design.names.index(name)
            return float(factor.mean[j]), float(factor.sd[j])
        purpose = f"The mean of {name}"
        batches = model.batches(purpose)
        counts = np.concatenate(
            [np.ones(len(b)) if b.counts is None else b.counts for b in batches]
        )
        column, shares = model.column(name, purpose), counts / counts.sum()
        if self._kinds[name] != NUMBERS:
            return column.min() + ((column - column.min()) * shares).sum(), math.nan
        values = column.to_numpy(float)
        return shares @ values, math.sqrt(shares @ (values - shares @ values) ** 2)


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


def _product(values: Mapping[str, list[Any]]) -> pd.DataFrame:
    table = pd.DataFrame(index=[0])
    for name, own in values.items():
        table = table.merge(pd.DataFrame({name: own}), how="cross")
    return table


def _index(table: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
