"""Shared fixtures; and which tests are slow, for `make quick` to leave out."""

from fnmatch import fnmatch

import pytest

#: Patterns of test ids below tests/. They sample, plot, start processes or integrate at length.
SLOW = (
    "test_documents.py::test_notebook*",
    "test_documents.py::test_examples*",
    "test_library_insides.py::*",
    "analytic/gaussian/test_draws.py::*",
    "analytic/test_exact.py::*",
    "analytic/test_hard_problems.py::*",
    "analytic/test_leave_one_out.py::*",
    "analytic/test_mixed_posteriors.py::*",
    "analytic/test_properties.py::*",
    "api/checking/test_calibration.py::*",
    "api/checking/test_jax.py::*",
    "api/checking/test_real_samplers.py::*",
    "api/checking/test_routes.py::*",
    "api/checking/test_target.py::*",
    "api/checking/test_validation.py::*",
    "api/checking/test_verdict_cases.py::*",
    "api/estimator/*",
    "api/lecture/*",
    "api/plots/*",
    "api/results/test_average.py::*",
    "api/results/test_draw_groups.py::*",
    "api/results/test_other_likelihoods.py::*",
    "api/storage/test_upgrade.py::*",
    "api/test_dask.py::*",
    "api/test_mixed_models.py::*",
    "api/test_noise.py::*",
    "api/test_sampling.py::*",
    "api/test_smooths.py::*",
    "api/test_suite.py::*",
    "api/user_model/*",
    "inference/*",
    "models/pymc/*",
    "*::test_a_wide_fit_forms_no_square_matrix",
    "*::test_an_exact_answer_loads_no_sampler_and_no_plotting",
    "*::test_damage_is_reported_or_harmless",
    "*::test_levels_that_meet_few_crossed_effects_take_the_sparse_update",
    "*::test_no_heavy_library_is_imported",
    "*::test_nothing_needless_is_imported*",
    "*::test_the_manuals_examples_run",
)


def pytest_collection_modifyitems(items):
    # The notebooks take longest, and at the end they would leave the other workers idle.
    items.sort(key=lambda item: "::test_notebook" not in item.nodeid)
    for item in items:
        if any(fnmatch(item.nodeid, f"tests/{pattern}") for pattern in SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def beyond_quadrature(monkeypatch):
    """Lets a small model stand for one with too many hyperparameters for an exact posterior."""
    monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 2)
