"""The curve of a walk, a season or a Gaussian process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.data.batch import Batch, GroupColumn, concatenate
from linbayes.models.data.times import UNITS
from linbayes.models.design.base import Design
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.open_columns import OpenColumns
from linbayes.models.design.formula.processes.sites import SiteLevels, as_sites
from linbayes.models.design.formula.processes.times import TimeLevels, takes_any_time
from linbayes.models.design.formula.state import OPEN_COLUMNS, State, copies_of, process_levels
from linbayes.models.model import Model
from linbayes.models.types import Array, Indices
from linbayes.plots.canvas import POINTS, label
from linbayes.plots.effects import Panel, as_in_the_data
from linbayes.results.posterior import Posterior


class Copy(NamedTuple):
    """A process; or with a category as its `by`, that of one level."""

    name: str
    term: str
    process: Node
    copy: int


def copies(design: Design) -> list[Copy]:
    if not isinstance(design, FormulaDesign):
        return []
    found = []
    for process in design.encoder.formula.processes:
        levels = process_levels(process, design.encoder.state)
        own = levels.copies if isinstance(levels, SiteLevels) else ()
        names = [f"{process.text}[{level}]" for level in own] or [process.text]
        found += [Copy(name, process.text, process, i) for i, name in enumerate(names)]
    return found


def process_panels(
    posterior: Posterior, chosen: Sequence[Copy], rows: Batch | None, left: Array | None, q: Array
) -> dict[str, Panel]:
    """By name. They are predicted together, since each prediction factors every node again."""
    if not chosen:
        return {}
    model = posterior.internals.model
    curves = [_Curve.of(model, each) for each in chosen]
    batches = [curve.rows() for curve in curves]
    bands = posterior._predict(concatenate(batches), False).quantile(q)  # noqa: SLF001
    each = np.hsplit(bands, np.cumsum([len(batch) for batch in batches[:-1]], dtype=int))
    return {c.drawn.name: c.panel(band, rows, left) for c, band in zip(curves, each, strict=True)}


class _Curve(NamedTuple):
    model: Model
    design: FormulaDesign
    drawn: Copy
    levels: TimeLevels | SiteLevels
    grid: Array
    codes: Indices
    """Each place's level, or −1."""

    @classmethod
    def of(cls, model: Model, drawn: Copy) -> "_Curve":
        assert isinstance(model.design, FormulaDesign)
        levels = process_levels(drawn.process, model.design.encoder.state)
        return cls(model, model.design, drawn, levels, *_grid(levels, drawn.copy))

    @property
    def shares_the_intercept(self) -> bool:
        """Nothing then tells its level from the intercept, and their sum is far better known."""
        return isinstance(self.levels, SiteLevels) and self.drawn.process.value["by"] is None

    def rows(self) -> Batch:
        """With no other term's effects."""
        X, count = _fixed_part(self.design, self.drawn.process, self.grid), len(self.grid)
        if self.shares_the_intercept:
            X += self.model.statistics.fixed.mean[: self.design.width]
        sites, groups = as_sites(self.drawn.copy, [self.grid]), []
        for grouping in self.design.groupings:
            own = grouping.name == self.drawn.term
            codes = self.codes if own else np.zeros(count, np.intp)
            values, size = np.full(count, float(own)), len(grouping.levels)
            groups.append(GroupColumn(codes, values, size, sites if grouping.along else None))
        return Batch(X, groups=tuple(groups))

    def panel(self, band: Array, rows: Batch | None, left: Array | None) -> Panel:
        process, state = self.drawn.process, self.design.encoder.state
        varies = process.value["by"] is not None and copies_of(process, state) is None
        (known,) = np.nonzero(self.codes >= 0)
        at, partial = np.empty(0, np.intp), None
        if rows is not None:
            places = np.full(self.levels.size, -1)
            places[self.codes[known]] = known
            place = [grouping.name for grouping in self.design.groupings].index(process.text)
            at = places[rows.groups[place].codes]
            at, left = at[at >= 0], None if left is None else left[at >= 0]
        if self.shares_the_intercept:
            band = band - band[1, at if len(at) else known].mean()
        if left is not None and not varies:
            partial = left + band[1, at]
        title, height = label(self.drawn.name), f"effect on {self.design.response}"
        if isinstance(self.levels, TimeLevels) and _lacks_open_columns(process, state):
            title += ", without its " + ("fixed pattern" if process.op == "season" else "trend")
        if varies:
            height = f"coefficient of {process.value['by'].text}"
        grid = _on_the_axis(self.levels, state, self.grid)
        return Panel(process.args[0].text, height, title, grid, band, grid[at], partial)


def _grid(levels: TimeLevels | SiteLevels, copy: int) -> tuple[Array, Indices]:
    """The levels' places in order, with more between them if there can be; and each one's level."""
    if isinstance(levels, TimeLevels):
        places, codes = levels.steps, np.arange(levels.size)
    else:
        (codes,) = np.nonzero(levels.sites["copy"] == copy)
        places = levels.sites["at"][codes, 0]
    if isinstance(levels, SiteLevels) or takes_any_time(levels.process):
        even, gap = np.linspace(places.min(), places.max(), POINTS, retstep=True)
        if isinstance(levels, TimeLevels) and levels.clock.unit != "numbers":
            step = levels.record["step"]  # a month or a day has no parts on the axis
            even = np.unique(np.round(even * step)) / step
        sides = _nearest(np.sort(places), even)
        apart = np.abs(even[:, None] - sides).min(axis=1) > gap / 2
        if isinstance(levels, TimeLevels):  # the band would bulge between one step and the next
            apart &= np.ptp(sides, axis=1) > 1
        places = np.append(places, even[apart])
        codes = np.append(codes, np.full(apart.sum(), -1))
    order = np.argsort(places)
    return places[order], codes[order]


def _nearest(known: Array, values: Array) -> Array:
    """Those on either side of each value."""
    after = known.searchsorted(values)
    return known.take(np.column_stack([after - 1, after]), mode="clip")


def _fixed_part(design: FormulaDesign, process: Node, grid: Array) -> Array:
    """What its prior leaves open, and the constant part of a coefficient that varies."""
    X, state, by = np.zeros((len(grid), design.width)), design.encoder.state, process.value["by"]
    for term in design.terms:
        if term.name == process.text:
            own = OpenColumns(process, **state[OPEN_COLUMNS][process.text])
            X[:, term.columns] = own.columns(np.array([grid, np.ones(len(grid))])).T
        elif by is not None and term.factors == {by.text} and not copies_of(process, state):
            X[:, term.columns] = 1.0
    return X


def _lacks_open_columns(process: Node, state: State) -> bool:
    """Whether other terms hold its line or its pattern. The intercept may hold its level."""
    needed = set(OpenColumns.all_of(process, 0.0).fields) - {"level"}
    return not needed <= set(state[OPEN_COLUMNS][process.text]["fields"])


def _on_the_axis(levels: TimeLevels | SiteLevels, state: State, places: Array) -> Any:
    if isinstance(levels, SiteLevels):
        return as_in_the_data(levels.process, state, places)
    ticks, unit = levels.record["origin"] + places * levels.record["step"], levels.clock.unit
    if unit == "numbers":
        return ticks
    whole = np.round(ticks).astype(np.int64)
    if unit.startswith("durations"):
        return whole.astype(f"m8[{UNITS[unit]}]") / np.timedelta64(1, "D")
    return whole.astype(f"M8[{UNITS[unit]}]")
