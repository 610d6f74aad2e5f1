"""Outside test sets, which live beside the checkout and not in it."""

import json
from pathlib import Path

import pandas as pd
import pytest

import linbayes as lb

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference"
ABSENT = "the reference sets (../shared/reference) are absent"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason=ABSENT)

POSTERIORDB = sorted(path.stem for path in REFERENCE.glob("posteriordb/*.json")) or ["absent"]


def posteriordb_case(name):
    if not REFERENCE.is_dir():
        pytest.skip(ABSENT)
    path = REFERENCE / "posteriordb" / name
    return json.loads(path.with_suffix(".json").read_text()), pd.read_csv(path.with_suffix(".csv"))


def posteriordb_model(name):
    case, data = posteriordb_case(name)
    if "group" in case:
        return lb.Regression(
            f"y ~ 1 + (1|{case['group']})",
            data,
            prior=lb.Gaussian(case["prior"]["mu"]["mean"], case["prior"]["mu"]["sd"]),
            group_sd=_hyperprior(case["prior"]["tau"]),
            se=case["known_noise_sd"],
        )
    weights, prior = case["prior"]["weights"], lb.Flat()
    if weights["family"] != "flat":
        # Where the intercept's prior is a wide Student t, a Gaussian of its scale stands in.
        sd = [weights["intercept"]["scale"] if sd is None else sd for sd in weights["sd"]]
        prior = lb.Gaussian(weights["mean"], sd)
    sigma = _hyperprior(case["prior"]["sigma"])
    return lb.Regression.from_arrays(data[case["columns"]], data.y, prior=prior, sigma=sigma)


def posteriordb_errors(name):
    """For each parameter, the mean's error in the reference's MCSEs and the sd's relative one."""
    reference = pd.DataFrame(posteriordb_case(name)[0]["reference"]).T
    posterior = posteriordb_model(name).exact()
    ours = posterior.summary().rename(
        index=lambda label: label.removeprefix("w[").removesuffix("]")
    )
    if "tau" in reference.index:
        effects = enumerate(posterior.model.coef_names[1:], 1)
        thetas = posterior.contrast({f"theta[{j}]": {"Intercept": 1, e: 1} for j, e in effects})
        ours = pd.concat([thetas.summary(), ours.iloc[[0, -1]].set_axis(["mu", "tau"])])
    ours = ours.loc[reference.index]
    means = (ours["mean"] - reference["mean"]) / reference["mcse_mean"]
    return means.abs().to_numpy(float), (ours["sd"] / reference["sd"] - 1).abs().to_numpy(float)


def _hyperprior(given):
    families = {"half_cauchy": lb.HalfCauchy, "half_normal": lb.HalfNormal}
    if given["family"] == "flat":
        return lb.Flat()
    if given["family"] == "half_t":
        return lb.HalfStudentT(given["df"], given["scale"])
    return families[given["family"]](given["scale"])


LME4_SETS = ["sleepstudy", "Dyestuff2", "Penicillin", "Pastes", "Oats", "Machines", "Chem97"]
LME4_SETS += ["egsingle", "InstEval"]


def r_case(name):
    """R's results, the formula and the table."""
    if not REFERENCE.is_dir():
        pytest.skip(ABSENT)
    case = json.loads((REFERENCE / "r" / f"{name}.json").read_text())
    data = pd.read_csv(next(REFERENCE.glob(f"r/{name}.csv*")))
    return case, case.get("formula", "").replace("yield", "`yield`"), data


def related_case(name, **options):
    """R's results for a model with related levels, and that model."""
    case, formula, data = r_case(name)
    if name == "lim2014":
        tree = pd.read_csv(REFERENCE / "r" / "lim2014-cov.csv.gz")
        options |= {"se": "se", "group_cov": {"phy": tree}}
    return case, lb.Regression(formula, data, **options)
