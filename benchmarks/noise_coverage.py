"""How often 90% intervals hold the truth, with the truth drawn from the prior.

The errors are simulated here from their dense covariance, by none of the library's code.
Usage: python benchmarks/noise_coverage.py [data sets]
"""

import sys

import numpy as np
import pandas as pd

import linbayes as lb

LENGTH, HORIZONS = 16, (1, 2, 6)
MODELS = {
    "se": ("y ~ x + (1|unit)", {"se": "se", "group_sd": lb.HalfNormal(1)}),
    "sigma_by": ("y ~ x", {"sigma_by": "unit", "sigma": lb.HalfNormal(1)}),
    "AR1": ("y ~ x", {"errors": lb.AR1("t", by="unit"), "sigma": lb.HalfNormal(1)}),
}

#: Of three visits each. Under AR1 they are steps of time, with a σ for each.
SUBJECTS = 20
STRUCTURES = {
    "Unstructured": {"errors": lb.Unstructured("t", by="unit")},
    "AR1, sigma_by time": {"errors": lb.AR1("t", by="unit"), "sigma_by": "t"},
}


def covered(name: str, rng: np.random.Generator) -> dict[str, float]:
    times = [*np.delete(np.arange(LENGTH), [3, 8, 9]), *(LENGTH - 1 + h for h in HORIZONS)]
    unit, t = np.repeat([0, 1], len(times)), np.tile(times, 2)
    x, se, w = rng.normal(size=len(t)), rng.uniform(0.3, 2, len(t)), rng.normal(size=2)
    scales, rho = np.abs(rng.normal(size=2)), rng.uniform(-1, 1) * (name == "AR1")
    sds = {"se": se, "sigma_by": scales[unit], "AR1": np.full(len(t), scales[0])}[name]
    cov = np.outer(sds, sds) * (unit[:, None] == unit) * rho ** np.abs(t[:, None] - t)
    effects = rng.normal(0, scales[0], 2)[unit] * (name == "se")
    y = w[0] + w[1] * x + effects + np.linalg.cholesky(cov) @ rng.normal(size=len(t))
    data = pd.DataFrame({"x": x, "y": y, "t": t, "unit": unit, "se": se})
    formula, options = MODELS[name]
    posterior = lb.Regression(formula, data[t < LENGTH], prior=lb.Isotropic(1), **options).exact()
    new = data[(t >= LENGTH) & (unit == 0)]
    ends, forecast = posterior.quantile([0.05, 0.95]), posterior.predict(new)
    truths = {
        "slope": (ends.w[:, 1], w[1]),
        "scale": (ends.get("sigma", ends.get("tau")), scales[0]),
    }
    truths |= {"rho": (ends.rho, rho)} if name == "AR1" else {}
    for h, own, value in zip(HORIZONS, forecast.quantile([0.05, 0.95]).T, new.y, strict=True):
        truths[f"{h} ahead"] = own, value
    truths["their total"] = forecast.contrast(1).quantile([0.05, 0.95]), new.y.sum()
    return held(truths)


def covered_in_visits(name: str, rng: np.random.Generator) -> dict[str, float]:
    """The first subject misses the middle visit, and the second the last two."""
    R = rng.uniform(-1, 1) ** np.abs(np.arange(3)[:, None] - np.arange(3))
    while name == "Unstructured":  # LKJ(1) is uniform over correlation matrices
        upper = np.triu(rng.uniform(-1, 1, (3, 3)), 1)
        if np.linalg.det(R := np.eye(3) + upper + upper.T) > 0:
            break
    (unit, t), sds = np.divmod(np.arange(3 * SUBJECTS), 3), np.abs(rng.normal(size=3))
    x, w = rng.normal(size=len(t)), rng.normal(size=2)
    errors = rng.normal(size=(SUBJECTS, 3)) @ np.linalg.cholesky(R).T * sds
    data = pd.DataFrame({"x": x, "y": w[0] + w[1] * x + errors.ravel(), "t": t, "unit": unit})
    seen = data[(rng.random(len(t)) < 0.85) | (unit < 2)].drop([1, 4, 5])
    priors = {"prior": lb.Isotropic(1), "sigma": lb.HalfNormal(1)}
    posterior = lb.Regression("y ~ x", seen, **priors, **STRUCTURES[name]).exact()
    q, dropped = [0.05, 0.95], posterior.predict(data[4:6]).contrast(1)
    ends = posterior.quantile(q)
    return held(
        {
            "slope": (ends.w[:, 1], w[1]),
            "scale": (ends.sigma[:, 2], sds[2]),
            "rho": (ends.rho if "rho" in ends else ends["corr"][:, 2], R[1, 2]),
            "a gap": (posterior.predict(data[1:2]).quantile(q), data.y[1]),
            "their total": (dropped.quantile(q), data.y[4:6].sum()),
        }
    )


def held(truths: dict) -> dict[str, float]:
    return {
        key: float(np.ravel(own[0])[0] < value < np.ravel(own[1])[0])
        for key, (own, value) in truths.items()
    }


if __name__ == "__main__":
    count, rng = int(sys.argv[1]) if sys.argv[1:] else 1000, np.random.default_rng(0)
    rates = {name: pd.DataFrame(covered(name, rng) for _ in range(count)).mean() for name in MODELS}
    for name in STRUCTURES:
        rates[name] = pd.DataFrame(covered_in_visits(name, rng) for _ in range(count)).mean()
    print(pd.DataFrame(rates).T.round(3), f"standard error {0.3 / count**0.5:.3f}", sep="\n")
