"""The moments and quantiles of a model's variables: exact where they can be, and else by draws."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices, Mask
from linbayes.results.user_model.labels import ModelVariables

if TYPE_CHECKING:
    from linbayes.analytic.mixture.drawn import Drawn
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.variables import Named

HEAVY_TAILS = (
    "A mean or an sd is NaN where the tails are too heavy to tell it; use the quantiles. Those are "
    "NaN too where some draws have no value, as under the log of a negative number."
)


class Entries:
    def __init__(self, exact: "ModelExact") -> None:
        self._exact, shown = exact, [v for v in exact.reading.variables if not v.hidden]
        self._variables = [each for each in shown if not each.ragged]
        self._ragged = [each.name for each in shown if each.ragged]
        self.labels = ModelVariables(self._variables)
        #: The entry of the exact posterior at each place, or −1.
        self._index = np.concatenate(
            [np.arange(0), *(exact.places.get(v, np.full(v.size, -1)) for v in self._variables)]
        )
        self._moments = np.tile([[np.nan], [np.nan], [0.0]], len(self._index))
        self._known, self._by_draws = np.zeros(len(self._index), dtype=bool), self._index < 0

    def parameters(self) -> list[int]:
        """The places of all but the deterministics with an entry for each row."""
        rows = {v.shape for v in self._exact.reading.data["observed_data"] if v.size > 1}
        free = [each for each in self._variables if each.free]
        places = [at for v, at in self.labels.places.items() if v in free or v.shape not in rows]
        return list(np.concatenate(places).tolist())

    def are_drawn(self, places: Indices) -> Mask:
        """Of entries whose `moments` have been asked for."""
        return np.asarray(self._by_draws[places])

    def moments(self, places: Indices) -> Array:
        """Rows of means, of sds, and of the means' Monte Carlo errors."""
        new = places[~self._known[places]]
        if len(exact := new[self._index[new] >= 0]):
            poles = self._poles(exact)
            self._moments[:2, exact[poles]] = np.inf
            self._moments[:2, exact[~poles]] = self._exact.moments(self._index[exact[~poles]])
        # Draws also stand in where the nodes fail an exact entry.
        left = new[np.isnan(self._moments[:2, new]).any(axis=0)]
        for own, drawn in self._drawn_at(left):
            known = self._moments[:2, left[own]]
            self._moments[:2, left[own]] = np.where(np.isnan(known), [drawn.mean, drawn.sd], known)
            self._moments[2, left[own]] = np.where(np.isnan(known[0]), drawn.mcse, 0.0)
        self._known[new], self._by_draws[left] = True, True
        return self._moments[:, places]

    def quantile(self, places: Indices, q: Array) -> Array:
        """Shaped (probability, place)."""
        result, exact = np.empty((len(q), len(places))), self._index[places] >= 0
        result[:, exact] = self._exact.quantile(self._index[places[exact]], q)
        for own, drawn in self._drawn_at(places[~exact]):
            result[:, (~exact).nonzero()[0][own]] = drawn.quantile(q)
        return result

    def notes(self) -> list[str]:
        notes, drawing = [], self._exact.drawing
        if drawn := [v for v, at in self.labels.places.items() if self._by_draws[at].any()]:
            count = drawing.count_for(max(each.size for each in drawn))
            notes.append(
                f"Not exact: {listing([each.name for each in drawn])}, from at least {count:,} "
                "independent draws. mcse is a mean's standard error, and an interval's end has "
                "about twice that."
            )
        if np.isnan(self._moments[:2, self._known]).any():
            notes.append(HEAVY_TAILS)
        if self._ragged:
            notes.append(f"Of no fixed shape, so only in draw(): {listing(self._ragged)}.")
        return notes

    def _among(self, places: Indices) -> Iterator[tuple["Named", Mask, Indices]]:
        """Each variable that has some of the places, which of them, and which of its entries."""
        for variable in self._variables:
            at = self.labels.places[variable]
            if (own := np.isin(places, at)).any():
                yield variable, own, places[own] - at[0]

    def _poles(self, places: Indices) -> Mask:
        found, exact = np.zeros(len(places), dtype=bool), self._exact
        for variable, own, entries in self._among(places):
            if not variable.free:
                found[own] = exact.drawing.poles(exact.reading, variable)[entries]
        return found

    def _drawn_at(self, places: Indices) -> Iterator[tuple[Mask, "Drawn"]]:
        exact = self._exact
        for variable, own, entries in self._among(places):
            yield own, exact.drawing.of_variable(exact.reading, variable).take(entries)
