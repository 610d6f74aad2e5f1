"""Leaves some of a test's cases to `make test-long`."""

import pytest


def long_for(cases, *chosen):
    assert set(chosen) <= set(cases)
    return [pytest.param(case, marks=[pytest.mark.long] * (case in chosen)) for case in cases]


def long_except(cases, *chosen):
    assert set(chosen) <= set(cases)
    return long_for(cases, *(case for case in cases if case not in chosen))
