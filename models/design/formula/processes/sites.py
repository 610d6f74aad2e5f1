"""The levels of a Gaussian process: the distinct sites of each of its copies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data.batch import SITE
from linbayes.models.data.times import refuse_date_codes
from linbayes.models.design.formula.node import Node
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.related.among import Among

#: Each of some hundred nodes factors the kernel of a copy. At this size a fit takes minutes.
MAX_SITES = 1500

#: Of all the copies' kernels together.
MAX_ENTRIES = 10_000_000

#: The squares of distances must stay finite.
MAX_COORDINATE = 1e150

#: Words in a column's name, and the greatest size that such a column has if it is in degrees.
_LATITUDE, _LONGITUDE = (r"\blat\b|latitude", 90), (r"\b(lon|lng|long)\b|longitude", 360)
_PROJECTED = r"\b(k?m|(kilo)?met(re|er)s|mi|miles|ft)\b"

KILOMETRES_PER_DEGREE = 111.2


@dataclass(frozen=True)
class DistinctSites:
    """The evidence for `SiteLevels`."""

    process: Node
    sites: NDArray[np.void]
    could_be_labels: bool
    """Whether `by` is a bare column of whole numbers."""
    multipliers: frozenset[float]
    """A few of its values."""
    earlier: dict[str, Any] | None
    """The record of a fit that these rows extend."""

    @classmethod
    def of(
        cls, process: Node, sites: NDArray[np.void], by: Array | None, earlier: Any
    ) -> "DistinctSites":
        values = np.empty(0) if by is None or process.value["by"].op != "column" else np.unique(by)
        whole = not (earlier or (values % 1).any())
        return cls(process, _distinct(process, sites), whole, frozenset(values[:3]), earlier)

    def merge(self, other: "DistinctSites") -> "DistinctSites":
        return replace(
            self,
            sites=_distinct(self.process, np.append(self.sites, other.sites)),
            could_be_labels=self.could_be_labels and other.could_be_labels,
            multipliers=frozenset(sorted(self.multipliers | other.multipliers)[:3]),
        )

    def result(self) -> dict[str, Any]:
        text, sites = self.process.text, self.sites
        if self.could_be_labels and self.multipliers - {0.0, 1.0}:
            by = self.process.value["by"].text
            raise ValueError(
                f"In {text}, {by} holds whole numbers, which could be labels or amounts. Write "
                f"by=C({by}) for a copy in each level, or by=I({by}) for a coefficient that varies."
            )
        if self.earlier:
            known = SiteLevels(self.process, (), self.earlier)
            sites = np.append(known.sites, sites[known.codes(sites) < 0])
            _distinct(self.process, sites)
        if np.bincount(sites["copy"]).max() < 2:
            raise ValueError(
                f"{text} has no two sites to relate. For one effect each, write (1|g)."
            )
        at = sites["at"][:, : len(self.process.args)]
        _refuse_degrees(self.process, at)
        if len(self.process.args) == 1 and not self.earlier:
            refuse_date_codes(self.process.args[0].text, at[:, 0])
        return {"copies": sites["copy"].tolist(), "at": at.tolist()}


@dataclass(frozen=True)
class SiteLevels:
    process: Node
    copies: Sequence[Any]
    """Their labels, if it has a category as its `by`."""
    record: dict[str, Any]

    @cached_property
    def sites(self) -> NDArray[np.void]:
        return as_sites(np.array(self.record["copies"], np.intp), np.array(self.record["at"]).T)

    @property
    def size(self) -> int:
        return len(self.record["copies"])

    @property
    def labels(self) -> list[Any]:
        """To ten digits, unless it takes all to tell two sites apart."""
        short = self._labels(10)
        return short if len(set(short)) == len(short) else self._labels(17)

    def among(self) -> "Among":
        from linbayes.models.related.matern import Matern

        at = self.sites["at"][:, : len(self.process.args)]
        return Matern(self.sites["copy"], np.ascontiguousarray(at), self.process.value["nu"])

    def codes(self, sites: NDArray[np.void]) -> Indices:
        return _index(self.sites).get_indexer(_index(sites))

    def locate(self, sites: NDArray[np.void]) -> tuple[Indices, NDArray[np.void]]:
        """Each row's level, or −1; and its site."""
        return self.codes(sites), sites

    def _labels(self, digits: int) -> list[str]:
        places = [", ".join(f"{x:.{digits}g}" for x in at) for at in self.record["at"]]
        if not self.copies:
            return places
        pairs = zip(self.record["copies"], places, strict=True)
        return [f"{self.copies[copy]}: {place}" for copy, place in pairs]


def as_sites(copies: Indices | int, coordinates: Sequence[Array] | Array) -> NDArray[np.void]:
    sites = np.zeros(len(coordinates[0]), SITE)
    sites["copy"] = copies
    sites["at"][:, : len(coordinates)] = np.transpose(coordinates) + 0.0  # turns −0 into 0
    return sites


def _refuse_degrees(process: Node, at: Array) -> None:
    """A degree of longitude is shorter than one of latitude, by the cosine of the latitude."""

    def named(words: str, limit: float) -> Iterator[tuple[str, Array]]:
        for arg, values in zip(process.args, at.T, strict=True):
            name = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", arg.text).lower()
            says_so = re.search(words, name) and not re.search(_PROJECTED, name)
            if arg.op == "column" and says_so and np.abs(values).max() <= limit:
                yield arg.text, values

    for (lon, _), (lat, latitudes) in product(named(*_LONGITUDE), named(*_LATITUDE)):
        east = KILOMETRES_PER_DEGREE * np.cos(np.radians(latitudes.mean()))
        raise ValueError(
            f"{process.text} takes distances, but {lon} and {lat} look like degrees. Within a few "
            f"hundred kilometres, write gp(I({east:.4g} * {lon}), I({KILOMETRES_PER_DEGREE} * "
            f"{lat})); over a continent, give the three Cartesian coordinates of each site. If "
            f"they are distances already, write I({lat})."
        )


def _index(sites: NDArray[np.void]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([sites["copy"], *sites["at"].T])


def _distinct(process: Node, sites: NDArray[np.void]) -> NDArray[np.void]:
    """In order; or an error if they are too many."""
    sites = sites[~_index(sites).duplicated()]
    sizes = np.bincount(sites["copy"])
    along = ", ".join(arg.text for arg in process.args[:2])
    way_out = f"write te({along})" if len(process.args) > 1 else f"write rw({along}) or s({along})"
    if sizes.max() > MAX_SITES:
        raise ValueError(
            f"{process.text} takes {MAX_SITES:,} distinct sites in one copy, and has at least "
            f"{sizes.max():,}. Round the coordinates, or {way_out}."
        )
    if sizes @ sizes > MAX_ENTRIES:
        raise ValueError(
            f"In {process.text}, the squares of the copies' numbers of sites may add up to "
            f"{MAX_ENTRIES:,}, and reach {sizes @ sizes:,}. Round the coordinates; or for regular "
            "times, give errors=lb.AR1."
        )
    return sites[np.lexsort([*sites["at"].T[::-1], sites["copy"]])]
