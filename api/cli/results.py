"""The command's results, as text or as JSON."""

import json
import math
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from linbayes.cli.messages import note
from linbayes.regression import Regression
from linbayes.results.display import as_text
from linbayes.results.posterior import Posterior
from linbayes.results.prediction import Prediction

if TYPE_CHECKING:
    from linbayes.checking.report import Report


def of_fit(
    posterior: Posterior, var_names: Sequence[str] | None, ci_prob: float, as_json: bool
) -> str:
    model, lines = posterior.model, []
    design = model.internals.model.design
    if folded := var_names is None and not as_json:
        lines = [
            f"{g.written}: {len(g.levels):,} effects, with --var-name {shlex.quote(g.name)}"
            for g in design.groupings
        ]
    summary = posterior.summary(ci_prob, var_names=var_names, groups=not folded)
    notes = summary.attrs["notes"]
    for text in notes:
        note(text)
    if not as_json:
        return as_text(posterior._framed(summary, *lines), max_rows=None)  # noqa: SLF001
    rows = zip(
        summary.index.map(_keys(model)), summary.iloc[:, :4].to_numpy().tolist(), strict=True
    )
    edf = {"edf": posterior.edf.to_series().to_dict()} if design.smooths else {}
    return _json(
        formula=model.formula,
        rows_used=model.n_rows,
        rows_dropped=model.n_dropped,
        log_evidence=posterior.log_evidence if model.internals.model.problem.proper else None,
        error=posterior.error,
        ci_prob=ci_prob,
        parameters={
            key: {"mean": mean, "sd": sd, "interval": ends} for key, (mean, sd, *ends) in rows
        },
        **edf,
        notes=notes,
    )


def of_means(found: Prediction, notes: Sequence[str], ci_prob: float, as_json: bool) -> str:
    summary = found.summary(ci_prob)
    for text in notes:
        note(text)
    if not as_json:
        return as_text([summary], max_rows=None)
    cells = summary.index.to_frame(index=False).loc[:, [n is not None for n in summary.index.names]]
    levels = json.loads(cells.to_json(orient="index", date_format="iso", double_precision=15))
    rows = [
        {"at": levels.get(str(i), {}), "mean": mean, "sd": sd, "interval": ends}
        for i, (mean, sd, *ends) in enumerate(summary.to_numpy().tolist())
    ]
    return _json(ci_prob=ci_prob, rows=rows, notes=list(notes))


def of_comparison(table: pd.DataFrame, as_json: bool) -> str:
    for text in table.attrs["notes"]:
        note(text)
    if as_json:
        return _json(models=table.to_dict("index"), notes=table.attrs["notes"])
    return as_text([table], max_rows=None)


def of_report(report: "Report", model: Regression, as_json: bool) -> str:
    if not as_json:
        return f"{report:full}"
    return _json(
        verdict=report.verdict,
        reason=report.reason,
        level=report.level,
        ess=report.ess,
        divergences=report.divergences,
        parameters=report.table.rename(index=_keys(model)).to_dict("index"),
        notes=report.table.attrs["notes"],
    )


def _keys(model: Regression) -> dict[str, str]:
    """Each summary row's key in JSON: a coefficient's own name, unless a scale has it."""
    labels, names = model.internals.labels.parameters, model.coef_names
    scales = labels[len(names) :]
    taken, keys = {*names, *scales}, []
    for name in names:
        if name in scales:
            while name in taken:
                name = f"w[{name}]"
        keys.append(name)
    return dict(zip(labels, [*keys, *scales], strict=True))


def _json(**result: object) -> str:
    return json.dumps(_finite(result), indent=2, allow_nan=False)


def _finite(value: object) -> object:
    """JSON has no infinity, so a moment that does not exist is null."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
