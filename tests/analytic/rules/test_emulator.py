"""A Gaussian process in place of the evidence, against the same integral without it."""

import numpy as np
import pytest
from marks import long_except
from related_models import table

import linbayes as lb
from linbayes.analytic.sobol import integrands
from linbayes.analytic.sobol.interpolation import FullError, Process

#: A ridge of τ and the length; a plateau as σ vanishes; and two terms.
TERMS = ["gp(east, north)", "gp(x, nu=0.5)", "(1|g) + rw(t)"]


@pytest.mark.parametrize("terms", long_except(TERMS, TERMS[0]))
def test_the_posterior_is_within_the_errors(terms, monkeypatch):
    model, emulators = lb.Regression(f"y ~ {terms}", table()), []

    def fit_emulator(*arguments, fit=integrands.fit_emulator):
        emulators.append(fit(*arguments))
        return emulators[-1]

    monkeypatch.setattr(integrands, "fit_emulator", fit_emulator)
    monkeypatch.setattr(integrands, "COSTLY_NODE", np.inf)
    monkeypatch.setattr(integrands, "EMULATED_NODE", np.inf)
    direct = model.exact(tolerance=0.009)

    monkeypatch.setattr(integrands, "EMULATED_NODE", 0)
    emulated = model.exact()
    assert len(emulators) == 1
    assert emulators[0] is not None
    allowed = direct.error + emulated.error
    assert abs(emulated.log_evidence - direct.log_evidence) < allowed
    for gaps in (emulated.mean - direct.mean, emulated.sd - direct.sd):
        assert all(each.max() < allowed for each in abs(gaps / direct.sd).values())


def test_a_process_stops_before_rounding_makes_it_overflow():
    """Points that all but coincide disagree, as they do where rounding roughens an evidence."""
    rng = np.random.default_rng(0)
    prediction = Process(2).at(rng.normal(size=(1400, 2)) * [1, 1e-3])

    def observe_all():
        for i in range(1400):
            prediction.observe(i, 1e3 * rng.normal(), 0.0)

    with np.errstate(over="raise"), pytest.raises(FullError):
        observe_all()
