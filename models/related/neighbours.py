"""Areas that resemble those beside them: an intrinsic conditional autoregression.

Sources: Besag, York and Mollié (1991); and for the scaling of each component, Freni-Sterrantino,
Ventrucci and Rue, "A Note on Intrinsic Conditional Autoregressive Models for Disconnected Graphs"
(2018).
"""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linbayes.models.data.columns import counted, listing
from linbayes.models.related.labels import as_table, keys, may_mean_nobody, spellings
from linbayes.models.related.markov import Markov, NullSpace
from linbayes.models.related.relations import Relations
from linbayes.models.types import Array, Indices

#: Each component's constraint is two dense columns of the factor. Maps have a few dozen at most.
MAX_COMPONENTS = 500


class Neighbours(Relations):
    """Which levels are neighbours, for `group_cov`.

    Parameters
    ----------
    pairs
        A table with two columns of levels. A pair may be listed once or twice. An island has a
        row of its own, with itself or nothing as its neighbour.
    """

    kind = "neighbours"
    how_to_add = "An island needs a row that pairs it with itself."

    def __init__(self, pairs: Any) -> None:
        table = as_table(pairs, "Neighbours")
        if table.shape[1] != 2 or not len(table):
            raise ValueError(
                f"Neighbours takes two columns of levels, with a row for each pair, not a table of "
                f"{len(table):,} rows and {table.shape[1]:,} columns. Select those two; or from a "
                "square frame W of 0 and 1, take W.stack().loc[lambda w: w > 0].index.to_frame()."
            )
        columns = table.iloc[:, 0], table.iloc[:, 1]
        sides = [keys(column, "a column of the pairs") for column in columns]
        _refuse_stand_ins(*sides)
        self.labels = {key: text for key, text in spellings(*columns).items() if key}
        ends = np.sort([self._places(side) for side in sides], axis=0).T
        self._pairs = np.unique(ends[(ends[:, 0] >= 0) & (ends[:, 0] != ends[:, 1])], axis=0)

    def __repr__(self) -> str:
        return f"Neighbours({len(self._pairs):,} pairs of {len(self.labels):,} levels)"

    def record(self, place: Indices) -> dict[str, Any]:
        return {"pairs": place[self._pairs].tolist()}

    @staticmethod
    def among(record: dict[str, Any], size: int) -> Markov:
        return Areas(np.array(record["pairs"], dtype=np.intp).reshape(-1, 2), size)


class Areas(Markov):
    """Each component sums to zero, and has variances whose geometric mean is 1."""

    def __init__(self, pairs: Indices, size: int) -> None:
        levels = sparse.eye_array(size, format="csr")
        steps = levels[pairs[:, 0]] - levels[pairs[:, 1]]
        component = connected_components(steps.T @ steps, directed=False)[1]
        _, first, sizes = np.unique(component, return_index=True, return_counts=True)
        if (count := int((sizes > 1).sum())) > MAX_COMPONENTS:
            raise ValueError(
                f"The neighbours fall into {count:,} separate sets, and there may be "
                f"{MAX_COMPONENTS}. Small sets are better a grouping of their own, as in (1|set)."
            )
        members = sparse.eye_array(len(sizes), format="csr")[component]
        null = NullSpace.of(members[:, sizes > 1], first[sizes > 1], np.ones(size, bool))
        rows = sparse.csr_array(sparse.vstack([steps, levels[first[sizes == 1]]]))
        unscaled = Markov(rows, "", null)
        logs = np.bincount(component, np.log(unscaled.variances)) / sizes
        of_rows = np.exp(logs / 2)[np.append(component[pairs[:, 0]], np.flatnonzero(sizes == 1))]
        self._variances: Array = unscaled.variances / np.exp(logs)[component]
        description = (
            f"an intrinsic CAR with sd {{tau}}, on {counted(len(pairs), 'pair')} of neighbours in "
            f"{counted(count, 'connected set')}"
        )
        if islands := len(sizes) - count:
            description += f" and {counted(islands, 'island')}"
        super().__init__(sparse.csr_array(rows * of_rows[:, None]), description, null)

    @cached_property
    def variances(self) -> Array:
        return self._variances


def _refuse_stand_ins(firsts: list[str], seconds: list[str]) -> None:
    """R's lists give an island the neighbour 0, which would join all the islands."""
    rows = Counter(firsts + seconds)
    for label in filter(may_mean_nobody, set(seconds) - set(firsts)):
        beside = [first for first, second in zip(firsts, seconds, strict=True) if second == label]
        if all(rows[each] == 1 for each in beside):
            raise ValueError(
                f"{label!r} is the only neighbour of {listing(beside, 5)}. If it means none, leave "
                "those cells empty; and if it is a level, list one of its pairs both ways."
            )
