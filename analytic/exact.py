"""The exact posterior, as arrays."""

import math
from functools import cached_property, partial

import numpy as np

from linbayes.analytic.gaussian.spectral import projection
from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.analytic.gaussian.spectral.moments import Moments, mix
from linbayes.analytic.gaussian.spectral.whitening import colour
from linbayes.analytic.mixture.linear import BLOCK_ENTRIES, Linear, Rows
from linbayes.analytic.rules.choice import ScalePosterior, within_quadrature
from linbayes.models.data.batch import Array, Batch
from linbayes.models.priors.terms import Blocks
from linbayes.models.statistics.factor import EPS, Factor


class Exact:
    """The posterior; or, unless `observed`, the prior in the same form.

    With `at`, the logs of the unknown scales, they are held at those values.
    """

    def __init__(
        self, factor: Factor, prior: Blocks, *, at: Array | None = None, observed: bool = True
    ) -> None:
        if not (observed or prior.proper):
            raise ValueError(
                "The prior is improper, so it is not a distribution. Give a proper one."
            )
        if not (observed or within_quadrature(prior)):
            raise ValueError(
                "This prior has too many unknown scales for quadrature. Draw from it with "
                "pm.sample_prior_predictive(model=model.to_pymc())."
            )
        self.conditional = Conditional(factor, prior, observed)
        self.scales = ScalePosterior(self.conditional, at)

    @property
    def log_evidence(self) -> float:
        """log p(y), with an improper prior's density taken as it is written."""
        return self.scales.rule.log_mass + self.conditional.offset

    @cached_property
    def moments(self) -> Moments:
        rule = self.scales.rule
        return mix(self.conditional, rule.x, rule.weights)

    @cached_property
    def weights(self) -> Linear:
        return self._linear(self._weight_loadings)

    @cached_property
    def _weight_loadings(self) -> projection.Loadings:
        return projection.of_weights(self.conditional)

    @cached_property
    def covariance(self) -> Array:
        cov = self.moments.covariance(self.conditional, self._weight_loadings)
        heavy = np.isinf(self.weights.sd)
        if heavy.any():
            cov[np.ix_(heavy, heavy)] = np.inf
        return cov

    @cached_property
    def error(self) -> float:
        """The relative error of the integrals, plus what the rounding of the rows can do."""
        factor, rule = self.conditional.factor, self.scales.rule
        weights = self.moments.mean_of(self._weight_loadings)[factor.dense_positions]
        rounding = factor.rounding[-1] + math.sqrt(np.square(weights * factor.rounding[:-1]).sum())
        sigma = self.conditional.prior.sigma
        if not isinstance(sigma, float):
            sigma = math.exp(rule.x[np.argmax(np.log(rule.weights) + rule.x[:, -1]), -1])
        return float(rule.error + rounding / sigma + 8 * EPS * abs(self.log_evidence))

    @cached_property
    def prior_share(self) -> Array:
        """For each fixed weight, its posterior variance over its prior's, at typical scales."""
        conditional, rule = self.conditional, self.scales.rule
        x = rule.x[[rule.weights.argmax()]]
        given = next(conditional.chunks(x))[1]
        before = np.full(conditional.factor.n_coef, np.inf)
        for step in given.steps:
            if not step.stage.flat and step.gain is None:
                squares = (step.stage.root.reshape(step.stage.width, -1) ** 2).sum(axis=1)
                before[step.stage.block.index] = (
                    squares * step.prior_variance * given.noise_variance
                )
        if conditional.prior.centre is not None:  # its prior is not on the intercept that is shown
            before[conditional.prior.intercept] = np.inf
        after = projection.project(conditional, given, self._weight_loadings)[1][0]
        return np.asarray(after / before)[: conditional.factor.n_fixed]

    def contrasts(self, matrix: Array) -> Linear:
        """The distribution of each row of `matrix` times the weights."""
        return self._linear(projection.of_contrasts(self.conditional, matrix))

    def predict(self, batch: Batch, noise: bool) -> Linear:
        """The distribution of each row's response, or of its mean. The batch is not copied."""
        load = partial(_row_loadings, self.conditional, batch, noise)
        known = None
        full_rank = not self.moments.outside and self.conditional.first.d.all()
        if full_rank and not batch.groups and len(batch) > 4 * batch.X.shape[1]:
            known = self._moments_of_rows(batch, noise)
        return Linear(self.scales, self.moments, len(batch), load, known)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of the weights and of the logs of the scales, a row for each."""
        x = self.scales.draw(n, rng)
        scores = rng.standard_normal((n, self.conditional.factor.n_coef))
        return colour(self.conditional, x, scores), self.conditional.unshear(x)

    def _linear(self, loadings: projection.Loadings) -> Linear:
        return Linear(self.scales, self.moments, len(loadings), loadings.take)

    def _moments_of_rows(self, batch: Batch, noise: bool) -> tuple[Array, Array]:
        """With one product for each block of rows."""
        affine, centre_first = self._affine
        mean, variance = np.empty((2, len(batch)))
        step = max(BLOCK_ENTRIES // (4 * len(affine)), 256)
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            X = (
                projection.centred(self.conditional, batch.X[rows])
                if centre_first
                else batch.X[rows]
            )
            product = affine.T @ X.T
            mean[rows] = product[0]
            np.einsum("ij,ij->j", product[1:], product[1:], out=variance[rows])
        if noise:
            variance += self.moments.noise * _noise(batch)
        return mean, variance

    @cached_property
    def _affine(self) -> tuple[Array, bool]:
        """[mean, root] of the weights, and whether it is for centred rows, to spare digits."""
        affine, factor = self.moments.affine(self.conditional), self.conditional.factor
        if np.any((np.abs(factor.mean) > 100 * factor.sd) & factor.varies):
            return affine, True
        return self.conditional.prior.to_weights(affine.T).T, False


def _row_loadings(
    conditional: Conditional, batch: Batch, noise: bool, rows: Rows
) -> projection.Loadings:
    part = batch.take(rows)
    return projection.of_rows(conditional, part, _noise(part) if noise else None)


def _noise(batch: Batch) -> Array:
    return np.ones(len(batch)) if batch.weights is None else 1 / batch.weights


def exact_posterior(factor: Factor, prior: Blocks) -> Exact:
    """The posterior, or an error if rounding would decide it."""
    exact = Exact(factor, prior)
    if not exact.error < 0.5:
        raise ValueError(
            "The noise is no larger than the rounding error of the data, which would decide the "
            "answer: the fit is perfect to float64's precision. Subtract a constant from large "
            "columns, or give a larger sigma or a hyperprior that keeps away from zero."
        )
    return exact
