"""Models with each kind of noise, and their errors' covariance written out from the table."""

from itertools import combinations

import numpy as np
import pandas as pd

import linbayes as lb


def panel(seed=0, length=14):
    """Four series with gaps, shuffled. Each stays in one arm, and passes through the seasons."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([list("abcd"), range(length)], names=["unit", "t"])
    data = rows.to_frame(index=False).sample(frac=0.8, random_state=seed).reset_index(drop=True)
    n = len(data)
    data = data.assign(
        x=rng.normal(size=n),
        arm=np.where(data.unit < "c", "quiet", "loud"),
        season=data.t % 3,
        person=persons(data),
        w=rng.uniform(0.5, 3, n),
    )
    errors = rng.multivariate_normal(np.zeros(n), correlations(data, 0.6))
    return data.assign(y=1 + data.x + errors * np.where(data.arm == "loud", 2, 0.5))


def persons(data):
    """Each round of a unit's seasons, as the visits of one subject."""
    return data.unit + (data.t // 3).astype(str)


IN_TIME = {"errors": lb.AR1("t", by="unit")}
IN_VISITS = {"errors": lb.Unstructured("season", by="person")}

NOISY = {
    "se": ("y ~ x + (1|unit)", {"se": "w"}),
    "strata": ("y ~ x + arm", {"sigma_by": "arm"}),
    "weighted strata with groups": ("y ~ x + (1|season)", {"sigma_by": "arm", "weights": "w"}),
    "strata with slopes": ("y ~ x + (x|unit)", {"sigma_by": "season", "prior": lb.Flat()}),
    "AR": ("y ~ x + t + offset(w)", IN_TIME),
    "AR under a g-prior": ("y ~ x + t", {**IN_TIME, "prior": lb.GPrior(4), "weights": "w"}),
    "AR with se": ("y ~ x", {**IN_TIME, "se": "w"}),
    "AR with strata": ("y ~ 0 + x + arm", {**IN_TIME, "sigma_by": "arm"}),
    "AR with changing strata": ("y ~ x", {**IN_TIME, "sigma_by": "season", "weights": "w"}),
    "AR in groups with changing strata": ("y ~ x + (1|unit)", {**IN_TIME, "sigma_by": "season"}),
    "AR within groups": ("y ~ x + (1|unit)", IN_TIME),
    "AR within slopes": ("y ~ x + (t|unit) + (1|arm)", {**IN_TIME, "weights": "w"}),
    "AR across groups": ("y ~ x + (1|season)", IN_TIME),
    "AR within and across": ("y ~ x + (1|unit) + (x|season)", {**IN_TIME, "sigma_by": "arm"}),
    "visits": ("y ~ x + C(season) + offset(w)", IN_VISITS),
    "weighted visits with slopes": ("y ~ x + (x|unit)", {**IN_VISITS, "weights": "w"}),
}


def noisy(name, data=None):
    formula, options = NOISY[name]
    return lb.Regression(formula, panel() if data is None else data, **options)


def correlations(data, rho):
    unit, t = data.unit.to_numpy(), data.t.to_numpy()
    return (unit[:, None] == unit) * rho ** np.abs(t[:, None] - t)


def covariance(name, data, problem, theta):
    """Of the errors of the rows of `data`."""
    options, visits = NOISY[name][1], "visits" in name
    values = dict(
        zip(map(str, problem.hyperparameters), problem.report(theta[None])[0], strict=True)
    )
    if "se" in options:
        sds = data.w.to_numpy()
    elif strata := "season" if visits else options.get("sigma_by"):
        sds = np.array([values[f"sigma[{level}]"] for level in data[strata]])
    else:
        sds = np.full(len(data), values["sigma"])
    if "weights" in options:
        sds = sds / np.sqrt(data.w.to_numpy())
    if visits:
        R, person = np.eye(3), persons(data).to_numpy()
        for j, k in combinations(range(3), 2):
            R[j, k] = R[k, j] = values[f"corr[{j}, {k}]"]
        within = R[np.ix_(data.season, data.season)]
        return np.outer(sds, sds) * within * (person[:, None] == person)
    return np.outer(sds, sds) * (
        correlations(data, values["rho"]) if "rho" in values else np.eye(len(data))
    )
