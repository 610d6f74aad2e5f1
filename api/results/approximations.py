"""Three approximations to the posterior's integrals: MAP, the evidence framework, Monte Carlo."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from linbayes.analytic.choice import has_exact_posterior, require_few
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.mixture.distributions import Multivariate, Shifted
from linbayes.analytic.mixture.drawn import Drawn
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.prior_influence import effective_parameters
from linbayes.analytic.rules.draws import DrawsRule
from linbayes.analytic.rules.maximum import evidence_maximum, posterior_mode
from linbayes.analytic.rules.rule import Nodes
from linbayes.inference.diagnostics import MIN_DRAWS, Diagnostics
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import listing
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.models.types import Array
from linbayes.models.unseen import new_sites, unseen_effects
from linbayes.results.display import Section
from linbayes.results.fit import Fit
from linbayes.results.labels import CI_PROB, Contrasts
from linbayes.results.prediction import Prediction
from linbayes.results.questions.rows import Groups
from linbayes.results.sampled.draw_noise import sign_of_other_noise
from linbayes.results.sampled.draws import read_draws
from linbayes.results.sampled.opening import DrawsLike, in_memory
from linbayes.results.sampled.renaming import Names

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression

#: A smooth's degrees of freedom are averaged over at most this many draws of the scales.
EDF_DRAWS = 1000


class UnknownNoise(ValueError):
    """Draws cannot predict a new observation, since their noise may not be Gaussian."""


class Approximation(Fit):
    """It answers as the exact posterior does; with Gaussian marginals, unless it has others."""

    _method: str
    #: The posterior at the one θ that it holds, if it does.
    _exact: Exact

    def __init__(self, regression: "Regression") -> None:
        super().__init__(regression, regression.internals)

    def _quantiles(self, q: Array) -> Array:
        mean, sd = self._moments
        return np.asarray(mean + np.where(sd > 0, ndtri(q)[:, None], 0.0) * sd)

    @property
    def _scales(self) -> tuple[Exact, Nodes] | None:
        return self._exact, self._exact.rule.nodes()

    def _mixture(self, draws: Array, batch: Batch, noise: bool) -> Linear:
        """The prediction from parameters shaped (draw, parameter)."""
        problem, (weights, values) = self._model.problem, np.split(draws, [self._n_coef], axis=1)
        terms = *unseen_effects(problem, batch), *new_sites(problem, batch)
        unseen = (each for term in terms for each in term.hyperparameters)
        for needed in (*(problem.noise.hyperparameters if noise else ()), *unseen):
            if np.isnan(values[0, problem.hyperparameters.index(needed)]):
                raise ValueError(
                    f"This prediction needs {needed}, which the draws lack. If it has another name "
                    f"there, map it, as in names={{'s': '{needed.name}'}}."
                )
        with np.errstate(divide="ignore"):
            theta = problem.coordinates(values)
        rule = DrawsRule(problem, weights, np.where(np.isnan(theta), 0.0, theta))
        return Linear.of_rows(rule, problem, batch, noise)

    def _sections(self) -> Sequence[Section]:
        return [f"{self._method} for {self._title}", *self._body(), *self._notes()]


class MapFit(Approximation):
    """The most probable weights, from `Regression.map`, taken as if they were the truth.

    Under `Isotropic` they are ridge regression with penalty σ²/α². Unknown scales are set first, to
    the mode of the posterior of their logs: the joint mode of weights and scales is often a useless
    spike at α = 0. Predictions vary by the noise alone.
    """

    _method = "MAP plug-in"

    def __init__(self, regression: "Regression") -> None:
        super().__init__(regression)
        require_few(self._model.problem)
        at = posterior_mode(solver_for(self._model.problem))
        self._exact = Exact(self._model.problem, at=at)
        self._point = np.append(self._exact.weights.mean, self._model.problem.report(at[None]))

    @property
    def _moments(self) -> tuple[Array, Array]:
        return self._point, np.zeros(len(self._point))

    def _predict(self, batch: Batch, noise: bool) -> Multivariate:
        return self._mixture(self._point[None], batch, noise)

    def _sections(self) -> Sequence[Section]:
        title, summary, *notes = super()._sections()
        assert isinstance(summary, pd.DataFrame)
        return [title, summary.filter(["mean", "edf"]).rename(columns={"mean": "mode"}), *notes]


class EvidenceFit(Approximation):
    """The evidence framework, from `Regression.evidence_framework`.

    Each scale that has a hyperprior is set to the global maximum of p(y | scales), which may be at
    0; the hyperprior itself plays no part. The weights are integrated out exactly.
    """

    _method = "Evidence framework"

    def __init__(self, regression: "Regression") -> None:
        super().__init__(regression)
        problem = self._model.problem
        if not has_exact_posterior(problem):
            raise ValueError(
                "This model has too many unknown scales to find the global maximum of its "
                "evidence. Use draws = model.sample(), and model.from_draws(draws)."
            )
        self._maximum = evidence_maximum(solver_for(problem))
        self._exact = Exact(problem, at=self._maximum.theta)

    @property
    def log_evidence(self) -> float:
        """log p(y | scales) at its maximum. An error under a flat prior on any weight."""
        if len(self._model.problem.flat_index):
            raise ValueError("The evidence is not defined under a flat prior. Give a proper one.")
        return self._exact.log_evidence

    @cached_property
    def effective_parameters(self) -> float:
        """How many weights the data determines, and not the prior: the trace of the hat matrix."""
        return effective_parameters(self._exact)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        problem, theta = self._model.problem, self._maximum.theta[None]
        scales = problem.report(np.where(self._maximum.vanishing, -np.inf, theta))[0]
        kept = np.ones(self._n_coef, dtype=bool)
        for term in problem.terms:
            present = problem.root(term, theta).variances[0] > 0
            kept[term.index] = present.repeat(len(term.index) // term.width)
        weights = self._exact.weights
        mean, sd = np.where(kept, [weights.mean, weights.sd], 0.0)
        return np.append(mean, scales), np.append(sd, 0 * scales)

    def _predict(self, batch: Batch, noise: bool) -> Multivariate:
        return self._exact.predict(batch, noise)

    def _notes(self) -> list[str]:
        notes = [f"{self.effective_parameters:.2f} effective parameters of {self._n_coef:,}."]
        vanishing = compress(self._model.problem.hyperparameters, self._maximum.vanishing)
        notes += [f"The evidence is highest at {scale} = 0." for scale in vanishing]
        return notes + super()._notes()


class MonteCarloPrediction(Prediction):
    """A `Prediction` that averages over draws, and knows its own error."""

    def __init__(self, prediction: Prediction, chains: int) -> None:
        super().__init__(prediction.internals)
        self._chains = chains

    @property
    def mcse(self) -> "xr.DataArray":
        """The Monte Carlo standard error of `mean`, which allows for autocorrelation."""
        mixture = self._distributions
        if isinstance(mixture, Drawn):
            return self.internals.labelled("mcse", mixture.mcse)
        if isinstance(mixture, Shifted):
            mixture = mixture.base
        assert isinstance(mixture, Linear)
        errors = np.empty(len(mixture))
        for rows, part in mixture.mixtures(mixture.rule.nodes()):
            errors[rows] = _diagnose(part.means, self._chains).mcse_mean
        return self.internals.labelled("mcse", errors)

    def contrast(self, coefficients: Contrasts) -> "MonteCarloPrediction":
        """As `Prediction.contrast`, from the same draws."""
        combined = replace(super().contrast(coefficients).internals, notes=self.internals.notes)
        return MonteCarloPrediction(Prediction(combined), self._chains)


class MonteCarloFit(Approximation):
    """Averages over anybody's draws, from `Regression.from_draws`, with their errors.

    The draws must hold every weight. They need σ only to predict with noise, and a grouping's τ
    only to predict for an unseen level. Draws of a model with another likelihood predict only with
    ``noise=False``.
    """

    _method = "Monte Carlo"

    def __init__(
        self, regression: "Regression", draws: DrawsLike, names: Names | None = None
    ) -> None:
        super().__init__(regression)
        draws = in_memory(draws)
        found, naming = read_draws(draws, self._labels, names)
        if len(absent := np.setdiff1d(np.arange(self._n_coef), found.weight_index)):
            lacking = listing([regression.coef_names[j] for j in absent])
            raise ValueError(
                f"The draws lack the weights {lacking}, and from_draws needs them all."
            )
        self._chains, length = found.weights.shape[:2]
        if length < MIN_DRAWS:
            raise ValueError(f"Each chain needs at least {MIN_DRAWS} draws, and has {length}.")
        given = np.concatenate([found.weights, found.scales], axis=-1).reshape(
            self._chains * length, -1
        )
        faulty = ~np.isfinite(given).all(axis=0)
        scales = [self._model.problem.hyperparameters[k].is_scale for k in found.scale_index]
        faulty[self._n_coef :] |= (found.scales < 0).any(axis=(0, 1)) & np.array(scales, dtype=bool)
        if faulty.any():
            raise ValueError(
                f"The draws of {naming.names[faulty.argmax()]} must be "
                "finite, and a scale's not negative. Check the sampler with lb.validate."
            )
        self._draws = np.full((len(given), len(self._labels.order)), np.nan)
        self._draws[:, np.append(found.weight_index, self._n_coef + found.scale_index)] = given
        self._divergences = found.divergences
        self._other_noise = sign_of_other_noise(draws, naming.unused)

    @property
    def mcse(self) -> "xr.Dataset":
        """The Monte Carlo standard errors of `mean`, which allow for autocorrelation."""
        return self._dataset(self._diagnosed.mcse_mean)

    def predict(
        self,
        new: RowsLike | None = None,
        *,
        noise: bool = True,
        weights: ColumnLike | None = None,
        se: ColumnLike | None = None,
        groups: Groups = True,
    ) -> MonteCarloPrediction:
        """The mixture of the draws' predictions. Its `mcse` is the error of its mean."""
        prediction = super().predict(new, noise=noise, weights=weights, se=se, groups=groups)
        return MonteCarloPrediction(prediction, self._chains)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._draws.mean(axis=0), self._draws.std(axis=0, ddof=1)

    @property
    def _scales(self) -> tuple[Exact, Nodes] | None:
        problem, step = self._model.problem, len(self._draws) // EDF_DRAWS + 1
        with np.errstate(divide="ignore"):
            theta = problem.coordinates(self._draws[::step, self._n_coef :])
        if not np.isfinite(theta).all():
            return None
        return Exact(problem, at=theta[0]), Nodes.equal(theta)

    @cached_property
    def _diagnosed(self) -> Diagnostics:
        return _diagnose(self._draws, self._chains)

    def _quantiles(self, q: Array) -> Array:
        return np.quantile(self._draws, q, axis=0)

    def _diagnostics(self) -> dict[str, Array]:
        names = ["ess_bulk", "ess_tail", *["r_hat"] * (self._chains > 1), "mcse_mean", "mcse_sd"]
        return {name: getattr(self._diagnosed, name) for name in names}

    def _predict(self, batch: Batch, noise: bool) -> Multivariate:
        if noise and self._other_noise:
            raise UnknownNoise(
                f"The noise of these draws need not be Gaussian, or not the model's: "
                f"{self._other_noise}. Predict the mean with noise=False, or new observations with "
                "pm.sample_posterior_predictive. If it is the model's, pass from_draws a dict of "
                "only the weights and the unknown scales."
            )
        return self._mixture(self._draws, batch, noise)

    def _notes(self) -> list[str]:
        diverged = f", of which {self._divergences:,} diverged" if self._divergences else ""
        return [f"From {len(self._draws):,} draws{diverged}.", *super()._notes()]


def _diagnose(draws: Array, chains: int) -> Diagnostics:
    """Of draws shaped (chain and draw, parameter)."""
    return Diagnostics(draws.T.reshape(draws.shape[1], chains, -1), CI_PROB)
