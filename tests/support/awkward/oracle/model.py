"""A problem's joint density of y and the hyperparameters, and its weights given those."""

import hashlib
from dataclasses import astuple, dataclass, fields

import numpy as np

from awkward.oracle import visits
from awkward.oracle.algebra import condition
from awkward.oracle.priors import Correlation, Scale

#: The matrices of one chunk of nodes have this many entries, and stay in the processor's cache.
CHUNK_ENTRIES = 100_000

#: Beyond this distance from its box a coordinate has no mass: the slowest tails fall like e^−t.
REACH = 32

#: A scale with no bound stops here, since further up its term's rounding would fit the data.
UNBOUNDED_REACH = 18


@dataclass(frozen=True)
class Nodes:
    """Along the weights and then the hyperparameters, whose variances at a node are 0."""

    log_density: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def __getitem__(self, rows):
        return Nodes(self.log_density[rows], self.means[rows], self.variances[rows])

    @classmethod
    def joined(cls, parts):
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class DenseModel:
    """Call it with coordinates shaped (node, hyperparameter)."""

    def __init__(self, problem, priors):
        self.problem, self.priors, self.noise = problem, priors, problem.noise
        self.y = problem.table.y.to_numpy()
        self.X = design(problem, priors)
        # w = T·u, where u has the intercept at the centre. Uncentred columns cancel in these
        # products, so they are taken in extended precision.
        T = np.eye(len(priors.weights), dtype=np.longdouble)
        T -= np.outer(np.equal(priors.weights, "Intercept"), priors.centre)
        on_u = np.vstack([self.X @ T, T])
        sides, self.terms = [np.append(self.y, np.zeros(len(T))) - on_u @ priors.location], []
        for term in priors.terms:
            own = on_u[:, [priors.weights.index(name) for name in term.weights]]
            if term.root is None:  # any basis will do, so take one that is orthonormal over rows
                root = np.linalg.inv(np.linalg.qr(own[: len(self.y)].astype(float), mode="r"))
                sides = [*(own @ root).T, *sides]
            else:
                self.terms.append((term, np.ascontiguousarray((own @ term.root).T, dtype=float)))
        self.sides = np.array(sides, dtype=float)
        self.proper = len(sides) == 1
        self.hyperparameters = self._hyperparameters()
        self.names = [*(f"w[{name}]" for name in priors.weights), *self.hyperparameters]
        own = self.hyperparameters.values()
        self.box = np.reshape([each.box for each in own], (-1, 2)).T
        grows = [np.diff(each.value(each.box[1] + np.array([20.0, 21.0])))[0] for each in own]
        bounded = np.array(grows) < [1e-6 * abs(each.value(each.box[1])) for each in own]
        self.highest = self.box[1] + np.where(bounded, REACH, UNBOUNDED_REACH)
        self.least_units = np.append(np.zeros(len(T)), [each.least_unit for each in own])

    @property
    def key(self):
        """It changes with the data and with the priors."""
        digest = hashlib.sha256(repr((self.names, self.priors.hyperpriors)).encode())
        digest.update(self.problem.table.to_csv().encode())
        digest.update(repr(self.problem.arguments.get("errors")).encode())
        for term, unit in self.terms:
            digest.update(unit.tobytes() + repr(astuple(term)[2:]).encode())
        digest.update(self.sides.tobytes())
        return digest.hexdigest()[:16]

    def __call__(self, coordinates, rng=None):
        """With `rng`, every number that enters the algebra is moved by about its rounding."""
        held = coordinates.clip(self.box[0] - REACH, self.highest)
        t = dict(zip(self.hyperparameters, held.T, strict=True))
        values = {name: each.value(t[name]) for name, each in self.hyperparameters.items()}
        rows = self.sides.shape[1]
        size, parts = max(CHUNK_ENTRIES // (rows * len(self.priors.weights)), 1), []
        for start in range(0, len(held), size):
            own = [{k: v[start : start + size] for k, v in d.items()} for d in (t, values)]
            parts.append(self._given(*own, min(size, len(held) - start), rng))
        given = Nodes.joined(parts)
        log_prior = sum(each.log_density(t[name]) for name, each in self.hyperparameters.items())
        inside = (held == coordinates).all(axis=1)
        shown = values.copy()
        for term, _ in self.terms:
            shown |= term.reported(t, values)
        if self.noise.visits is not None:
            shown |= visits.reported(t)
        return Nodes(
            np.where(inside, given.log_density + log_prior, -np.inf),
            np.column_stack([given.means, *shown.values()]),
            np.hstack([given.variances, np.zeros(held.shape)]),
        )

    def _given(self, t, values, count, rng):
        n, n_flat = len(self.y), len(self.sides) - 1
        loadings = np.empty((count, sum(len(unit) for _, unit in self.terms), self.sides.shape[1]))
        start = 0
        for term, unit in self.terms:
            loadings[:, start : (start := start + len(unit))] = term.loadings(unit, t, values)
        sides = np.repeat(self.sides[None], count, axis=0)
        if rng is not None:
            for each in (loadings, sides):
                each += each * rng.normal(0, np.finfo(float).eps, each.shape)
        log_determinant = self._whiten([loadings[..., :n], sides[..., :n]], t, values)
        log_determinant = log_determinant + condition(loadings, sides, n)
        residuals, means = sides[:, -1, :n], -sides[:, -1, n:]
        variances = np.einsum("npw,npw->nw", loadings[..., n:], loadings[..., n:])
        if n_flat:  # generalised least squares
            R = np.linalg.qr(sides[..., :n].mT, mode="r")
            lost = (R.diagonal(0, 1, 2)[:, :-1] == 0).any(axis=1)  # to rounding, far from any mass
            R[lost], log_determinant[lost] = np.eye(*R.shape[1:]), np.inf
            root = np.linalg.inv(R[:, :-1, :-1]).mT @ sides[:, :-1, n:]
            residuals = R[:, -1]
            means = means + np.vecmat(R[:, :-1, -1], root)
            variances += (root**2).sum(axis=1)
            log_determinant += np.log(np.abs(R.diagonal(0, 1, 2)[:, :-1])).sum(axis=1)
        squares = np.vecdot(residuals, residuals)
        return Nodes(-log_determinant - (squares + n * np.log(2 * np.pi)) / 2, means, variances)

    def _whiten(self, arrays, t, values):
        """In place, along the last axis, so that the noise is N(0, I). Returns log |its root|."""
        sds = self.noise.sds[None]
        if self.noise.sigmas is not None:
            names, which = np.unique(self.noise.sigmas, return_inverse=True)
            sds = sds * np.column_stack([values[name] for name in names])[:, which]
        for each in arrays:
            each *= 1 / sds[:, None]
        log_determinant = np.log(sds).sum(axis=1)
        if self.noise.visits is not None:
            return log_determinant + visits.whiten(arrays, t, self.noise)
        if self.noise.times is None:
            return log_determinant
        # The innovations are (eᵢ − φ·eᵢ₋₁) / √(1 − φ²), with φ = ρ^lag, or 0 where a series starts.
        rho, lags = t["rho"][:, None], np.diff(self.noise.times).clip(1)
        with np.errstate(divide="ignore"):
            log_phi = lags * np.log1p(-2 / (1 + np.exp(2 * np.abs(rho))))
        log_phi[:, np.diff(self.noise.series) != 0] = -np.inf
        phi = np.exp(log_phi) * np.where(lags % 2, np.sign(rho), 1)
        shares = np.sqrt(-np.expm1(2 * log_phi))
        for each in arrays:
            each[..., 1:] -= phi[:, None] * each[..., :-1]
            each[..., 1:] *= 1 / shares[:, None]
        return log_determinant + np.log(shares).sum(axis=1)

    def _hyperparameters(self):
        found, spread, hyperpriors = {}, self.y.std(), self.priors.hyperpriors
        for term, unit in self.terms:
            squares = np.mean(unit[:, : len(self.y)] ** 2, axis=1)
            found |= term.hyperparameters(hyperpriors, spread / np.sqrt(squares + 1e-100))
        if self.noise.sigmas is not None:
            size = spread / np.median(self.noise.sds)
            found |= {str(s): Scale(hyperpriors[s], size) for s in np.unique(self.noise.sigmas)}
        if self.noise.times is not None:
            found["rho"] = Correlation(1.0, least_unit=0.0)
        if self.noise.visits is not None:
            found |= visits.correlations(self.noise.visits.max() + 1)
        return found


def design(problem, priors):
    """[X Z], with a column for each of the weights."""
    columns = problem.columns | priors.curves
    for effects in problem.effects:
        for name, x in effects.columns.items():
            for level in set(effects.levels) if effects.labels is None else effects.labels:
                columns[f"{name}[{level}]"] = np.where(effects.levels == level, x, 0.0)
    assert set(columns) == set(priors.weights), set(columns) ^ set(priors.weights)
    return np.column_stack([columns[name] for name in priors.weights]).astype(float)
