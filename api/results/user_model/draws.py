"""Anybody's draws as a PyMC model's own variables, and which of those can be judged."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linbayes.analytic.exact import Integrated
from linbayes.inference.draws import Draws
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices
from linbayes.results.sampled.matching import Matched, Naming, check_axes, match
from linbayes.results.sampled.opening import DrawsLike
from linbayes.results.sampled.renaming import Names
from linbayes.results.user_model.labels import ModelVariables

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.variables import Named

#: A deterministic is computed anew at about this many of the draws.
RECOMPUTED = 200

#: Stored draws may be rounded, to float32 or to a table's six digits. So it may differ by this
#: share of its sd and of its largest value; and by more in this share of draws, as at a step.
MAX_ROUNDED_SDS, MAX_ROUNDED_SHARE, MAX_DIFFERING = 0.05, 1e-5, 0.05


class Given(NamedTuple):
    """A sampler's draws of the model's variables."""

    values: "dict[Named, Array]"
    """Each shaped (chain, draw, entry)."""
    matched: Matched


def read_variables(draws: DrawsLike, variables: "list[Named]", names: Names | None) -> Given:
    table = ModelVariables(variables)
    matched, values = match(draws, table, names), {}
    for each in variables:
        places = table.places[each]
        if 0 < len(lacking := np.setdiff1d(places, matched.places)) < each.size:
            raise ValueError(
                f"The draws hold some entries of {each.name}, and lack "
                f"{listing(table.rows(lacking), 5)}. Give all of a variable's entries, or none."
            )
        if each.size and not len(lacking):
            start = np.searchsorted(matched.places, places[0])
            values[each] = matched.values[..., start : start + each.size]
    return Given(values, matched)


def to_judge(given: Given, exact: "ModelExact") -> tuple[Draws, Integrated, Naming]:
    """The draws that can be judged, the posterior of just those, and their names."""
    reading, (chains, length, _) = exact.reading, next(iter(given.values.values())).shape
    scales = _hyperparameters(given, exact)
    gaussian = [each for each in given.values if each.depends == "affinely"]
    present = np.concatenate([np.arange(0), *(exact.places[each] for each in gaussian)])
    independent = exact.independent(present)
    # An entry that follows from others is worth its own row, but not one for each observation.
    few = (exact.places[v] for v in gaussian if v.free or v.size <= reading.block_size)
    others = np.setdiff1d(np.concatenate([independent, *few]), independent)
    others = others[exact.varies[others]]
    index = np.append(independent, others)
    table = np.concatenate([np.empty((chains, length, 0)), *map(given.values.get, gaussian)], -1)
    draws = Draws(
        table[..., np.searchsorted(present, index)], np.arange(len(index)),
        np.reshape(list(scales.values()), (len(scales), chains, length)).transpose(1, 2, 0),
        np.array(list(scales), dtype=np.intp), given.matched.divergences,
    )  # fmt: skip
    naming = _naming(given, exact, index, list(scales), len(independent) == reading.block_size)
    naming.require_all_read()
    if not naming.names:
        raise ValueError(
            f"The draws hold only {listing([each.name for each in given.values])}, which cannot be "
            f"judged without {listing(naming.unjudged, 5)}. Keep the model's free variables."
        )
    check_axes(draws.series)
    return draws, exact.showing(independent, others), naming


def _hyperparameters(given: Given, exact: "ModelExact") -> dict[int, Array]:
    """The draws of each coordinate's value, where they are there or follow from what is."""
    free = {v: x.reshape(-1, v.size) for v, x in given.values.items() if v.free}
    found = exact.reading.coordinate_values(
        {v.name: x.reshape(-1, *v.shape) for v, x in free.items()}
    )
    own = {
        label: column
        for v, x in free.items()
        if v.depends == "on theta"
        for label, column in zip(v.labels, x.T, strict=True)
    }
    # Its own draws, where it has any, also show a value outside the support.
    columns = (own.get(h.name, found.get(k)) for k, h in enumerate(exact.reading.coordinates))
    return {k: column for k, column in enumerate(columns) if column is not None}


def _naming(
    given: Given, exact: "ModelExact", index: Indices, scales: list[int], spanned: bool
) -> Naming:
    reading, every = exact.reading, [label for each in exact.places for label in each.labels]
    coordinates = [each.name for each in reading.coordinates]
    names = [*(every[j] for j in index), *(coordinates[k] for k in scales)]
    unjudged = [name for k, name in enumerate(coordinates) if k not in scales]
    for each in reading.variables:
        if not spanned and each.name in reading.block_owners and each not in given.values:
            unjudged += each.labels
    place = {label: k for k, label in enumerate(every)}
    order = sorted(names, key=lambda name: place.get(name, len(place)))
    free = {v.name: x.reshape(-1, *v.shape) for v, x in given.values.items() if v.free}
    deterministics = [v for v in given.values if not v.free and not v.hidden]
    follows = recomputed(given, reading, free, deterministics)
    nonlinear = (v for v in given.values if v.depends == "otherwise" and not v.hidden)
    passed_over = tuple(v.name for v in nonlinear if v not in follows)
    contradicted = tuple(v.name for v, agrees in follows.items() if not agrees)
    unused, conflicts = given.matched.unused, given.matched.conflicts
    return Naming(names, order, unjudged, unused, conflicts, passed_over, contradicted)


def recomputed(
    given: Given, reading: "Reading", free: dict[str, Array], chosen: "list[Named]"
) -> "dict[Named, bool]":
    """Whether each chosen variable follows from the `free` ones' draws, if those are all there."""

    def some(rows: Array) -> Array:
        return rows[:: max(len(rows) // RECOMPUTED, 1)]

    if not chosen or (points := reading.points({k: some(x) for k, x in free.items()})) is None:
        return {}
    follows = {}
    with np.errstate(all="ignore"):
        computed = reading.values(points, chosen)
        for each in chosen:
            ours, theirs = 1.0 * computed[each], some(given.values[each].reshape(-1, *each.shape))
            usable = np.isfinite(ours)
            spread = np.ma.filled(np.ma.masked_invalid(ours).std(axis=0), 0.0)
            largest = np.abs(ours).max(where=usable, initial=0.0)
            slack = MAX_ROUNDED_SDS * spread + MAX_ROUNDED_SHARE * largest
            differs = usable & ~(np.abs(ours - theirs) <= slack)
            follows[each] = bool((differs.mean(axis=0) <= MAX_DIFFERING).all())
    return follows
