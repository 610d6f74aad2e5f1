"""Leaves some of a test's named cases to `make test-long`."""

import pytest


def long_for(cases, *names):
    assert set(names) <= set(cases)
    return [pytest.param(name, marks=[pytest.mark.long] * (name in names)) for name in cases]


def long_except(cases, *names):
    assert set(names) <= set(cases)
    return long_for(cases, *(name for name in cases if name not in names))
