"""Reading `to_pymc()` back gives the regression's own posterior, by another solver."""

from functools import partial

import numpy as np
import pytest
from marks import long_except
from model_zoo import MANY_SCALES, MIXED, WITHIN_QUADRATURE, table
from noisy_models import noisy

import linbayes as lb

# The other mixed models take from 40,000 to 600,000 nodes.
QUICK = ("correlated", "as written", "known sds", "independent", "large crossed")
MODELS = WITHIN_QUADRATURE | MANY_SCALES | {name: MIXED[name] for name in QUICK}
MODELS |= {name: partial(noisy, name) for name in ("se", "strata", "AR with se")}
MODELS["smooth"] = lambda: lb.Regression("y ~ s(x)", table(100))


@pytest.mark.parametrize("name", long_except(MODELS, "default", "grouping", "strata"))
def test_both_routes_agree(name):
    model = MODELS[name]()
    ours, read = model.exact(), lb.exact(model.to_pymc())
    allowed = ours.error + read.error + 1e-7
    for variable, sd in ours.sd.items():
        known = np.isfinite(sd.values)
        assert (np.isfinite(read.sd[variable].values) == known).all()
        for moment in ("mean", "sd"):
            theirs, own = (getattr(each, moment)[variable].values[known] for each in (read, ours))
            assert (np.abs(theirs - own) <= allowed * sd.values[known]).all()
    if model.internals.model.problem.proper:
        assert read.log_evidence == pytest.approx(ours.log_evidence, abs=allowed)
    if name == "correlated":
        report = lb.validate(read.draw(seed=0), ours)
        assert report.verdict == "pass"
        assert "centred_" not in report.reason
