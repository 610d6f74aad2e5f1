"""A variable of a PyMC model at other values of its `pm.Data`, with the fitted parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort

from linbayes.models.data.columns import listing
from linbayes.models.pymc.reading import source
from linbayes.models.pymc.reading.graphs.graph import Variable, kind
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.pymc.reading.refusals import family
from linbayes.models.pymc.reading.rows.likelihood import Likelihood
from linbayes.models.types import Array

BY_PYMC = "Give posterior.draw() to pm.sample_posterior_predictive."

#: What PyTensor raises where arrays do not fit together.
MISFITS = ValueError, TypeError, IndexError, AssertionError

#: Rows are compared this far from the hyperparameters' start, where a slope is seldom left at 0.
NUDGE = 0.1


class Target:
    """What is to be predicted: an observed variable, its location, or a deterministic."""

    def __init__(
        self, reading: Reading, name: str | None, new: Mapping[str, Any], noise: bool
    ) -> None:
        self._reading, model = reading, reading.model
        _require_data(reading, list(new))
        variable = _chosen(reading, name)
        self.name: str = variable.name
        self.likelihood, expressions = _expressions(reading, variable, noise)
        self._data = {model[key]: _constant(reading, key, value) for key, value in new.items()}
        used = source.used_by_value(expressions, model.value_vars)
        self._kept = [v for v in model.data_vars if v in used and v not in self._data]
        if new:
            self._require_fitted_meaning(variable, expressions)
        #: Its variables are the likelihood's leaves, or with no likelihood the target itself.
        self.reading = self.showing(expressions)
        shapes = [each.shape for each in self.reading.variables]
        try:
            self.shape = self.likelihood.shape(shapes) if self.likelihood else shapes[0]
        except ValueError as error:
            raise self._misfit(error) from error
        if not new and variable in model.observed_RVs:
            (self.shape,) = (v.shape for v in reading.data["observed_data"] if v.name == self.name)
        self.notes = self._notes(expressions) if new else []

    def showing(self, expressions: Sequence[Variable]) -> Reading:
        """Any expressions, at the new data."""
        try:
            return self._reading.showing(expressions, self._data)
        except MISFITS as error:
            raise self._misfit(error.__cause__ or error) from error

    @property
    def gaussian(self) -> tuple[Reading, Reading] | None:
        """Readings that show its mean and the variance of its noise, if it is Gaussian given θ."""
        if self.likelihood and self.likelihood.family != "Normal":
            return None
        mean, *sd = self.reading.variables
        if mean.depends == "otherwise" or any(each.depends != "on theta" for each in sd):
            return None
        noise = sd[0].broadcast_to(self.shape) ** 2 if sd else pt.zeros(self.shape)
        return self.reading.showing([mean.broadcast_to(self.shape)]), self.reading.showing([noise])

    def _misfit(self, error: BaseException) -> ValueError:
        kept = [v.name for v in self._kept if v.ndim]
        others = f"Give {listing(kept)} too, if it has rows. " if kept else ""
        return ValueError(
            f"{self.name} cannot be evaluated at the new data: "
            f"{str(error).partition(chr(10))[0].strip().rstrip('.')}. {others}Every array with a "
            "row for each observation must be a pm.Data, and an index must be of a fitted level."
        )

    def _require_fitted_meaning(self, variable: Variable, expressions: list[Variable]) -> None:
        """The posterior of a variable that is drawn anew for other data says nothing of it."""
        model, changed = self._reading.model, set(self._data)
        parents = set(model.basic_RVs) - {variable}
        for rv in parents.intersection(ancestors([variable], parents)):
            given = rv in model.observed_RVs and changed & {*ancestors([model.rvs_to_values[rv]])}
            if not given and (own := changed.intersection(ancestors([rv]))):
                raise ValueError(
                    f"{self.name} depends on {rv.name}, whose own distribution or shape depends on "
                    f"{own.pop().name}, so its fitted values need not hold for new data. {BY_PYMC}"
                )
        if not changed & source.used_by_value(expressions, model.value_vars):
            raise ValueError(
                f"{self.name} does not depend on {listing(sorted(v.name for v in changed))}."
                + f" Its data are {listing([v.name for v in self._kept])}." * bool(self._kept)
            )
        indices = [
            index
            for node in toposort(expressions)
            if "Subtensor" in kind(node) or kind(node) == "Index"
            for index in node.inputs[1:]
        ]
        for data in changed.intersection(ancestors(indices)):
            if self._data[data].data.min() < 0 <= self._reading.held[data].data.min():
                raise ValueError(
                    f"{data.name} is an index and has a negative value, as pandas gives to a level "
                    "that it has not seen. The model has an effect for the fitted levels alone."
                )

    def _notes(self, expressions: list[Variable]) -> list[str]:
        """On what `pm.set_data` does as well, and users seldom mean."""
        notes = []
        if kept := [v.name for v in self._kept if v.ndim]:
            notes.append(f"Not in the new data, and so as in the fit: {listing(kept)}.")
        if not _is_row_by_row(self._reading, expressions, list(self._data), self._kept):
            notes.append(
                f"A row of {self.name} depends on its place or on other rows, as under a mean, a "
                "cumsum or an effect for each row, and the new rows took the place of the fitted "
                "ones. Give a series from its start. Centre and scale outside the model."
            )
        return notes


def _is_row_by_row(
    reading: Reading, expressions: list[Variable], changed: list[Variable], kept: list[Variable]
) -> bool:
    """Whether some fitted rows, each given alone, have the values that they had among the rest."""
    rng = np.random.default_rng(0)
    w = rng.normal(size=(1, reading.block_size))
    point = reading.join(w, reading.start + NUDGE * rng.normal(size=(1, reading.n_others)))
    fitted = {v: reading.held[v].data for v in (*changed, *kept) if v.ndim}

    def values(data: Mapping[Variable, Variable]) -> list[Array]:
        return [x[0] for x in reading.showing(expressions, data).values(point).values()]

    def agrees(row: int, count: int) -> bool:
        one = slice(row, row + 1)
        data = {v: _constant(reading, v.name, x[one]) for v, x in fitted.items() if len(x) == count}
        expected = (x[*(one if n == count else slice(None) for n in x.shape)] for x in whole)
        try:
            found = values(data)
        except MISFITS:
            return False
        pairs = zip(found, expected, strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, equal_nan=True) for a, b in pairs)

    whole = values({})
    counts = {len(fitted[v]) for v in changed if v.ndim} & {n for x in whole for n in x.shape}
    return all(agrees(row, count) for count in counts for row in {0, count // 2, count - 1})


def _chosen(reading: Reading, name: str | None) -> Variable:
    model = reading.model
    observed = [v.name for v in model.observed_RVs]
    choices = [*observed, *(v.name for v in reading.variables if not v.free)]
    if name is None and len(observed) == 1:
        return model[observed[0]]
    if name not in choices:
        raise ValueError(
            f"var_name takes one observed variable or deterministic, of {listing(choices)}, not "
            f"{name!r}."
        )
    return model[name]


def _expressions(
    reading: Reading, variable: Variable, noise: bool
) -> tuple[Likelihood | None, list[Variable]]:
    model = reading.model
    if variable not in model.observed_RVs:
        return None, [source.lowered(*model.replace_rvs_by_values([variable]))]
    likelihood = Likelihood.of(model, variable)
    if likelihood is None or likelihood.op.ndim_supp:
        raise ValueError(
            f"predict() cannot take the likelihood of {variable.name}, {family(variable)}, row by "
            f"row. {BY_PYMC}"
        )
    if noise:
        return likelihood, likelihood.leaves
    if likelihood.location is None:
        raise ValueError(
            f"The likelihood of {variable.name}, {likelihood.family}, has no parameter that "
            "noise=False could take for its mean. Make that a pm.Deterministic, and give var_name=."
        )
    return None, [likelihood.location]


def _constant(reading: Reading, name: str, value: Any) -> Variable:
    """Whole numbers keep the data's type, so that they can be indices."""
    data = reading.model[name]
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} takes numbers, as the model's own data are.") from None
    if array.ndim != data.ndim or not array.size:
        raise ValueError(
            f"{name} was fitted with the shape {reading.held[data].data.shape}, so new values "
            f"cannot have the shape {array.shape}."
        )
    if not np.isfinite(array).all() and np.isfinite(reading.held[data].data).all():
        raise ValueError(f"The new {name} has NaN or infinite values. Drop those rows.")
    if not data.dtype.startswith("float") and (array.astype(data.dtype) == array).all():
        array = array.astype(data.dtype)
    return source.like(data, pt.constant(array, name))


def _require_data(reading: Reading, names: Sequence[object]) -> None:
    known = [v.name for v in reading.model.data_vars]
    if unknown := [name for name in names if name not in known]:
        way_out = "Wrap each predictor in one; or with Bambi, give posterior.draw() to its predict."
        choices = f"Its data are {listing(known)}." if known else way_out
        raise ValueError(f"The model has no pm.Data named {listing(unknown)}. {choices}")
