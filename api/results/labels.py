"""Names and coordinates for arrays over a model's weights and scales."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.arguments import as_names
from linbayes.models.data.columns import listing
from linbayes.models.model import Model
from linbayes.models.priors.fixed.by_name import as_vector, snapshot
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    import xarray as xr

#: ArviZ's default interval.
CI_PROB = 0.89

#: The axes of results with up to this many weights are kept for the next model.
MAX_REMEMBERED = 1000

#: Each variable's name, with its own dimension and that one's labels if it has one.
type Axes = tuple[tuple[str, tuple[str, tuple[str, ...]] | None], ...]

#: A number for each weight, by position or by name.
type WeightsLike = ArrayLike | Mapping[str, float]

#: One linear combination of the weights, or several by label or by row.
type Contrasts = WeightsLike | Mapping[str, WeightsLike] | pd.DataFrame


class Labels:
    """Arrays come with the weights, or the prior's scales, along their last axis."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def coef_names(self) -> tuple[str, ...]:
        return self._model.design.coef_names

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self._model.problem.hyperparameters

    @cached_property
    def coef(self) -> pd.Index:
        return pd.Index(self.coef_names, dtype=object, name="coef")

    @cached_property
    def scale_order(self) -> Indices:
        """The prior's scales in the order in which results show them."""
        scales = self.hyperparameters
        ranks = [
            (2 if t.groupings else 1, t.groupings)
            for t in self._model.problem.terms
            for _ in t.hyperparameters
        ]
        ranks += [(0, ())] * (len(scales) - len(ranks))

        def rank(k: int) -> tuple[int, bool, tuple[int, ...]]:
            """The noise's come first, then the fixed weights', then the groupings', sds first."""
            return ranks[k][0], not scales[k].is_scale, ranks[k][1]

        return np.array(sorted(range(len(scales)), key=rank), dtype=np.intp)

    @cached_property
    def parameters(self) -> list[str]:
        """ArviZ's row labels: the weights, then the scales in `scale_order`."""
        return self.rows(range(len(self.coef_names)))

    def rows(self, weights: Iterable[int]) -> list[str]:
        """As `parameters`, with only some of the weights."""
        scales = (str(self.hyperparameters[k]) for k in self.scale_order)
        return [*(f"w[{self.coef_names[j]}]" for j in weights), *scales]

    @cached_property
    def variables(self) -> dict[str, tuple[int | list[int], pd.Index | None]]:
        """For each variable of scales, its place among them, and its coordinate if it has one."""
        scales = self.hyperparameters
        found: dict[str, tuple[int | list[int], pd.Index | None]] = {}
        for name in dict.fromkeys(scales[k].name for k in self.scale_order):
            places = [int(k) for k in self.scale_order if scales[k].name == name]
            labels = [scales[k].label for k in places]
            if labels[0] is None:
                found[name] = places[0], None
            else:
                found[name] = places, pd.Index(labels, dtype=object, name=scales[places[0]].dim)
        return found

    @cached_property
    def weight_places(self) -> dict[str, Sequence[int]]:
        """The weights that a row label, a coefficient, a term or a grouping covers."""
        design, statistics = self._model.design, self._model.statistics
        known: dict[str, Sequence[int]] = {term.name: term.columns for term in design.terms}
        for smooth in design.smooths:
            known[smooth.name] = smooth.columns
            known[smooth.term] = [
                j for s in design.smooths if s.term == smooth.term for j in s.columns
            ]
        for i, grouping in enumerate(design.groupings):
            own = statistics.group_positions(i).tolist()
            known[grouping.name] = known[f"({grouping.name})"] = own
        known |= {f"w[{name}]": own for name, own in known.items()}
        for j, name in enumerate(self.coef_names):
            known[name] = known[f"w[{name}]"] = [j]
        return known

    @cached_property
    def places(self) -> dict[str, Sequence[int]]:
        """What each name covers, among the weights and then the prior's scales.

        A variable's name is the variable's, so a column that is called sigma is ``w[sigma]``.
        """
        n_coef = self._model.statistics.n_coef
        known = self.weight_places | {"w": range(n_coef)}
        known |= {str(scale): [n_coef + k] for k, scale in enumerate(self.hyperparameters)}
        known |= {
            name: (n_coef + np.ravel(at)).tolist() for name, (at, _) in self.variables.items()
        }
        return known

    def select(self, names: str | Sequence[str], argument: str) -> list[int]:
        """The `places` of some names, each once."""
        design, known = self._model.design, self.places
        wanted = as_names(names)
        if not wanted or not set(wanted) <= set(known):
            choices = [
                *dict.fromkeys(t.name for t in design.terms),
                *(g.name for g in design.groupings),
                *self.variables,
            ]
            raise ValueError(
                f"{argument} takes some of {listing(choices)}, or the labels of a summary's rows, "
                f"not {names!r}."
            )
        return list(dict.fromkeys(place for name in wanted for place in known[name]))

    def joined(self, weights: Array, scales: Array) -> Array:
        """One array along `parameters`."""
        return np.concatenate([weights, scales[..., self.scale_order]], axis=-1)

    def dataset(
        self, weights: Array, scales: Array, leading: Mapping[str, ArrayLike] | None = None
    ) -> "xr.Dataset":
        """`w` along `coef`, and each scale. `leading` holds the coordinates of earlier axes."""
        values = {name: np.array(scales[..., at]) for name, (at, _) in self.variables.items()}
        values = {"w": np.array(weights), **values}
        of_scales = tuple(
            (name, None if index is None else (str(index.name), tuple(index)))
            for name, (_, index) in self.variables.items()
        )
        axes = ("w", ("coef", self.coef_names)), *of_scales
        if leading or weights.size > MAX_REMEMBERED:
            return _dataset(values, axes, leading or {})
        return _blank(axes).copy(data=values)

    def vector(self, values: Array) -> "xr.DataArray":
        """Along `coef`."""
        make = _blank_vector if len(values) <= MAX_REMEMBERED else _blank_vector.__wrapped__
        return make(self.coef_names).copy(deep=False, data=np.array(values))

    def covariance(self, values: Array) -> "xr.DataArray":
        """Along `coef` and `coef2`."""
        import xarray as xr

        coords = {dim: self.coef.rename(dim) for dim in ("coef", "coef2")}
        return xr.DataArray(values, coords, tuple(coords), "cov")

    def tree(self, weights: Array, scales: Array) -> "xr.DataTree":
        """Draws shaped (chain, draw, ...) as a tree with a `posterior` group."""
        import xarray as xr

        leading = {"chain": np.arange(weights.shape[0]), "draw": np.arange(weights.shape[1])}
        return xr.DataTree.from_dict({"posterior": self.dataset(weights, scales, leading)})


def _dataset(
    values: Mapping[str, Array], axes: Axes, leading: Mapping[str, ArrayLike]
) -> "xr.Dataset":
    import xarray as xr

    coords = {axis[0]: pd.Index(axis[1], dtype=object) for _, axis in axes if axis}
    dims = {name: (*leading, *(axis[:1] if axis else ())) for name, axis in axes}
    return xr.Dataset({name: (dims[name], values[name]) for name in dims}, {**leading, **coords})


@lru_cache(maxsize=16)
def _blank(axes: Axes) -> "xr.Dataset":
    """To copy from: xarray takes a quarter as long to build a dataset as a small fit takes."""
    return _dataset({name: np.zeros(len(axis[1]) if axis else ()) for name, axis in axes}, axes, {})


@lru_cache(maxsize=16)
def _blank_vector(names: tuple[str, ...]) -> "xr.DataArray":
    return _blank.__wrapped__((("w", ("coef", names)),))["w"].rename(None)


def contrast_matrix(coefficients: Contrasts, names: Sequence[str]) -> tuple[Array, list[Hashable]]:
    """One contrast or several, by position or by name, as a matrix and its rows' labels."""
    written: object = coefficients
    if isinstance(written, pd.DataFrame):
        written = {label: row.dropna() for label, row in written.iterrows()}
    given = snapshot(written, "A contrast")
    rows: Mapping[Any, Any] = {0: given}
    if isinstance(given, dict):
        rows = given if any(not isinstance(v, float) for v in given.values()) else rows
    elif np.ndim(given) == 2:
        rows = dict(enumerate(given))
    return np.array([as_vector(row, names, "A contrast", 0.0) for row in rows.values()]), list(rows)


def probabilities(q: float | Sequence[float] | Array) -> tuple[Array, dict[str, Array]]:
    """`q` as a vector, and the coordinate that results get if it was one already."""
    values = np.asarray(q, dtype=float)
    if values.ndim > 1 or not np.all((values >= 0) & (values <= 1)):
        raise ValueError(f"q must be a probability between 0 and 1, or a list of them, not {q!r}.")
    return np.atleast_1d(values), {"quantile": values} if values.ndim else {}


def interval(ci_prob: float) -> tuple[Array, list[str]]:
    """The probabilities of an equal-tailed interval's ends, and ArviZ's names for them."""
    if not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
        raise ValueError(f"ci_prob must be between 0 and 1, such as 0.9, not {ci_prob!r}.")
    percent = f"{100 * ci_prob:.10g}"
    return np.array([1 - ci_prob, 1 + ci_prob]) / 2, [f"eti{percent}_lb", f"eti{percent}_ub"]
