"""The generator of awkward problems covers what it lists, and can grow."""

import pandas as pd
import pytest
from awkward import problem
from awkward.generator import TERMS
from awkward.noises import NOISES
from awkward.priors import PRIORS
from awkward.terms import GROUPS, nothing


@pytest.mark.long
def test_every_option_occurs():
    kinds = pd.DataFrame([problem(seed).kinds for seed in range(200)])
    for choice, options in (TERMS | NOISES | {"prior": PRIORS}).items():
        assert set(kinds[choice]) == set(options)


def test_a_new_option_changes_only_the_seeds_that_take_it(monkeypatch):
    before = [problem(seed) for seed in range(20)]
    monkeypatch.setitem(GROUPS, "new", (5, nothing))
    kept = [(old, new) for old in before if (new := problem(old.seed)).kinds["groups"] != "new"]
    assert 0 < len(kept) < len(before)
    for old, new in kept:
        assert (new.formula, repr(new.arguments)) == (old.formula, repr(old.arguments))
        pd.testing.assert_frame_equal(new.table, old.table)
