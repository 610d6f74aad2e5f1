"""One small model for each way in which priors, groupings and rows combine."""

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode

import linbayes as lb

#: Evaluates a PyMC graph with NumPy, which spares the tests from compiling it.
INTERPRET = Mode(linker="py", optimizer="merge")


def table(n=40, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(2, 1, n), "v": rng.normal(-30, 10, n)})
    for name, size in {"g": 6, "h": 3, "k": 4}.items():
        data[name] = rng.permutation(np.arange(n) % size)
    data["precision"], data["repeats"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    data["y"] = 5 + data.x + 2 * rng.normal(size=6)[data.g] + 0.5 * rng.normal(size=n)
    return data


def _model(terms, n=40, **arguments):
    return lambda: lb.Regression(f"y ~ {terms}", table(n), **arguments)


_COV = np.array([[4.0, 1.0, 0.2], [1.0, 2.0, 0.1], [0.2, 0.1, 0.5]])

WITHIN_QUADRATURE = {
    "default": _model("x + v"),
    "known scales": _model("x + v", prior=lb.Isotropic(1.5), sigma=2.0),
    "variances": _model(
        "x + v", prior=lb.Isotropic(alpha2=lb.InverseGamma(2, 1)), sigma2=lb.InverseGamma(3, 2)
    ),
    "bounds": _model("v", prior=lb.Standardized(lb.Uniform(0, 3)), sigma=lb.Uniform(1, 4)),
    "covariance": _model("x + v", prior=lb.Gaussian([1, 0, -1], cov=_COV), weights="precision"),
    "conjugate": _model("x + v", prior=lb.Conjugate([1, 0, 0], _COV), counts="repeats"),
    "flat": _model("x + v", prior=lb.Flat(), sigma=lb.Flat()),
    "g-prior": _model("x + v", prior=lb.GPrior(lb.InverseGamma(0.5, 20)), sigma=lb.Jeffreys()),
    "grouping": _model("x + (1|g)", weights="precision", counts="repeats"),
    "grouping and alpha": _model("x + v + (1|g)", prior=lb.Standardized(lb.HalfNormal(1))),
    "crossed": _model("x + (1|h) + (0 + x|g)", sigma=1.0),
    "known tau": _model("x + v + (1|h) + (1|g)", prior=lb.Gaussian(0, cov=_COV), group_sd={"g": 2}),
    "smooth": _model("x + s(v, k=5)", weights="precision"),
    "from PyMC": _model(
        "x", sigma=pm.Mixture.dist([0.4, 0.6], [pm.Uniform.dist(1, 1.6), pm.Uniform.dist(1.7, 4)])
    ),
}

MANY_SCALES = {
    "ARD": _model("x + v", prior=lb.ARD(lb.LogNormal(0, 0.5))),
    "wide ARD": _model("x * v + I(x**2)", n=3, prior=lb.ARD(alpha2=lb.Gamma(3, 2))),
    "ARD and a grouping": _model("x + (1|g)", prior=lb.ARD(lb.HalfCauchy(1)), sigma=0.7),
    "three groupings": _model("x + (1|h) + (1|g) + (0 + v|k)", prior=lb.Flat(), counts="repeats"),
    "wide groupings": _model("x + (1|h) + (1|g) + (1|k)", n=6),
    "smooths": _model("s(v, k=4, by=x) + s(x, k=4, cyclic=3) + (1|g)", prior=lb.Flat()),
    "g and groupings": _model("x + v + (1|h) + (1|g)", prior=lb.GPrior(lb.Gamma(2, 0.1))),
}


def _large(terms, n=260, **arguments):
    """With more levels than a factor holds as dense columns: `pupil` nests in `form` in `h`."""

    def build():
        data, rng = table(n), np.random.default_rng(1)
        data["pupil"], data["item"] = np.arange(n) % 90, rng.permutation(np.arange(n) % 70)
        data["form"] = data.pupil % 72
        data["h"] = data.form % 3
        data.loc[data.pupil < 9, "x"] = 0.0
        return lb.Regression(f"y ~ {terms}", data, **arguments)

    return build


MIXED = {
    "correlated": _model("x + (x|g)", weights="precision", counts="repeats"),
    "as written": _model("x + (x|g)", group_sd=lb.HalfNormal(2), group_corr=lb.LKJ(3)),
    "known sds": _model("x + (x|g)", group_sd=0.8, prior=lb.Conjugate(0, 4.0)),
    "categories": _model("x + (0 + C(h)|g)", prior=lb.Flat()),
    "independent": _model("x + (x + C(h)||g)"),
    "surface": _model("te(x, v, k=[3, 4])", weights="precision"),
    "surface with a known sd": _model("te(x, v, k=3) + (1|h)", group_sd={"te(x, v)[x]": 0.7}),
    "correlated and crossed": _model("0 + (x|h) + (1|g) + (v|k)"),
    "nested": _large("x + (x|pupil) + (1|form) + (x|h)"),
    "same levels": _large("x + (1|pupil) + (0 + x|pupil) + (1|form)", weights="precision"),
    "large crossed": _large("x + (1|pupil) + (1|item)"),
    "nested and crossed": _large("x + (x|pupil) + (1|h) + (1|item)", prior=lb.GPrior(30)),
}


def textbook_density(model):
    """log p(y, w, t) by PyMC, with t the logs of the scales in the order of the prior."""
    scales = model._model.problem.hyperparameters
    pymc_model = remove_value_transforms(model.to_pymc())
    logp = pymc_model.compile_logp(mode=INTERPRET)
    free = {variable.name for variable in pymc_model.free_RVs}

    def density(w, t):
        point, jacobian = {"w": w}, 0.0
        for k in model._labels.scale_order:
            scale = scales[k]
            value = np.exp(t[k])
            name = str(scale) if str(scale) in free else scale.name
            vector = pymc_model[name].ndim
            point[name] = np.append(point.get(name, []), value) if vector else value
            jacobian += t[k]
        return float(logp(point)) + jacobian

    return density


def jacobian(function, x, step=1e-5):
    """By central differences, with a column for each entry of x."""
    columns = [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    return np.array(columns).T
