"""Shared fixtures."""

import pytest


def pytest_collection_modifyitems(items):
    # The notebooks take longest, and at the end they would leave the other workers idle.
    items.sort(key=lambda item: "::test_notebook" not in item.nodeid)


@pytest.fixture
def beyond_quadrature(monkeypatch):
    """Lets a small model stand for one with too many hyperparameters for an exact posterior."""
    monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 2)
