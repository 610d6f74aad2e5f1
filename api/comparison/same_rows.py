"""Whether models were fitted to the same rows, as a comparison needs."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.model import Model
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import EPS, Array
from linbayes.results.user_model import rows as own_rows

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact


class Observed(NamedTuple):
    """What is compared of a model's rows."""

    y: Array
    rounding: Array
    """How far each y may have moved when an offset was taken off and put back."""
    counts: Array
    labels: NDArray[np.object_] | None
    """None if no row was dropped: the tables may then be the same but for their index."""
    columns: dict[int, bytes]
    """A digest of each fixed column that an improper prior concerns."""
    measures: frozenset[str] = frozenset(["continuous"])

    @classmethod
    def of_own(cls, exact: "ModelExact") -> "Observed":
        parts = own_rows.observations(exact)
        y, measures = np.concatenate([v.values for v in parts]), frozenset(v.measure for v in parts)
        return cls(y, np.zeros(len(y)), np.ones(len(y)), None, {}, measures)

    @classmethod
    def of(cls, model: Model) -> "Observed":
        terms = [t for t in model.problem.terms if t.flat or improper_among(t.hyperparameters)]
        digests = {
            int(j): hashlib.blake2b() for t in terms for j in t.index if j < model.design.width
        }
        y, rounding, counts, labels = [], [], [], []
        for batch in model.batches("compare"):
            y.append(np.array(batch.observed))
            rounding.append(EPS * np.abs(batch.with_offset(np.zeros(len(batch)))))
            counts.append(batch.repeats)
            if model.n_dropped and batch.labels is not None:
                labels.append(np.asarray(batch.labels))
            for j, digest in digests.items():
                digest.update((batch.X[:, j] + 0.0).tobytes())  # the sum turns −0 into 0
        every = np.concatenate(labels) if sum(map(len, labels)) == model.statistics.n_rows else None
        columns = {j: digest.digest() for j, digest in digests.items()}
        return cls(
            np.concatenate(y), np.concatenate(rounding), np.concatenate(counts), every, columns
        )


def require_same_rows[Name](
    models: Mapping[Name, Model], rows: Mapping[Name, Observed]
) -> list[str]:
    """Raise if the models' rows differ. Returns a note for each model that cannot be checked."""
    first, notes = next(iter(rows or models)), []
    for name, model in models.items():
        a, b = models[first].statistics.fixed, model.statistics.fixed
        if (a.n_rows, a.n) != (b.n_rows, b.n):
            fault = "different rows"
        elif name in rows:
            fault = _difference(rows[first], rows[name])
        elif set(model.design.offsets) != set(models[first].design.offsets):
            # The factors are of different remainders of the response.
            same = model.design.response == models[first].design.response
            fault = "" if same else "different responses"
            notes.append(
                f"{name!r} was saved without its rows and differs from {first!r} in its offset, so "
                "only the name and the length of their responses could be checked to agree."
            )
        else:  # only the factor is left to judge by
            gaps = np.abs([a.mean[-1] - b.mean[-1], a.sd[-1] - b.sd[-1]])
            same = gaps.max() <= 1e-9 * a.sd[-1] + 1e-14 * abs(a.mean[-1])
            fault = "" if same else "different responses or weights"
        if fault:
            sizes = [
                f"{f.n_rows:,} rows" + f", {f.n:,.0f} with repeats" * (f.n != f.n_rows)
                for f in (a, b)
            ]
            raise _not_comparable(f"{first!r} ({sizes[0]})", f"{name!r} ({sizes[1]})", fault)
    return notes


def require_own_rows[Name](
    own: Mapping[Name, "ModelExact"], fitted: Mapping[Name, Model], rows: Mapping[Name, Observed]
) -> list[str]:
    """As `require_same_rows`, for users' own models."""
    notes = []
    for name in own:
        first, theirs = next(iter(rows.items()))
        ours = rows[name]
        if fault := _difference(theirs, ours):
            a, b = (f"{key!r} ({len(rows[key].y):,} rows)" for key in (first, name))
            raise _not_comparable(a, b, fault)
        for other in (key for key in fitted if key not in rows):
            if fitted[other].statistics.n != len(ours.y):
                raise _not_comparable(repr(other), repr(name), "different rows")
            notes.append(f"{other!r} was saved without its rows, so only their number is checked.")
        if ours.measures != theirs.measures:
            a, b = (" and ".join(sorted(each.measures)) for each in (theirs, ours))
            notes.append(
                f"{first!r} takes the response as {a} and {name!r} as {b}. A probability beside a "
                "density depends on the units of y, so this comparison may mean nothing."
            )
    return list(dict.fromkeys(notes))


def _not_comparable(first: str, second: str, fault: str) -> ValueError:
    return ValueError(
        f"{first} and {second} were fitted to {fault}, so they cannot be compared. Fit every model "
        "to the same response on the same rows, in the same order; drop the rows with a missing "
        "value first."
    )


def _difference(a: Observed, b: Observed) -> str:
    if len(a.y) != len(b.y):
        return "different rows"
    ours, theirs = a.labels, b.labels
    if ours is not None and theirs is not None and not pd.Index(ours).equals(pd.Index(theirs)):
        return "different rows"
    if not np.allclose(a.y, b.y, rtol=1e-14, atol=a.rounding + b.rounding):
        return "different responses"
    return "" if np.array_equal(a.counts, b.counts) else "different counts"


def improper_among(hyperparameters: tuple[Hyperparameter, ...]) -> list[Hyperparameter]:
    """With no `dim`, which says nothing of the prior."""
    return [replace(each, dim=None) for each in hyperparameters if not each.proper]
