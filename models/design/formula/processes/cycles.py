"""A season's cycle on its clock, and the times at which its pattern would be out of place."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linbayes.models.data.times import UNITS, Clock
from linbayes.models.design.formula.node import Node
from linbayes.models.types import Indices

#: By a clock's unit, the span of which rows often keep to a part, and its length in ticks.
SCHEDULES = {"days": ("week", 7), "months": ("year", 12), "instants": ("day", 86_400_000_000)}

#: Over fewer periods than this, gaps may line up by chance.
MIN_PERIODS = 3


@dataclass(frozen=True)
class Cycle:
    season: Node
    clock: Clock
    origin: int
    step: int

    @property
    def length(self) -> int:
        """In ticks."""
        return int(self.season.value["period"] * self.step)

    @property
    def description(self) -> str:
        length, first = self.clock.span(self.length), self.clock.show(0, self.origin)
        return f"the pattern repeats after {length}, and phase 1 is at {first}"

    def require_phases(self, ticks: Indices, fitted: Indices, way_out: str) -> None:
        """The fixed pattern has no weight for a place in the season that had no rows."""
        if (unseen := ~np.isin(ticks % self.length, fitted % self.length)).any():
            raise ValueError(
                f"No fitted row is at the same place in {self.season.text} as "
                f"{self.clock.show(0, ticks[unseen][0])}, so the model has no weight for it. "
                + way_out
            )

    def require_whole_schedule(self, ticks: Indices) -> None:
        """Business days have five distinct `ticks` a week, but the weekend has its steps too."""
        period, (name, span) = self.season.value["period"], SCHEDULES.get(self.clock.unit, ("", 0))
        if self.length >= span or span % self.step or span % self.length == 0:
            return
        if len(ticks) >= MIN_PERIODS * period and len(np.unique(ticks % span)) == period:
            raise ValueError(
                f"The rows keep to {period} of the {span // self.step} steps of a {name}. A period "
                f"counts the steps between them too, so {self.season.text} would not repeat each "
                f"{name}. Write season({self.season.args[0].text}, {span // self.step})."
            )

    def require_one_wall_clock(self, ticks: Indices) -> None:
        """Once the clocks change, a pattern follows either them or the sun."""
        if self.clock.on_calendar or self.clock.zone is None:
            return
        unit, name = UNITS[self.clock.unit], self.season.args[0].text
        utc = pd.DatetimeIndex(np.append(self.origin, ticks).astype(f"M8[{unit}]"))
        local = utc.tz_localize("UTC").tz_convert(self.clock.zone).tz_localize(None)
        ahead = (local - utc).to_numpy().astype(f"m8[{unit}]").astype(np.intp)
        if (moved := (ahead[1:] - ahead[0]) % self.length != 0).any():
            raise ValueError(
                f"The clocks of {self.clock.zone} change between "
                f"{self.clock.show(0, self.origin, ticks[moved][0])}, which moves "
                f"{self.season.text} against them. For a pattern on the local clock, fit and "
                f"predict with {name}.dt.tz_localize(None); for one that follows the sun, with "
                f"{name}.dt.tz_convert('UTC')."
            )
