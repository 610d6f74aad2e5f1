"""The levels of a walk or a season: times, as ticks of a clock and as steps from the first."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data.batch import SITE
from linbayes.models.data.times import MAX_GAPS, Calendar, Clock
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.cycles import Cycle
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.related.among import Among

#: Whole ticks; or for a walk of order 1 along numbers, any.
type Ticks = NDArray[Any]

#: Of steps times the length of a difference or a season. A node then takes about a second.
MAX_ENTRIES = 4_000_000

#: Second differences square the rounding. At this many steps it is about 1e-4 in the evidence.
MAX_SECOND_ORDER = 2000

#: Times that agree to so many decimals of a step are one, as 0.1 + 0.2 and 0.3 are.
DECIMALS = 8

#: A walk's precision has 1 / gap beside 1, and at this many steps keeps six digits of that.
MAX_GAP = 1e10


class StepCalendar(Calendar):
    """With the day of the month too, so that ticks can be turned into dates again."""

    def result(self) -> list[Any]:
        return [*super().result(), self.days_of_month[0]]


def takes_any_time(process: Node) -> bool:
    return bool(process.value.get("order") == 1)


def clock_of(process: Node, record: list[Any]) -> Clock:
    name = process.args[0].text
    advice = f"For irregular times, write rw({name}), gp({name}) or s({name}, cyclic=period)."
    unit, zone, time_of_day, day = record
    return Clock(name, unit, zone, time_of_day, None, (), advice, day)


@dataclass(frozen=True)
class DistinctTimes:
    """The evidence for `TimeLevels`."""

    process: Node
    clock: Clock
    ticks: Ticks
    earlier: dict[str, Any] | None
    """The record of a fit that these rows extend."""

    @classmethod
    def of(cls, process: Node, clock: Clock, ticks: Ticks, earlier: Any) -> "DistinctTimes":
        return cls(process, clock, np.unique(ticks), earlier)

    def merge(self, other: "DistinctTimes") -> "DistinctTimes":
        ticks = np.union1d(self.ticks, other.ticks)
        require_few_steps(self.process, len(ticks))
        return replace(self, ticks=ticks)

    def result(self) -> dict[str, Any]:
        none: dict[str, Any] = {"ticks": [], "unfitted": []}
        record = self.earlier or none | {"origin": self.ticks[0].item(), "step": self._step()}
        known = TimeLevels(self.process, self.clock, record)
        steps, first = np.unique(known.steps_of(self.ticks), return_index=True)
        ticks, every = self.ticks[first], steps
        if known.cycle and self.earlier:
            way_out = "Fit all the rows again, with lb.Regression."
            known.cycle.require_phases(ticks, known.fitted_ticks, way_out)
        elif known.cycle:
            known.cycle.require_whole_schedule(ticks)
        if takes_any_time(self.process):
            known.require_no_outlier(ticks)
        else:
            ends = np.append(steps, known.steps)
            require_few_steps(self.process, int(np.ptp(ends)) + 1)
            every = np.arange(ends.min(), ends.max() + 1)
            ticks = record["origin"] + every.astype(np.intp) * record["step"]
        new = ~np.isin(every, known.steps)
        fitted = np.isin(np.append(known.steps, every[new]), [*steps, *known.steps[known.fitted]])
        least = self.process.value.get("period") or self.process.value["order"]
        if (count := len(fitted) if self.process.op == "season" else fitted.sum()) <= least:
            raise ValueError(
                f"{self.process.text} needs at least {least + 1} times, and the rows cover {count}."
            )
        ticks = record["ticks"] + ticks[new].tolist()
        return record | {"ticks": ticks, "unfitted": np.flatnonzero(~fitted).tolist()}

    def _step(self) -> float:
        """That of `AR1`; or if a walk's times are irregular, their median gap."""
        gaps, clock = np.diff(self.ticks), self.clock
        if not len(gaps):
            return 1
        if takes_any_time(self.process):
            gaps = gaps[gaps > 10.0**-DECIMALS * np.quantile(gaps, 0.9, method="lower")]
            if (gaps % 1).any() or gaps.max() >= 2**62:
                return float(np.median(gaps))
        counts = Counter(gaps.astype(np.intp).tolist())
        if takes_any_time(self.process):
            return clock.step(counts, {}) if clock.is_regular(counts) else float(np.median(gaps))
        first = np.unique(gaps, return_index=True)[1][:MAX_GAPS]
        return clock.step(counts, {gaps[i]: clock.show(0, *self.ticks[i : i + 2]) for i in first})


@dataclass(frozen=True)
class TimeLevels:
    process: Node
    clock: Clock
    record: dict[str, Any]

    @cached_property
    def steps(self) -> Array:
        return self.steps_of(np.array(self.record["ticks"]))

    @cached_property
    def fitted(self) -> Mask:
        return np.isin(np.arange(len(self.steps)), self.record["unfitted"], invert=True)

    @property
    def fitted_ticks(self) -> Ticks:
        return np.asarray(np.array(self.record["ticks"])[self.fitted])

    @property
    def cycle(self) -> Cycle | None:
        """Of a season."""
        origin, step = self.record["origin"], self.record["step"]
        return (
            Cycle(self.process, self.clock, origin, step) if self.process.op == "season" else None
        )

    @property
    def size(self) -> int:
        return len(self.record["ticks"])

    @property
    def centre(self) -> float:
        return float(self.steps[self.fitted].mean())

    @property
    def labels(self) -> list[Any]:
        return self.clock.labels(np.array(self.record["ticks"]))

    @property
    def note(self) -> str:
        note = f"In {self.process.text}, a step is {self.clock.span(self.record['step'])}"
        return f"{note}, {self.cycle.description}." if self.cycle else f"{note}."

    def fitted_times(self) -> list[Any]:
        """In order, as values of their column."""
        return self.clock.values(np.sort(self.fitted_ticks))

    def among(self) -> "Among":
        from linbayes.models.related.in_time import Season, SecondOrderWalk, Walk

        if self.process.op == "season":
            return Season(self.steps, self.fitted, self.process.value["period"])
        return (Walk if takes_any_time(self.process) else SecondOrderWalk)(self.steps, self.fitted)

    def steps_of(self, ticks: Ticks) -> Array:
        origin, step = self.record["origin"], self.record["step"]
        if not takes_any_time(self.process) and (off := (ticks - origin) % step != 0).any():
            raise ValueError(
                f"{self.process.text} goes in steps of {self.clock.span(step)} from "
                f"{self.clock.show(0, origin)}, and {self.clock.show(0, ticks[off][0])} is "
                "between two."
            )
        return np.asarray(((ticks - origin) / step).round(DECIMALS) + 0.0)

    def locate(self, ticks: Ticks) -> tuple[Indices, NDArray[np.void]]:
        """Each row's level, or −1; and its site."""
        sites = np.zeros(len(ticks), SITE)
        sites["at"][:, 0] = steps = self.steps_of(ticks)
        if not takes_any_time(self.process) and len(steps):
            self._require_predictable(ticks, steps)
        return pd.Index(self.steps).get_indexer(pd.Index(steps)), sites

    def require_no_outlier(self, later: Ticks) -> None:
        ticks = np.sort([*self.record["ticks"], *later.tolist()])
        if (gaps := np.diff(self.steps_of(ticks))).max(initial=0) > MAX_GAP:
            ends = self.clock.labels(ticks[gaps.argmax() :][:2])
            raise ValueError(
                f"{self.process.text} takes gaps of up to {MAX_GAP:g} steps, but {ends[0]} and "
                f"{ends[1]} are {gaps.max():.2g} apart. Correct a wrong time, or round the times."
            )

    def _require_predictable(self, ticks: Ticks, steps: Array) -> None:
        period = self.process.value.get("period", 1)
        beyond = max(steps.max() - self.steps.max(), self.steps.min() - steps.min())
        if beyond > (most := MAX_ENTRIES // max(period, 3)):
            raise ValueError(
                f"{self.process.text} reaches {most:,} steps past the fit, and a row is "
                f"{beyond:,.0f} away. Are its times in the fit's unit?"
            )
        if self.cycle:
            self.cycle.require_one_wall_clock(ticks)
            self.cycle.require_phases(ticks, self.fitted_ticks, "Leave such rows out.")


def require_few_steps(process: Node, count: int) -> None:
    name, width = process.args[0].text, process.value.get("period") or process.value["order"] + 1
    most, way_out = MAX_ENTRIES // width, f"Take coarser times, or write s({name})."
    if process.op == "season":
        way_out = f"For a pattern that does not drift, write s({name}, cyclic=period)."
    elif process.value["order"] == 2:
        most = MAX_SECOND_ORDER
    if count > most:
        raise ValueError(f"{process.text} takes {most:,} steps, and has {count:,}. {way_out}")
