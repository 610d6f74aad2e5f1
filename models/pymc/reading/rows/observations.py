"""The entries of an observed variable, each as a factor of the density that can be left out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort

from linbayes.models.pymc.reading import source
from linbayes.models.pymc.reading.graphs.graph import Node, Variable, is_constant, kind
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.pymc.reading.refusals import family
from linbayes.models.pymc.reading.rows.likelihood import Likelihood
from linbayes.models.pymc.reading.theta.hierarchy import centred_priors, without_cancellation
from linbayes.models.types import Array

INEQUALITIES = ("LT", "GT", "LE", "GE")

#: The families that put a mass on some values and a density on the others.
MIXED = ("censored", "a hurdle mixture")

#: The families of a series.
IN_TIME = ("RandomWalk", "AR", "GARCH11", "EulerMaruyama")


def has_latent_series(reading: Reading) -> bool:
    """By its family, or as the states of a `scan` that takes unknown shocks."""
    scans = (node for node in toposort([reading.logp]) if kind(node) == "Scan")
    sequences = [each for node in scans for each in node.op.outer_seqs(node.inputs)]
    used = source.used_by_value(sequences, [])
    takes_shocks = any(v.ndim and v in used for v in reading.value_variables)
    return takes_shocks or any(family(rv) in IN_TIME for rv in reading.model.free_RVs)


class Observations:
    def __init__(self, reading: Reading, observed: Variable) -> None:
        self._reading, self._observed = reading, observed
        self.variable, values = next(
            pair for pair in reading.data["observed_data"].items() if pair[0].name == observed.name
        )
        self._y: Array = np.asarray(values, dtype=float)
        self.values = self._y.ravel()

    @property
    def measure(self) -> str:
        """What its likelihood is of. Only likelihoods of the same thing can be compared."""
        if not self._observed.dtype.startswith("float"):
            return "discrete"
        return "partly discrete" if family(self._observed) in MIXED else "continuous"

    def require_separable(self) -> None:
        """An error unless each entry enters the density through a factor of its own."""
        model, name = self._reading.model, self._observed.name
        if not self._is_joint_normal and self._log_densities.variables[0].shape != self._y.shape:
            raise ValueError(
                f"loo() leaves out one entry at a time, and the likelihood of {name}, "
                f"{family(self._observed)}, is of several together. Write each row given the "
                "earlier ones, or compare models by their evidence."
            )
        own = {v for v in ancestors([model.rvs_to_values[self._observed]]) if v in model.data_vars}
        parameters = self._likelihood.leaves if self._likelihood else []
        if used := own.intersection(source.used_by_value(parameters, model.value_vars)):
            raise ValueError(
                f"The distribution of {name} depends on its own data, {used.pop().name}, so a row "
                "that is left out would still inform the others. Compare models by their evidence."
            )

    @cached_property
    def gaussian(self) -> tuple[Reading, Array] | None:
        """If each entry is Gaussian given the others and the parameters, perhaps after a log.

        That is a reading which shows the residuals and their variances, and the log Jacobians.
        """
        own, y, log_jacobians = self._likelihood, self._y, np.zeros(self._y.size)
        if own is None or not (self._is_joint_normal or own.family in ("Normal", "LogNormal")):
            return None
        if own.family == "LogNormal":
            y, log_jacobians = np.log(y), -np.log(self.values)
        residuals, spread = y - own.leaves[0], own.leaves[1]
        if self._is_joint_normal:
            # With Q the precision, yᵢ | y₋ᵢ has the residual (Q·r)ᵢ/Qᵢᵢ and the variance 1/Qᵢᵢ.
            whitening = pt.linalg.solve_triangular(
                pt.linalg.cholesky(spread), np.eye(len(y)), lower=True
            )
            variances = 1 / (whitening**2).sum(axis=0)
            residuals = variances * pt.dot(pt.dot(whitening.T, whitening), residuals)
        else:
            variances = pt.broadcast_to(pt.cast(spread, "float64") ** 2, y.shape)
        shown = self._reading.showing([residuals, variances])
        of_residuals, of_variances = (each.depends for each in shown.variables)
        readable = of_residuals != "otherwise" and of_variances == "on theta"
        return (shown, log_jacobians) if readable else None

    @property
    def of_theta(self) -> tuple[Reading, Array] | None:
        """Likewise, showing each entry's log density, if that is of θ alone and never −∞."""
        (shown,) = self._log_densities.variables
        usable = shown.depends == "on theta" and not any(_bounds(shown.copy))
        return (self._log_densities, np.zeros(self._y.size)) if usable else None

    def without(self, entry: int) -> Reading:
        model, kept = self._reading.model, np.arange(self._y.size) != entry
        if self._is_joint_normal:
            assert self._likelihood is not None
            (mean, cov), rows = self._likelihood.leaves, kept.nonzero()[0]
            mean = pt.broadcast_to(mean, self._y.shape)
            own = pm.logp(pm.MvNormal.dist(mean[rows], cov[rows][:, rows]), self._y[rows])
        else:
            own = pt.switch(kept.reshape(self._y.shape), self._term, 0.0)
        others = [v for v in (*model.basic_RVs, *model.potentials) if v is not self._observed]
        terms = without_cancellation(model, model.logp(others, sum=False), centred_priors(model))
        return self._reading.with_density(sum(source.lowered(t).sum() for t in (own, *terms)))

    @cached_property
    def _likelihood(self) -> Likelihood | None:
        return Likelihood.of(self._reading.model, self._observed)

    @property
    def _is_joint_normal(self) -> bool:
        own = self._likelihood
        return own is not None and own.family == "MvNormal" and self._y.ndim == 1

    @cached_property
    def _term(self) -> Variable:
        return source.lowered(self._reading.model.logp(self._observed, sum=False)[0])

    @cached_property
    def _log_densities(self) -> Reading:
        return self._reading.showing([self._term])


def _bounds(log_densities: Variable) -> Iterator[Node]:
    """The conditions by which single entries rule out values of θ, as under Uniform(0, θ).

    The posterior says nothing of the values that only the entry left out has ruled out.
    """
    for node in toposort([log_densities]):
        if kind(node) != "Switch" or np.prod(node.inputs[0].type.shape) == 1:
            continue
        condition, *branches = node.inputs
        if any(is_constant(each) and np.isneginf(each.data).all() for each in branches):
            yield from (step for step in toposort([condition]) if kind(step) in INEQUALITIES)
