"""Small models with related levels, each with its covariance among rows by the textbook formula."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

import linbayes as lb

PAIRS = [("a", "b"), ("b", "a"), ("b", "c"), ("c", "d"), ("a", "c"), ("e", "f"), ("g", "g")]
PAIRS += [("d", "h")]
PARENTS = [("h", "f", "g"), ("c", "a", "b"), ("d", "a", "b"), ("e", "c", "d"), ("f", "e", "c")]
PARENTS += [("g", "e", None), ("a", 0, 0)]
LEVELS = list("abcdefgh")


def table(seed=0, n=44):
    """With repeated times and sites, skipped steps, and a level h that has no rows."""
    rng = np.random.default_rng(seed)
    t = rng.permutation(
        np.r_[np.delete(np.arange(3, 33), [4, 11, 12]), rng.integers(20, 33, n - 27)]
    )
    sites = rng.uniform(0, 10, (n - 8, 2))[np.r_[: n - 8, :8]]
    data = pd.DataFrame({"t": t, "east": sites[:, 0], "north": sites[:, 1]})
    data["u"], data["x"] = data.east.round(1), rng.normal(1, 1, n)
    data["g"], data["id"] = np.resize(LEVELS[:-1], n), np.r_[7, rng.integers(1, 6, n - 1)]
    signal = np.sin(t / 4) + np.cos(data.east / 3) + (t % 4 == 0) + data.x / 2
    data["y"] = signal + rng.normal(0, 0.7, 8)[pd.factorize(data.g)[0]] + rng.normal(0, 0.4, n)
    return data


def new_table():
    """Before, between, at and after the fitted times; at fitted and new sites, in any copy."""
    new = table().iloc[:9].copy()
    new["t"] = [0, 2, 7, 14, 15, 20, 33, 39, 39]
    new.iloc[3:, [1, 2, 3]] += np.array([[0.3, 0.31, -1.0, 12.0, 0.3, 0.3]]).T
    new["g"], new["id"] = list("ahhbcgefd"), [7, 1, 2, 2, 2, 9, 9, 8, 1]
    return new


def matern(rows, columns, nu, length):
    at = rows[columns].to_numpy(float)
    r = np.sqrt(2 * nu) * np.linalg.norm(at[:, None] - at, axis=2) / length
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[nu] * np.exp(-r)


def same(values):
    return np.equal.outer(np.asarray(values), np.asarray(values))


def centred(cov, null, times, fitted):
    """Among rows, of effects less their least-squares fit by `null` over the fitted times."""
    first = np.flatnonzero(fitted & ~pd.Series(times).duplicated().to_numpy())
    less = np.eye(len(times))
    less[:, first] -= null @ np.linalg.pinv(null[first])
    return less @ cov @ less.T


def walk(rows, column="t", step=1.0):
    t = rows[column].to_numpy(float)
    cov = (np.minimum.outer(t, t) - t.min()) / step
    return centred(cov, np.ones((len(t), 1)), t, rows.fitted.to_numpy())


def filtered(rows, weights):
    """By running the recursion forward from zeros, and from each unit start."""
    t, m = rows.t.to_numpy() - rows.t.min(), len(weights) - 1
    paths = np.eye(t.max() + 1)
    for i in range(m, len(paths)):
        paths[i] -= np.array(weights[:-1]) @ paths[i - m : i]
    return centred(paths[t, m:] @ paths[t, m:].T, paths[t, :m], t, rows.fitted.to_numpy())


def icar(pairs=PAIRS, levels=LEVELS):
    W = pd.DataFrame(0.0, levels, levels)
    for a, b in pairs:
        W.loc[a, b] = W.loc[b, a] = (a != b and 1.0) or 0.0
    A = pd.DataFrame(np.eye(len(W)), levels, levels)
    reached = np.linalg.matrix_power(W + A, len(W)) > 0
    for own in (W.index[row] for row in np.unique(reached, axis=0) if row.sum() > 1):
        cov = np.linalg.pinv(np.diag(W.loc[own, own].sum()) - W.loc[own, own].to_numpy(), 1e-10)
        A.loc[own, own] = cov / stats.gmean(cov.diagonal())
    return A


def kinship(parents=PARENTS, order=LEVELS):
    """By the tabular method. `order` has parents first."""
    A, of = pd.DataFrame(0.0, order, order), {row[0]: row[1:] for row in parents}
    for k, i in enumerate(order):
        known = [p for p in of.get(i, ()) if p in order]
        for j in order[:k]:
            A.loc[i, j] = A.loc[j, i] = sum(A.loc[j, p] for p in known) / 2
        A.loc[i, i] = 1 + (A.loc[known[0], known[1]] / 2 if len(known) == 2 else 0)
    return A


def singular():
    markers = np.random.default_rng(1).normal(size=(8, 3))
    return pd.DataFrame(markers @ markers.T, LEVELS, LEVELS)


def by_level(A, rows):
    return A.loc[rows.g, rows.g].to_numpy()


def outer(values):
    return np.outer(values, values)


@dataclass
class Case:
    terms: str
    cov: object
    """From the rows, and the values of tau, of length and of corr in the order of results."""
    options: dict = field(default_factory=dict)

    def model(self, data=None, **options):
        options = {"prior": lb.Isotropic(2.0)} | self.options | options
        return lb.Regression(f"y ~ x + {self.terms}", table() if data is None else data, **options)

    def known(self, data=None, **options):
        """With σ, every τ and any length given."""
        given = {"sigma": 0.5, "group_sd": 0.4} | ({"length": 3.0} if "gp(" in self.terms else {})
        return self.model(data, **given | options)


def _slopes(A):
    def cov(rows, a, b, corr):
        z = np.column_stack([a * np.ones(len(rows)), b * rows.x])
        return z @ [[1, corr], [corr, 1]] @ z.T * by_level(A, rows)

    return cov


_GIVEN = {"group_sd": lb.HalfNormal(1)}
_AREAS, _KIN = {"g": lb.Neighbours(PAIRS)}, {"g": lb.Pedigree(PARENTS)}

CASES = {
    "walk": Case("rw(t)", lambda r, a: a**2 * walk(r)),
    "varying": Case("rw(t, by=x)", lambda r, a: a**2 * walk(r) * outer(r.x)),
    "second order": Case("rw(t, order=2)", lambda r, a: a**2 * filtered(r, [1, -2, 1])),
    "season": Case("season(t, 4, by=x)", lambda r, a: a**2 * filtered(r, [1] * 4) * outer(r.x)),
    "structural": Case(
        "rw(t) + rw(t, order=2) + season(t, 3)",
        lambda r, a, b, c: (
            a**2 * walk(r) + b**2 * filtered(r, [1, -2, 1]) + c**2 * filtered(r, [1] * 3)
        ),
    ),
    "map": Case(
        "gp(east, north, nu=2.5)", lambda r, a, s: a**2 * matern(r, ["east", "north"], 2.5, s)
    ),
    "subjects": Case(
        "(1|id) + gp(t, by=id, nu=0.5)",
        lambda r, a, b, s: (a**2 + b**2 * matern(r, ["t"], 0.5, s)) * same(r.id),
    ),
    "two kernels": Case(
        "gp(u, by=x) + gp(t, by=C(id)) + rw(t)",
        lambda r, a, b, c, s, q: (
            a**2 * matern(r, ["u"], 1.5, s) * outer(r.x)
            + b**2 * matern(r, ["t"], 1.5, q) * same(r.id)
            + c**2 * walk(r)
        ),
    ),
    "areas": Case("(1|g)", lambda r, a: a**2 * by_level(icar(), r), {"group_cov": _AREAS}),
    "slopes in areas": Case("(x|g)", _slopes(icar()), {"group_cov": _AREAS} | _GIVEN),
    "pedigree": Case("(1|g)", lambda r, a: a**2 * by_level(kinship(), r), {"group_cov": _KIN}),
    "matrix": Case(
        "(1|g)",
        lambda r, a: a**2 * by_level(kinship(), r),
        {"group_cov": {"g": kinship().iloc[::-1, [2, 0, 1, 7, 6, 3, 4, 5]]}},
    ),
    "singular matrix": Case(
        "(x|g)", _slopes(singular()), {"group_cov": {"g": singular()}} | _GIVEN
    ),
}


def dense_gaussian(case, model, new, values):
    """log p(y), and the mean and covariance of the new rows' means, under `Isotropic(2)`.

    `values` are σ and then those that `Case.cov` takes.
    """
    data = table()
    rows = pd.concat([data.assign(fitted=True), new.assign(fitted=False)], ignore_index=True)
    X, n = model._model.design.encode(rows)[0].X, len(data)
    cov = 4 * X @ X.T + case.cov(rows, *values[1:])
    marginal = cov[:n, :n] + values[0] ** 2 * np.eye(n)
    gain = np.linalg.solve(marginal, cov[:n, n:]).T
    log_evidence = stats.multivariate_normal(cov=marginal).logpdf(data.y)
    return log_evidence, gain @ data.y.to_numpy(), cov[n:, n:] - gain @ cov[:n, n:]
