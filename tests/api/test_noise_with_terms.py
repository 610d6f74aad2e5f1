"""Correlated errors beside surfaces, processes and related levels, against N × N algebra."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from marks import long_except
from numpy.testing import assert_allclose
from related_models import LEVELS, PARENTS, by_level, filtered, kinship, matern, outer, same
from trials import VISITS, trial

import linbayes as lb
from linbayes.cli import main, predictions
from linbayes.models.data import progress

TAU, LENGTH = 0.2, 3.0
NOISES = {"visits": lb.Unstructured("v", by="id"), "AR1": lb.AR1("v", by="id")}
TERMS = "x + te(east, north, k=3) + (1|g) + gp(t, by=C(id)) + rw(t, order=2) + season(t, 3)"


def tables():
    """The new rows fill gaps, and bring a new subject of an unseen level at later times."""
    rng, (subject, visit) = np.random.default_rng(0), np.divmod(np.arange(90), 3)
    last = subject == subject.max()
    rows = pd.DataFrame({"id": subject, "v": visit, "t": subject // 2 + visit + 3 * last})
    rows["g"] = np.where(last, "h", np.array(LEVELS)[subject % 7])
    rows["x"], rows["w"] = rng.normal(size=90), rng.uniform(0.5, 2, 90)
    rows["y"] = rng.normal(size=30)[subject] + rng.normal(size=90) * (1 + visit / 2)
    new = last | rows.index.isin([0, 4, 8, 9, 10, 19, 20, 24, 26])
    rows[["east", "north"]] = rng.uniform(-1, 1, (90, 2)) * np.where(new, 0.5, 1)[:, None]
    return (rows[each].sample(frac=1, random_state=1) for each in (~new, new))


DATA, NEW = tables()


def fit(noise, data=DATA):
    names = [term for term in TERMS.split(" + ") if term != "x"]
    sds = dict.fromkeys((name.replace(", k=3", "") for name in names), TAU)
    options = {"errors": NOISES[noise], "sigma_by": "v", "weights": "w", "length": LENGTH}
    options |= {"group_sd": sds, "group_cov": {"g": lb.Pedigree(PARENTS)}}
    return lb.Regression(f"y ~ {TERMS}", data, prior=lb.Isotropic(2.0), **options)


def covariances(found, rows):
    """Of what all rows share, of the levels, of the copies and of the errors."""
    design, v = found._model.design, rows.v.to_numpy()
    X, variances = design.encode(rows)[0].X, np.full(design.width, 4.0)
    variances[design.smooths[0].penalised] = TAU**2
    shared = X * variances @ X.T + TAU**2 * (filtered(rows, [1, -2, 1]) + filtered(rows, [1] * 3))
    if "rho" in found.mean:
        R = float(found.mean["rho"]) ** np.abs(v[:, None] - v)
    else:
        upper = np.zeros((3, 3))
        upper[np.triu_indices(3, 1)] = found.mean["corr"]
        R = (np.eye(3) + upper + upper.T)[np.ix_(v, v)]
    errors = R * outer(found.mean.sigma.values[v] / np.sqrt(rows.w)) * same(rows.id)
    copies = TAU**2 * matern(rows, ["t"], 1.5, LENGTH) * same(rows.id)
    return shared, TAU**2 * by_level(kinship(), rows), copies, errors


@pytest.mark.parametrize("noise", long_except(NOISES, "visits"))
def test_joint_predictions_with_any_choice_of_groups(noise):
    found, n = fit(noise).evidence_framework(), len(DATA)
    rows = pd.concat([DATA.assign(fitted=True), NEW.assign(fitted=False)], ignore_index=True)
    shared, levels, copies, errors = covariances(found, rows)
    whole, alone = shared + levels + copies + errors, np.diag(errors.diagonal())
    for options, cov in [
        ({}, whole),
        ({"noise": False}, whole - errors),
        ({"groups": False}, shared + alone),
        ({"groups": ["g"]}, shared + levels + alone),
        ({"groups": ["id"]}, whole - levels),
        ({"groups": "new"}, shared + alone + 2 * TAU**2 * np.eye(len(rows))),
    ]:
        gain, predicted = (
            np.linalg.solve(whole[:n, :n], cov[:n, n:]).T,
            found.predict(NEW, **options),
        )
        expected = cov[n:, n:] - gain @ cov[:n, n:]
        assert_allclose(predicted.mean, gain @ DATA.y.to_numpy(), atol=1e-8)
        assert_allclose(predicted.cov, expected, atol=1e-8)
        assert_allclose(predicted.contrast(1).sd ** 2, expected.sum(), atol=1e-7)


def test_subjects_are_left_out_whole():
    """With ρ as the only unknown, a subject's density is a ratio of two sums over ρ."""
    data = DATA[DATA.id < 6]
    options = {"sigma": 1.0, "group_sd": TAU, "length": LENGTH, "prior": lb.Isotropic(2.0)}
    model = lb.Regression("y ~ gp(t, by=C(id))", data, errors=NOISES["AR1"], **options)
    rhos, weights = np.polynomial.legendre.leggauss(400)
    errors = rhos[:, None, None] ** np.abs(np.subtract.outer(*[data.v.to_numpy()] * 2))
    covs = 4 + (errors + TAU**2 * matern(data, ["t"], 1.5, LENGTH)) * same(data.id)

    def log_evidence(kept):
        own, y = covs[:, kept][:, :, kept], data.y.to_numpy()[kept]
        logs = np.linalg.slogdet(2 * np.pi * own)[1] + np.linalg.solve(own, y) @ y
        return np.log(weights @ np.exp(-logs / 2))

    subject = data.id.to_numpy()
    expected = [log_evidence(subject >= 0) - log_evidence(subject != i) for i in range(6)]
    assert_allclose(model.exact().loo(by="id").elpd_i, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "covered"),
    [
        ("(1|id)", True),
        ("gp(v, by=C(id))", True),
        ("gp(x, by=C(id))", False),
        ("(0 + x|id)", False),
    ],
)
def test_a_term_that_unstructured_errors_cover_gets_a_note(terms, covered):
    model = lb.Regression(f"y ~ {terms}", DATA, errors=NOISES["visits"])
    assert ("errors=Unstructured allows all that" in str(model)) == covered


def test_a_new_copy_of_a_process_gets_the_note_of_a_new_group():
    model = lb.Regression("y ~ gp(t, by=C(id))", DATA, sigma=1.0, group_sd=TAU, length=LENGTH)
    note = "3 of the rows are in groups of gp(t, by=C(id)) that the fit has not seen."
    assert model.exact().predict(NEW).summary().attrs["notes"] == [note]


def test_few_subjects_are_told_the_ways_out(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    for subjects, told in (4, True), (30, False):
        lb.Regression("y ~ visit", trial(subjects, 2, dropout=0), errors=VISITS).exact()
        assert ("Give tolerance=0.05; or take errors=lb.AR1" in capsys.readouterr().err) == told


def test_the_command_prints_the_notes_of_all_its_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("rows.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    whole = predictions._batches
    monkeypatch.setattr(
        predictions,
        "_batches",
        lambda *given: ((a[i::2], b[i::2]) for a, b in whole(*given) for i in range(2)),
    )

    def notes(*more):
        options = ["--ar1", "v", "--ar1-by", "id", "--sigma", "1", "--save", "fit.nc", *more]
        for line in ["fit", "rows.csv", "y ~ x", *options], ["predict", "fit.nc", "new.csv"]:
            result = CliRunner().invoke(main, line, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        return result.stderr

    assert notes().startswith("8 of the rows are predicted as in a new series")
    assert "save with --save-rows" in notes()
    assert notes("--save-rows").startswith("3 of the rows are predicted as in a new series")
