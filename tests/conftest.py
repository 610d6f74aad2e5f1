"""Shared fixtures."""

import gc

import pytest


def pytest_collection_modifyitems(items):
    # The notebooks take longest, and at the end they would leave the other workers idle.
    items.sort(key=lambda item: "::test_notebook" not in item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # The imported libraries' objects live to the end, so a search for garbage need not walk them.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def uncompiled():
    """PyTensor evaluates with NumPy, inner graphs and initial points included."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture
def beyond_quadrature(monkeypatch):
    """Lets a small model stand for one with too many hyperparameters for an exact posterior."""
    monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 2)
