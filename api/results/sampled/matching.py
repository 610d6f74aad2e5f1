"""Matching the variables of anybody's draws to the places in a model's table of variables.

A variable's name says which slots it may fill, and its shape and labels choose among those. Axes
are matched by name and entries by label, where those are the model's, and otherwise by position.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from linbayes.inference.arrangement import axes_are_swapped, interleaved_chains
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices
from linbayes.results.sampled.opening import DrawsLike, open_draws
from linbayes.results.sampled.renaming import Names, chains_first, real_array
from linbayes.results.variables import ANY_DIM, Slots, Variables

#: Two variables for one parameter agree if they are this close, which single precision allows.
AGREEMENT = 1e-5

#: By what pandas infers the model's labels to be, how to make other labels the same.
LABEL_TYPES: dict[str, list[Callable[[Any], Any]]] = {
    **{
        kind: [partial(pd.to_datetime, utc=True, format="ISO8601")]
        for kind in ("date", "datetime", "datetime64")
    },
    **{kind: [pd.to_timedelta] for kind in ("timedelta", "timedelta64")},
    **{kind: [pd.to_numeric] for kind in ("integer", "floating")},
}

#: PyMC's name for a variable on the sampler's own scale, such as sigma_log__.
_TRANSFORMED = re.compile(r"(.+)_[a-z0-9-]+__")


class Matched(NamedTuple):
    places: Indices
    """Ascending."""
    values: Array
    """Shaped (chain, draw, place). They are copied, and not judged."""
    divergences: int | None
    unused: tuple[str, ...]
    """The sampler's variables that were not read, and that nobody said to ignore."""
    conflicts: tuple[tuple[str, str], ...]
    """Pairs of variables that stand for one parameter and disagree. The first was read."""


class Naming(NamedTuple):
    """What the draws that are judged are called, and what is not among them."""

    names: list[str]
    """Along `Draws.series`."""
    order: list[str]
    """The same, as a table lists them."""
    unjudged: list[str]
    """The model's parameters that are not in the draws."""
    unused: tuple[str, ...]
    conflicts: tuple[tuple[str, str], ...]
    passed_over: tuple[str, ...] = ()
    """The model's variables that are in the draws, and have no exact distribution."""
    contradicted: tuple[str, ...] = ()
    """The deterministics whose draws are not what the draws of the free variables give."""

    def require_all_read(self) -> None:
        """Refuse a verdict where some parameter's draws may be going unread."""
        if self.conflicts:
            first, second = self.conflicts[0]
            raise ValueError(
                f"{first!r} and {second!r} stand for the same parameter, and their draws disagree. "
                f"Say what else one of them is, or ignore it, as in names={{{second!r}: None}}."
            )
        if self.unused and self.unjudged:
            theirs, ours = self.unused[0], self.unjudged[0].partition("[")[0]
            raise ValueError(
                f"The draws hold {listing(self.unused, 5)}, which would go unread, and lack "
                f"{listing(self.unjudged, 5)}, which would go unjudged. Say what each variable "
                f"stands for, as in names={{{theirs!r}: {ours!r}}}, or ignore it with "
                f"names={{{theirs!r}: None}}. A function there converts one, as in lambda "
                "precision: {'sigma': precision ** -0.5}."
            )

    def require_complete(self, why: str) -> None:
        if self.unjudged:
            raise ValueError(f"{why} The draws lack {listing(self.unjudged)}.")


def match(draws: DrawsLike, variables: Variables, names: Names | None) -> Matched:
    """`names` maps the sampler's variables to the model's, and overrules their own names."""
    given, renamed, divergences = open_draws(draws, names)
    options = _options(list(given), renamed, variables)
    parts: dict[str, tuple[Indices, Array]] = {}
    filled = np.zeros(len(variables.order), dtype=bool)
    # A vector comes after its entries, so that it can stand for those that have no variable.
    for name in sorted(options, key=lambda n: (options[n][0].squared, options[n][0].places.size)):
        whole = options[name][0]
        if whole.places.ndim == 1 and len(rest := whole.places[~filled[whole.places]]):
            options[name].append(Slots(rest, {}, whole.squared))
        parts[name] = _entries(name, given[name], options[name])
        filled[parts[name][0]] = True

    places = np.flatnonzero(filled)
    table = np.empty((*_common_shape(parts), len(places)))
    sources = np.full(len(places), None)
    read, conflicts = set(), []
    for name in sorted(parts, key=lambda name: name not in renamed):
        at, values = np.searchsorted(places, parts[name][0]), parts[name][1]
        for earlier in filter(None, dict.fromkeys(sources[at])):
            both = sources[at] == earlier
            if name in renamed:
                (ours,) = variables.rows(places[at[both][:1]])
                raise ValueError(f"names maps both {earlier!r} and {name!r} to {ours}.")
            if earlier not in renamed:
                read.add(name)
                if not np.allclose(values[..., both], table[..., at[both]], AGREEMENT, 0, True):
                    conflicts.append((earlier, name))
        if (new := ~sources[at].astype(bool)).any():
            table[..., at[new]], sources[at[new]] = values[..., new], name
            read.add(name)
    return Matched(places, table, divergences, unread(given, read), tuple(conflicts))


def unread(given: Iterable[str], read: set[str]) -> tuple[str, ...]:
    return tuple(name for name in given if not {name, _TRANSFORMED.sub(r"\1", name)} & read)


def check_axes(series: Array) -> None:
    _, chains, length = series.shape
    layout = "Draws are shaped (chain, draw, ...), while emcee and Stan put the draw first."
    if axes_are_swapped(series):
        raise ValueError(
            f"The chain and draw axes look swapped: each of these {chains:,} chains of {length:,} "
            f"follows on from the one before. {layout} Use values.swapaxes(0, 1)."
        )
    if period := interleaved_chains(series):
        raise ValueError(
            f"The draws look like {period:,} chains that take turns, or copies with that period. "
            f"{layout} Do not flatten or reshape them, but use values.swapaxes(0, 1)."
        )


def _options(
    given: list[str], renamed: Mapping[str, str], variables: Variables
) -> dict[str, list[Slots]]:
    """For each of the sampler's variables that is the model's, the slots that it may fill."""
    options = {name: own for name in given if (own := variables.slots(renamed.get(name, name)))}
    for theirs, ours in renamed.items():
        if theirs not in options:
            raise ValueError(
                f"names maps {theirs!r} to {ours!r}, which the model does not have. It has "
                f"{listing(variables.names)}, with the entries {listing(variables.parameters)}. "
                f"An example is names={variables.example}."
            )
    if not options:
        raise ValueError(
            f"None of the draws' variables ({listing(given)}) is a variable of the model "
            f"({listing(variables.names)}). Map yours to the model's, as in "
            f"names={variables.example}."
        )
    return options


def _common_shape(parts: Mapping[str, tuple[Indices, Array]]) -> tuple[int, ...]:
    shapes = {values.shape[:2]: name for name, (_, values) in parts.items()}
    if len(shapes) > 1:
        found = ", ".join(f"{name!r} has {shape}" for shape, name in shapes.items())
        raise ValueError(f"All variables must start with the same (chain, draw), but {found}.")
    return next(iter(shapes))


def _entries(name: str, given: Any, options: list[Slots]) -> tuple[Indices, Array]:
    """One variable's places, and its values shaped (chain, draw, place)."""
    axes: dict[str, pd.Index | None] = {}
    if isinstance(given, xr.DataArray):
        given = chains_first(name, given)
        for dim in given.dims[2:]:
            labels = pd.Index(list(given[dim].values), tupleize_cols=False)
            axes[str(dim)] = labels if dim in given.coords else None
    values = real_array(given, repr(name))
    laid_out = [(slots, *_laid_out(name, axes, slots)) for slots in options]
    for slots, places, _ in sorted(laid_out, key=lambda each: not each[2]):  # by label first
        fits = _long_axes(places.shape) == _long_axes(values.shape[2:])
        if fits and values.ndim >= 2 and 0 not in values.shape[:2]:
            # A negative variance stays negative, for the verdict to point out.
            values = np.sign(values) * np.abs(values) ** 0.5 if slots.squared else values
            return places.ravel(), values.reshape(*values.shape[:2], places.size)
    shape = ", ".join(["chain", "draw", *map(str, options[0].places.shape)])
    raise ValueError(
        f"{name!r} must be shaped ({shape}), and not be empty, but its shape is {values.shape}. "
        "For a single chain, use values[None]. To give only some entries, label them or pass each "
        "under its own name."
    )


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _laid_out(name: str, axes: Mapping[str, pd.Index | None], slots: Slots) -> tuple[Indices, bool]:
    """The places, laid out like a variable with these axes; and whether any label was used."""
    places, coords, by_label = slots.places, dict(slots.coords), False
    if coords and set(axes) == set(coords):
        places = places.transpose([list(coords).index(dim) for dim in axes])
        coords = {dim: coords[dim] for dim in axes}
    elif coords and len(axes) != len(coords):  # then axes of one entry have nothing to pair with
        axes = {dim: own for dim, own in axes.items() if own is None or len(own) != 1}
        coords = {dim: own for dim, own in coords.items() if len(own) != 1}
        places = places.squeeze()
    for axis, (dim, own_dim) in enumerate(zip(axes, coords, strict=False)):
        # An axis that was given no labels is numbered, and the model's labels may be numbers.
        if (theirs := axes[dim]) is None or (own_dim not in (dim, ANY_DIM) and _numbered(theirs)):
            continue
        if (positions := _positions(name, theirs, coords[own_dim])) is not None:
            places, by_label = places.take(positions, axis), True
    return places, by_label


def _positions(name: str, theirs: pd.Index, labels: Sequence[Any]) -> Indices | None:
    """Of the draws' labels among the model's; None if they are not the model's.

    xarray and files change the types of labels, so both are converted to one.
    """
    ours, positions = pd.Index(list(labels), tupleize_cols=False), np.full(len(theirs), -1)
    for convert in (*LABEL_TYPES.get(ours.inferred_type, ()), _as_text):
        with suppress(TypeError, ValueError):
            if (positions < 0).any() and (wanted := convert(ours)).is_unique:
                positions = np.maximum(positions, wanted.get_indexer(convert(theirs)))
    if (positions >= 0).all():
        if len(np.unique(positions)) < len(positions):
            raise ValueError(f"{name!r} has the same label twice.")
        return positions
    if (positions < 0).all() or _numbered(theirs) or _numbered(ours):
        return None
    raise ValueError(
        f"{name!r} has the labels {listing(list(_as_text(theirs[positions < 0])))}, which the "
        f"model does not have. Its own are {listing(list(_as_text(ours)))}. Relabel them, or drop "
        "all labels to match by position."
    )


def _numbered(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _as_text(labels: pd.Index) -> pd.Index:
    return pd.Index([each.decode() if isinstance(each, bytes) else str(each) for each in labels])
