"""Matching a sampler's draws to a PyMC model's own variables."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from linbayes.analytic.exact import Integrated
from linbayes.inference.draws import Draws
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices
from linbayes.results.sampled import opening
from linbayes.results.sampled.opening import DrawsLike, Naming
from linbayes.results.sampled.renaming import Names, PlainNames, chains_first, real_array

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.variables import Named

#: By what pandas infers the model's labels to be, how to make other labels the same.
LABEL_TYPES: dict[str, list[Callable[[Any], Any]]] = {
    **{
        kind: [partial(pd.to_datetime, utc=True, format="ISO8601")]
        for kind in ("date", "datetime", "datetime64")
    },
    **{kind: [pd.to_timedelta] for kind in ("timedelta", "timedelta64")},
    **{kind: [pd.to_numeric] for kind in ("integer", "floating")},
}

#: A deterministic is computed anew at about this many of the draws.
RECOMPUTED = 200

#: Stored draws may be rounded, to float32 or to a table's six digits. So it may differ by this
#: share of its sd and of its largest value; and by more in this share of draws, as at a step.
MAX_ROUNDED_SDS, MAX_ROUNDED_SHARE, MAX_DIFFERING = 0.05, 1e-5, 0.05


class Given(NamedTuple):
    """A sampler's draws of the model's variables."""

    values: "dict[Named, Array]"
    """Each shaped (chain, draw, entry)."""
    divergences: int | None
    unused: tuple[str, ...]


def read_variables(draws: DrawsLike, variables: "list[Named]", names: Names | None) -> Given:
    given, names, divergences = opening.open_draws(draws, names)
    known = {each.name: each for each in variables}
    given, names = _gathered(given, names, variables)
    opening.check_names(names, known.__contains__, listing(list(known)))
    sources = {name: name for name in given if name in known and name not in names}
    for theirs, ours in names.items():
        if ours is not None:
            if sources.get(ours) in names:
                raise ValueError(f"names maps both {sources[ours]!r} and {theirs!r} to {ours}.")
            sources[ours] = theirs
    if not sources:
        raise ValueError(
            f"None of the draws' variables ({listing(list(given))}) is a variable of the model "
            f"({listing(list(known))}). Map yours to the model's, as in "
            f"names={{'yours': {variables[0].name!r}}}."
        )
    arrays = {
        theirs: _entries(theirs, given[theirs], known[ours]) for ours, theirs in sources.items()
    }
    opening.common_shape(arrays)
    values = {each: arrays[sources[each.name]] for each in variables if each.name in sources}
    unused = opening.unread([name for name in given if name not in names], set(arrays))
    return Given(values, divergences, unused)


def match(given: Given, exact: "ModelExact") -> tuple[Draws, Integrated, Naming]:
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
        np.array(list(scales), dtype=np.intp), given.divergences, given.unused,
    )  # fmt: skip
    naming = _naming(given, exact, index, list(scales), len(independent) == reading.block_size)
    if not naming.names or (given.unused and naming.unjudged):
        raise _incomplete(given, naming)
    opening.check_axes(draws.series)
    return draws, exact.showing(independent, others), naming


def _gathered(
    given: dict[str, Any], names: PlainNames, variables: "list[Named]"
) -> tuple[dict[str, Any], PlainNames]:
    """With entries that come one by one, under labels such as u[a], joined into their variable."""
    given, names = dict(given), dict(names)
    sources = {names.get(theirs, theirs): theirs for theirs in given}
    for each in variables:
        if each.shape and any(str(ours).startswith(f"{each.name}[") for ours in sources):
            lacking = [label for label in each.labels if label not in sources]
            if not lacking and each.name not in sources:
                own = [sources[label] for label in each.labels]
                single = replace(each, shape=(), coords={})
                parts = {theirs: _entries(theirs, given.pop(theirs), single) for theirs in own}
                shape = opening.common_shape(parts)
                given[each.name] = np.dstack(list(parts.values())).reshape(*shape, *each.shape)
                names = {theirs: ours for theirs, ours in names.items() if theirs not in parts}
            elif 0 < len(lacking) < each.size:
                raise ValueError(
                    f"The draws hold some entries of {each.name}, and lack {listing(lacking, 5)}. "
                    "Give all of a variable's entries, or none."
                )
    return given, names


def _entries(name: str, values: Any, variable: "Named") -> Array:
    """Axes are matched by name and entries by label, where those are the model's."""
    if isinstance(values, xr.DataArray):
        values = chains_first(name, values)
        if set(values.dims[2:]) == set(variable.coords):
            values = values.transpose("chain", "draw", *variable.coords)
        for dim, (own_dim, ours) in zip(values.dims[2:], variable.coords.items(), strict=False):
            theirs = pd.Index(list(values[dim].values), tupleize_cols=False)
            # An axis that was given no labels is numbered, and the model's labels may be numbers.
            numbered = dim not in values.coords or (
                dim != own_dim and theirs.equals(pd.RangeIndex(len(theirs)))
            )
            if not numbered and (places := _places(theirs, ours)) is not None:
                values = values.isel({dim: places})
    array = real_array(values, repr(name))
    found, expected = ([n for n in own if n != 1] for own in (array.shape[2:], variable.shape))
    if array.ndim < 2 or found != expected or 0 in array.shape[:2]:
        shape = ", ".join(["chain", "draw", *map(str, variable.shape)])
        raise ValueError(
            f"{name!r} must be shaped ({shape}), and not be empty, but its shape is {array.shape}. "
            "For a single chain, use values[None]."
        )
    return array.reshape(*array.shape[:2], variable.size)


def _places(theirs: pd.Index, labels: tuple[Any, ...]) -> Indices | None:
    """Of each of the model's labels among the draws', if those are the same in some order.

    xarray and files change the types of labels, so both are converted to one.
    """
    ours = pd.Index(list(labels), tupleize_cols=False)
    for convert in (*LABEL_TYPES.get(ours.inferred_type, ()), _as_text):
        with suppress(TypeError, ValueError):
            given, wanted = convert(theirs), convert(ours)
            if given.is_unique and wanted.is_unique and set(given) == set(wanted):
                return np.asarray(given.get_indexer(wanted))
    return None


def _as_text(labels: pd.Index) -> pd.Index:
    return pd.Index([each.decode() if isinstance(each, bytes) else str(each) for each in labels])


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
    follows = _recomputed(given, reading)
    nonlinear = (v for v in given.values if v.depends == "otherwise" and not v.hidden)
    passed_over = tuple(v.name for v in nonlinear if v not in follows)
    contradicted = tuple(v.name for v, agrees in follows.items() if not agrees)
    return Naming(names, order, unjudged, passed_over, contradicted)


def _recomputed(given: Given, reading: "Reading") -> "dict[Named, bool]":
    """Whether each deterministic follows from the free variables, if all of those are given."""
    flat = {v: x.reshape(-1, *v.shape) for v, x in given.values.items()}
    some = {v: x[:: max(len(x) // RECOMPUTED, 1)] for v, x in flat.items()}
    deterministics = [v for v in some if not v.free and not v.hidden]
    free = {v.name: x for v, x in some.items() if v.free}
    if not deterministics or (points := reading.points(free)) is None:
        return {}
    follows = {}
    with np.errstate(all="ignore"):
        computed = reading.values(points)
        for each in deterministics:
            ours, theirs = 1.0 * computed[each], some[each]
            usable = np.isfinite(ours)
            spread = np.ma.filled(np.ma.masked_invalid(ours).std(axis=0), 0.0)
            slack = MAX_ROUNDED_SDS * spread + MAX_ROUNDED_SHARE * np.abs(ours).max(
                where=usable, initial=0.0
            )
            differs = usable & ~(np.abs(ours - theirs) <= slack)
            follows[each] = bool((differs.mean(axis=0) <= MAX_DIFFERING).all())
    return follows


def _incomplete(given: Given, naming: Naming) -> ValueError:
    if given.unused:
        return opening.going_unread(
            given.unused, naming.unjudged, naming.unjudged[0].partition("[")[0]
        )
    return ValueError(
        f"The draws hold only {listing([each.name for each in given.values])}, which cannot be "
        f"judged without {listing(naming.unjudged, 5)}. Keep the model's free variables."
    )
