"""ArviZ's groups for draws of a `Regression`, be they from NUTS or from the exact posterior."""

from dataclasses import asdict, dataclass

import numpy as np
import xarray as xr

from linbayes.arguments import require_flags
from linbayes.inference import density
from linbayes.inference.simulation.data import draw_prior, observations, pointwise
from linbayes.models.data.batch import Batch
from linbayes.models.model import Model
from linbayes.models.problem import Problem
from linbayes.models.types import Array
from linbayes.results.internals import Internals
from linbayes.results.variables import sample_axes

#: The most numbers, 4 GB of them, in a group with one for each draw and observation.
MAX_POINTWISE = 500_000_000

_POINTWISE = "log_likelihood", "posterior_predictive", "prior_predictive"


@dataclass(frozen=True)
class Extras:
    """Which groups are asked for beside the posterior."""

    log_likelihood: bool
    log_prior: bool
    posterior_predictive: bool
    prior: bool = False
    prior_predictive: bool = False

    def __post_init__(self) -> None:
        require_flags(**asdict(self))

    def rows(self, model: Model, n_draws: int) -> list[Batch]:
        """The rows if a group needs them, each as often as its count, as ArviZ expects."""
        if not (asked := [name for name in _POINTWISE if getattr(self, name)]):
            return []
        if model.statistics.n * n_draws > MAX_POINTWISE:
            raise ValueError(
                f"{asked[0]}=True stores a number for each of {n_draws:,} draws and "
                f"{model.statistics.n:,.0f} observations, more than the limit of "
                f"{MAX_POINTWISE:,}. Take fewer draws, or use exact().loo() and "
                "exact().predict(), which need none."
            )
        return observations(model, f"{asked[0]}=True")

    def groups(
        self,
        internals: Internals,
        w: Array,
        theta: Array,
        chains: int,
        rows: list[Batch],
        rng: np.random.Generator,
    ) -> dict[str, xr.Dataset]:
        """`posterior` and the others, from w and θ with a row for each draw, chain by chain."""
        problem = internals.model.problem
        leading = sample_axes(chains, len(w) // chains)
        obs = {"obs": np.arange(sum(map(len, rows)))}

        def shaped(values: Array) -> Array:
            return values.reshape(chains, len(w) // chains, *values.shape[1:])

        def labelled(w: Array, scales: Array) -> xr.Dataset:
            return internals.labels.draws(w, scales, chains, len(w) // chains)

        def of_rows(w: Array, theta: Array, noise: np.random.Generator | None) -> xr.Dataset:
            values = shaped(pointwise(problem, rows, w, theta, noise))
            return xr.Dataset({"y": ((*leading, "obs"), values)}, leading | obs)

        groups = {"posterior": labelled(w, problem.report(theta))}
        if self.log_prior:
            of_weights = tuple(leading), shaped(_log_prior_of_weights(problem, w, theta))
            groups["log_prior"] = labelled(w, _log_hyperpriors(problem, theta)).assign(w=of_weights)
        if rows:
            y = np.concatenate([batch.observed for batch in rows])
            groups["observed_data"] = xr.Dataset({"y": ("obs", y)}, obs)
        if self.log_likelihood:
            logs = groups["log_likelihood"] = of_rows(w, theta, None)
            if self.log_prior and problem.noise.correlated:
                # Power-scaling takes the group's sum for the likelihood, which each row's density
                # given the others does not give. az.loo then needs var_name="y".
                joint = shaped(density.log_likelihood(problem, w, theta).value)
                logs["dependence"] = joint - logs["y"].sum("obs")
        if self.posterior_predictive:
            groups["posterior_predictive"] = of_rows(w, theta, rng)
        if self.prior or self.prior_predictive:
            prior_w, prior_theta = draw_prior(problem, len(w), rng)
            groups["prior"] = labelled(prior_w, problem.report(prior_theta))
            if self.prior_predictive:
                groups["prior_predictive"] = of_rows(prior_w, prior_theta, rng)
        return groups


def _log_prior_of_weights(problem: Problem, w: Array, t: Array) -> Array:
    """Without the density of effects whose τ is unknown.

    That density is the model's structure, and τ's hyperprior the belief. Power-scaling it too would
    distort τ by as many powers as there are levels, and flag every parameter.
    """
    believed = [term for term in problem.terms if not (term.structural and term.hyperparameters)]
    return density.log_prior(problem, w, t, believed).value


def _log_hyperpriors(problem: Problem, t: Array) -> Array:
    logs = np.empty(t.shape)
    for k, each in enumerate(problem.hyperparameters):
        logs[:, k] = each.log_stated_density(t[:, k])
    return logs
