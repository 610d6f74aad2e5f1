"""The whole posterior under `Unstructured`, in CPU time on one thread, beside nlme and PyMC.

PyMC's model is the usual one, with an `MvNormal` for each pattern of visits. It draws four chains
of 1,000 by nutpie, and its compiling is timed apart.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_models import our_seconds, r_seconds
from noise import NLME
from threadpoolctl import threadpool_limits
from timing import REFERENCE, Row, reference_model

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from trials import VISITS, trial

import linbayes as lb

GLS = (
    "gls({}, transform(data, k=as.integer(factor(visit))), correlation=corSymm(form=~k|id), "
    "weights=varIdent(form=~1|visit))"
)


def cases() -> Iterator[tuple[str, str, pd.DataFrame, float]]:
    """Each with the seconds that we may take."""
    if REFERENCE.is_dir():
        formula, path = reference_model("BtheB")
        yield "BtheB", formula, pd.read_csv(path), 2
    yield "8 visits of 300 subjects", "y ~ base + arm * visit", trial(300, 8), 10


def pymc_seconds(formula: str, data: pd.DataFrame) -> tuple[float, float]:
    """To compile, and to sample."""
    import nutpie
    import pymc as pm

    data = data.sort_values(["id", "visit"])
    dense, (visit, levels) = lb.Regression(formula, data), pd.factorize(data.visit, sort=True)
    patterns = pd.Series(2**visit).groupby(data.id.to_numpy()).transform("sum")
    start, spread = time.process_time(), dense.y.std()
    with pm.Model() as model, threadpool_limits(1):
        mu = dense.X @ pm.Normal("w", 0, 2.5 * spread, shape=dense.X.shape[1])
        sds = pm.Exponential.dist(1 / spread, shape=len(levels))
        root = pm.LKJCholeskyCov("root", n=len(levels), eta=1, sd_dist=sds, store_in_trace=False)[0]
        for pattern in patterns.unique().tolist():
            rows = np.flatnonzero(patterns == pattern).reshape(-1, pattern.bit_count())
            own = root[visit[rows[0]]]
            pm.MvNormal(f"y{pattern}", mu[rows], cov=own @ own.T, observed=dense.y[rows])
        compiled, ready = nutpie.compile_pymc_model(model), time.process_time()
        nutpie.sample(compiled, draws=1000, chains=4, cores=1, seed=0, progress_bar=False)
    return ready - start, time.process_time() - ready


def rows() -> Iterator[Row]:
    for name, formula, data, allowed in cases():
        ours = min(our_seconds(formula, data, errors=VISITS) for _ in range(2))
        job = f"{name}, printed ({ours:.2g} s)"
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv", index=False)
            if shutil.which("Rscript") and (
                theirs := r_seconds(NLME, path, GLS.format(formula), 1)
            ):
                yield job, "nlme::gls", theirs / ours, theirs / allowed
        compiling, sampling = pymc_seconds(formula, data)
        peer = f"PyMC ({compiling:.2g} s to compile, {sampling:.2g} s to sample)"
        yield job, peer, (compiling + sampling) / ours, 10
