"""Additive genetic effects: each is the mean of its parents', plus what inheritance adds.

    uᵢ = (u_sire + u_dam) / 2 + mᵢ,    Var mᵢ = 1 − (A_sire + A_dam) / 4,

where A_i = 1 + F_i is a parent's own variance, and an unknown parent counts as 0 in both.

Sources: Henderson (1976) and Quaas (1976), both in Biometrics 32.
"""

from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.models.data.columns import listing
from linbayes.models.related.labels import as_table, keys, may_mean_nobody, spellings
from linbayes.models.related.markov import Markov
from linbayes.models.related.relations import Relations
from linbayes.models.types import Array, Indices


class Pedigree(Relations):
    """Each individual's parents, for `group_cov`.

    Parameters
    ----------
    table
        Three columns: the individual, one parent and the other. Rows may be in any order, and a
        parent needs no row of its own. An unknown parent is missing, or such as 0 or "NA".
    """

    kind = "pedigree"
    how_to_add = "An individual whose parents are unknown needs a row too."

    def __init__(self, table: Any) -> None:
        frame = as_table(table, "Pedigree")
        if frame.shape[1] != 3 or not len(frame):
            raise ValueError(
                "Pedigree takes three columns, the individual and its two parents, not a table of "
                f"{len(frame):,} rows and {frame.shape[1]:,} columns. Select those three."
            )
        columns = [frame.iloc[:, k] for k in range(3)]
        own, sires, dams = (keys(column, "a column of the pedigree") for column in columns)
        if "" in own:
            raise ValueError(f"Row {frame.index[own.index('')]} of the pedigree has no individual.")
        parents, written = _known_parents(own, sires, dams), spellings(*columns)
        self.labels = {key: written[key] for key in _ancestors_first(parents)}
        pairs = [parents.get(key, ("", "")) for key in self.labels]
        self._parents = np.column_stack([self._places(side) for side in zip(*pairs, strict=True)])

    def __repr__(self) -> str:
        return f"Pedigree({len(self.labels):,} individuals)"

    def record(self, place: Indices) -> dict[str, Any]:
        return {"individuals": place.tolist(), "parents": self._parents.tolist()}

    @staticmethod
    def among(record: dict[str, Any], size: int) -> Markov:
        place, parents = (np.array(record[key], np.intp) for key in ("individuals", "parents"))
        ordered = parents.shape == (size, 2) and (parents < np.arange(size)[:, None]).all()
        if not (ordered and parents.min() >= -1 and np.array_equal(np.sort(place), range(size))):
            raise ValueError("its pedigree is not in order")
        return Kin(place, parents)


class Kin(Markov):
    def __init__(self, place: Indices, parents: Indices) -> None:
        """Individual i is the level at `place`[i], and comes after its `parents`; −1 is unknown."""
        from linbayes.models.related.inbreeding import relationships  # spares importing Numba

        size, (child, side) = len(place), (parents >= 0).nonzero()
        own, self._sampling = relationships(parents)
        self._variances = own[np.argsort(place)]
        halves = np.full(len(child), 0.5), (child, place[parents[child, side]])
        rows = sparse.eye_array(size, format="csr")[place] - sparse.csr_array(halves, (size, size))
        description = "Normal(0, {tau}² times the pedigree's relationship matrix)"
        super().__init__(sparse.csr_array(rows / np.sqrt(self._sampling)[:, None]), description)

    @cached_property
    def variances(self) -> Array:
        return self._variances

    @cached_property
    def log_determinant(self) -> float:
        return -float(np.log(self._sampling).sum())


def _known_parents(own: list[str], sires: list[str], dams: list[str]) -> dict[str, list[str]]:
    """With "" for an unknown one. A mark such as 0 is a name if it has a row."""
    named, parents = set(own), dict[str, list[str]]()
    for each, *given in zip(own, sires, dams, strict=True):
        pair = sorted(p if p in named or not may_mean_nobody(p) else "" for p in given)
        if parents.setdefault(each, pair) != pair:
            raise ValueError(
                f"The pedigree has two rows for {each!r}, with the parents {listing(pair)} and "
                f"{listing(parents[each])}. Is its first column the individual?"
            )
        # A mark for an unknown parent, if taken for a name, would make the founders inbred sibs.
        if pair[0] and pair[0] == pair[1] and (pair[0] not in named or may_mean_nobody(pair[0])):
            raise ValueError(
                f"Both parents of {each!r} are {pair[0]!r}. If that means unknown, leave such "
                "cells empty. If it is an individual that was selfed, it needs a row of its own, "
                "and a name other than 0."
            )
    return parents


def _ancestors_first(parents: dict[str, list[str]]) -> list[str]:
    try:
        return [each for each in TopologicalSorter(parents).static_order() if each]
    except CycleError as error:
        loop = " → ".join(error.args[1])
        raise ValueError(
            f"The pedigree has a loop, in which each is a parent of the next: {loop}."
        ) from None
