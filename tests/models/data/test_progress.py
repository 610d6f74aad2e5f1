"""What long or oversized work says."""

import time

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.models.data import progress


@pytest.mark.parametrize("wanted", [True, False])
def test_long_work_without_steps_is_announced(wanted, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    with progress.announced("Compiling", wanted):
        time.sleep(0.3)
    assert capsys.readouterr().err == "Compiling ...\n" * wanted


def test_work_that_outgrows_the_memory_names_a_way_out(monkeypatch):
    def too_large(*_):
        raise MemoryError("Unable to allocate 75 GiB")

    posterior = lb.Regression("y ~ 1", pd.DataFrame({"y": np.arange(9.0)})).exact()
    monkeypatch.setattr(type(posterior.internals.exact.rule), "draw", too_large)
    with pytest.raises(MemoryError, match=r"Drawing needs more memory.*75 GiB.*fewer draws"):
        posterior.draw(10)
