"""What a spline learns from: the distinct values of x for its knots, and the rows for its centre.

Both are kept in bounded memory, and neither depends on the order of the rows or on how they are
split into tables.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.smooths.options import period_of
from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.types import Array

#: So many bins place a row to about 1e-4 of the range, and take a millisecond to merge.
MOST_DISTINCT = 2**16


@dataclass(frozen=True)
class Histogram:
    """Rows by value. Of too many values, those that differ only in their last bits are one bin."""

    values: Array
    """In order, with zeros for those bits."""
    counts: Array
    bits: int

    @classmethod
    def of(cls, x: Array, counts: Array | None, bits: int = 0) -> "Histogram":
        x = x + 0.0  # turns −0 into 0
        if counts is None:
            x, counts = np.sort(x), np.ones(len(x))
        else:
            order = np.argsort(x, kind="stable")  # quick for two runs in order
            x, counts = x[order], counts[order]
        codes = x.view(np.uint64)
        changes = codes[1:] ^ codes[:-1]
        if len(x) > MOST_DISTINCT:
            bits = max(
                bits, int(np.partition(changes, -MOST_DISTINCT)[-MOST_DISTINCT]).bit_length()
            )
        starts = np.append(0, 1 + np.flatnonzero(changes >> bits))
        values = (codes[starts] >> bits << bits).view(float)
        return cls(values, np.add.reduceat(counts, starts), bits)

    def merge(self, other: "Histogram") -> "Histogram":
        x, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        return Histogram.of(x, counts, max(self.bits, other.bits))

    @property
    def middles(self) -> Array:
        return (self.values.view(np.uint64) | (1 << self.bits >> 1)).view(float)


@dataclass(frozen=True)
class SmoothInput:
    """The evidence for a `Spline`."""

    node: Node
    distinct: Array
    rows: Histogram
    dated: bool

    @classmethod
    def of(cls, node: Node, x: Array, counts: Array | None, dated: bool) -> "SmoothInput":
        period = node.value["cyclic"]
        # Over many periods, a bin of x itself could span much of one.
        places = x if isinstance(period, bool) else x % period
        return cls(node, _sampled(x), Histogram.of(places, counts), dated)

    def merge(self, other: "SmoothInput") -> "SmoothInput":
        distinct = _sampled(np.append(self.distinct, other.distinct))
        return SmoothInput(self.node, distinct, self.rows.merge(other.rows), self.dated)

    def result(self) -> dict[str, Any]:
        options, rows = self.node.value, (self.rows.middles, self.rows.counts)
        try:
            period = period_of(options["cyclic"], self.distinct, self.dated)
            over_knots = options.get("in_surface", False)
            return Spline.learn(self.distinct, *rows, options["k"], period, over_knots).record()
        except ValueError as error:
            raise ValueError(f"{self.node.text} {error}.") from None


def _sampled(x: Array) -> Array:
    """The distinct values in order. Of too many, the two ends and those whose hashes are least."""
    x = np.unique(x + 0.0)
    if len(x) <= MOST_DISTINCT:
        return x
    hashes = pd.util.hash_array(x)
    hashes[[0, -1]] = 0
    return x.compress(hashes < np.partition(hashes, MOST_DISTINCT)[MOST_DISTINCT])
