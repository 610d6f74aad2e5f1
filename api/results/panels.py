"""Whether the rows form a panel whose residuals run in time within each unit.

Independent errors then make the intervals too narrow (Bertrand, Duflo and Mullainathan, "How Much
Should We Trust Differences-in-Differences Estimates?", 2004). A unit is a column that the formula
uses by level, and a time is any other of its columns that `AR1` would take within that unit.
"""

from collections.abc import Iterator
from contextlib import suppress

from linbayes.analytic.exact import Exact
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, Column
from linbayes.models.data.tables import Table
from linbayes.models.data.times import Times
from linbayes.models.model import Model
from linbayes.models.statistics.tally import in_order
from linbayes.results.smooth_rows import SAMPLED_ROWS, likeness, typical_residuals

#: A column with fewer levels is a treatment or the like, and a fit with no other is spared a look.
MIN_UNITS = 4

#: About its own mean, a shorter series has no positive correlation to show.
MIN_TIMES = 4


def panel_notes(model: Model, exact: Exact) -> list[str]:
    """From the first rows alone, and only if they can be read again."""
    design, n_rows = model.design, model.statistics.n_rows
    units = [
        name
        for name in design.predictors
        if MIN_UNITS <= len(design.levels(name) or ()) <= n_rows / MIN_TIMES
    ]
    if not (units and model.sources and len(design.predictors) > 1):
        return []
    with suppress(ValueError, TypeError, OSError):  # a fit prints without its rows
        if (found := next(in_order(model.sources)).rows.beginning(SAMPLED_ROWS)) is None:
            return []
        table, numbers = found
        for times in _panels(table, units, list(design.predictors)):
            residuals = typical_residuals(exact, numbers())
            earlier, later = (residuals[rows] for rows in times.neighbours())
            if r := likeness(earlier * later, float(earlier @ earlier + later @ later) / 2):
                time, unit = times.clock.column, times.clock.by
                return [
                    f"Within each {unit}, residuals that are neighbours in {time} are alike "
                    f"(correlation {r:.2f}), so the intervals may be too narrow. If {time} is "
                    f"time, give errors=lb.AR1({time!r}, by={unit!r})."
                ]
    return []


def _panels(table: Table, units: list[str], names: list[str]) -> Iterator[Times]:
    """Each way to read the rows as series at regular times."""
    for name in names:
        time = table.columns[name]
        if time.kind == CATEGORIES:
            time = Column(name, time.series.astype(object), time.labels)
        if time.kind == TEXT or (time.kind == NUMBERS and (time.numbers() % 1).any()):
            continue
        for unit in units:
            if unit != name:
                with suppress(ValueError):  # the times repeat, or are irregular
                    times = Times.of(time, table.columns[unit])
                    times.step()
                    yield times
