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
    return {
        key: float(np.ravel(own[0])[0] < value < np.ravel(own[1])[0])
        for key, (own, value) in truths.items()
    }


if __name__ == "__main__":
    count, rng = int(sys.argv[1]) if sys.argv[1:] else 1000, np.random.default_rng(0)
    rates = {name: pd.DataFrame(covered(name, rng) for _ in range(count)).mean() for name in MODELS}
    print(pd.DataFrame(rates).T.round(3), f"standard error {0.3 / count**0.5:.3f}", sep="\n")
