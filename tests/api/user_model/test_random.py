"""The first few of the random graphs and models that benchmarks/random_pymc.py runs."""

import dense_grid
import numpy as np
import pytest
import random_graphs
import random_models
from scipy import stats


@pytest.mark.parametrize("seed", [*range(24), 634, 937])  # the last hold sparse products of NaN
def test_a_random_graph_has_pytensors_values(seed):
    found = random_graphs.comparisons(seed)
    assert len(found) >= random_graphs.STEPS
    assert [how for how, agrees in found if not agrees] == []


def test_the_graphs_show_a_misreading(monkeypatch):
    monkeypatch.setattr(random_graphs, "made_harmless", lambda _, output, __: output)
    assert not all(agrees for seed in range(12) for _, agrees in random_graphs.comparisons(seed))


#: The last has a far corner in which the log density is all rounding.
LATER = [*range(3, 24), 129]


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in LATER)]
)
def test_a_random_model_agrees_with_a_dense_grid(seed):
    outcome = random_models.outcome(seed)
    assert outcome.raised is None, outcome
    assert outcome.ratio <= 1, outcome
    assert outcome.doubt < 1e-5, outcome


def test_the_grid_agrees_with_a_closed_form():
    """One observation of 2, with a precision that has a Gamma(3, 1) prior."""

    def given(values):
        logs = stats.norm.logpdf(2, 0, values["precision"] ** -0.5)
        return logs, *np.empty((2, len(logs), 0))

    found, doubt = dense_grid.integrate([dense_grid.Axis("precision", stats.gamma(3))], given)
    assert found.log_evidence == pytest.approx(stats.t.logpdf(2, 6, 0, 3**-0.5), abs=1e-12)
    assert [*found.mean, *found.sd] == pytest.approx([3.5 / 3, 3.5**0.5 / 3], abs=1e-12)
    assert doubt < 1e-12
