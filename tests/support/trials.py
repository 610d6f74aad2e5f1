"""Simulated trials with repeated visits."""

import numpy as np
import pandas as pd

import linbayes as lb

VISITS = lb.Unstructured("visit", by="id")


def trial(subjects, visits, dropout=0.06, missed=0.0, seed=0):
    """After each visit a share of the subjects leave, and those who stay miss a share at random."""
    rng, times = np.random.default_rng(seed), np.arange(visits)
    correlations, sds = 0.3 + 0.7 * 0.8 ** np.abs(times[:, None] - times), 1 + times / 4
    errors = rng.normal(size=(subjects, visits)) @ np.linalg.cholesky(correlations).T * sds
    subject, visit = np.divmod(np.arange(errors.size), visits)
    base, treated = rng.normal(size=subjects)[subject], subject % 2
    data = pd.DataFrame({"id": subject, "visit": [f"v{k}" for k in visit], "base": base})
    data["arm"] = np.where(treated, "treated", "control")
    data["y"] = base + 0.2 * visit * treated + errors.ravel()
    stays = rng.random((subjects, 1)) < (1 - dropout) ** times
    return data[stays.ravel() & (rng.random(len(data)) >= missed)]
