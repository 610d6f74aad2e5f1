"""A fit as one netCDF file. docs/saving.md describes the format."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.analytic.defaults import choose_defaults
from linbayes.arguments import require_flags
from linbayes.models import prior_records as saved_priors
from linbayes.models.data.rows import HeldRows
from linbayes.models.design import from_json
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.statistics.factor import QRFactor, Statistics
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.models.types import Array
from linbayes.storage import netcdf
from linbayes.storage.atomic import PathLike, replacing
from linbayes.storage.netcdf import Arrays, Variables, checked
from linbayes.storage.parts import parts_as_arrays, read_parts
from linbayes.storage.rows import read_rows, rows_as_arrays
from linbayes.storage.upgrade import upgraded

#: The factor's arrays, with their dimensions.
_ARRAYS = {
    "R": ("factor_row", "factor_column"),
    "shift": ("shifted_column",),
    "level_norms": ("level",),
    "between": ("level", "factor_column"),
}


def save(model: Model, tolerance: float, path: PathLike, rows: bool) -> None:
    """Write the file whole, or leave what was at `path` as it was."""
    require_flags(rows=rows)
    arrays = _arrays(model.statistics.whole) | parts_as_arrays(model.statistics)
    accuracy = {"tolerance": tolerance}
    texts = {
        "design": model.design.to_json(),
        "description": json.dumps(
            _description(model, arrays, bool(rows)) | accuracy, allow_nan=False
        ),
    }
    with replacing(path, model.paths()) as draft, netcdf.writing(draft) as file:
        for name, text in texts.items():
            file.write(name, np.frombuffer(text.encode(), np.uint8), (f"{name}_byte",))
        for name, (dims, values) in arrays.items():
            file.write(name, values, dims)
        if rows:
            _write_rows(file, model)


def read(path: PathLike) -> tuple[Model, float]:
    """The model that `save` wrote, and its tolerance."""
    file = Path(path).expanduser()
    version, variables = netcdf.read(file)
    try:
        saved = json.loads(variables["description"].tobytes())
        saved["design"] = variables["design"].tobytes().decode()
        if version < netcdf.VERSION:
            return upgraded(version, saved, variables, _model)
        model = _model(variables, saved)
        used = saved_priors.from_record(saved["used_priors"], model.design)
        if left := used.defaults(model.design):
            raise ValueError(f"the prior that it used for {left[0]} is missing")
        return replace(model, held=used), positive_number(saved["tolerance"], "its tolerance")
    except KeyError as error:
        raise netcdf.damaged(file, f"{error} is missing or unknown") from error
    except (ValueError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise netcdf.damaged(file, error.__cause__ or error) from error


def _arrays(statistics: Statistics) -> Arrays:
    factor = _as_factor(statistics)
    arrays = {name: (dims, getattr(factor, name)) for name, dims in _ARRAYS.items()}
    arrays["slope_moments"] = ("grouping", "moment"), statistics.slope_moments
    if isinstance(statistics, CrossProducts):
        entries = statistics.among_groups.tocoo()
        arrays["with_fixed"] = ("effect", "factor_column"), statistics.with_fixed
        arrays["among_groups"] = ("entry",), entries.data
        arrays["among_places"] = ("entry", "side"), np.transpose(entries.coords).astype(np.int64)
    return arrays


def _as_factor(statistics: Statistics) -> QRFactor:
    return statistics if isinstance(statistics, QRFactor) else statistics.fixed


def _description(model: Model, arrays: Arrays, rows: bool) -> dict[str, Any]:
    factor = _as_factor(model.statistics.whole)
    return {
        "priors": saved_priors.record(model.priors),
        "used_priors": saved_priors.record(model.used_priors),
        "factor": {
            "n": factor.n,
            "n_rows": factor.n_rows,
            "log_precision": factor.log_precision,
            "lead": factor.absorbed,
            "unweighted_response": factor.unweighted_response,
        },
        # BLAS rounds differently in the two memory orders, and a loaded fit is to be identical.
        "column_major": [name for name, (_, values) in arrays.items() if np.isfortran(values)],
        "n_dropped": model.n_dropped,
        "missing": dict(model.missing),
        "rows": rows,
    }


def _write_rows(file: netcdf.Writer, model: Model) -> None:
    for batch in model.batches("Saving with rows=True"):
        for name, (dims, values) in rows_as_arrays(batch).items():
            file.write(name, values, dims, model.statistics.n_rows)


def _model(variables: Variables, saved: dict[str, Any]) -> Model:
    """But for the priors that it used."""
    design = from_json(saved["design"])
    priors = saved_priors.from_record(saved["priors"], design)
    statistics = read_parts(_statistics(saved, variables, design), variables, design)
    missing = {name: int(count) for name, count in saved["missing"].items()}
    model = Model(
        design, statistics, priors, choose_defaults, None, int(saved["n_dropped"]), missing
    )
    if not saved["rows"]:
        return model
    rows = HeldRows([read_rows(variables, design, statistics.n_rows)])
    again = Model.fit(design, rows, priors, choose_defaults, statistics.absorbed)
    return replace(model, sources=again.sources)


def _statistics(saved: dict[str, Any], variables: Variables, design: Design) -> Statistics:
    scalars, sizes = saved["factor"], tuple(len(g.levels) for g in design.groupings)
    n, n_rows, absorbed = float(scalars["n"]), int(scalars["n_rows"]), scalars["lead"]
    known_grouping = absorbed is None or (type(absorbed) is int and 0 <= absorbed < len(sizes))
    if not (known_grouping and 0 < n < np.inf and n_rows > 0):
        raise ValueError("its counts do not fit its design")

    def array(name: str, *shape: int) -> Array:
        return checked(variables, name, shape, "F" if name in saved["column_major"] else "C")

    held, levels = ((), 0) if absorbed is None else (sizes, sizes[absorbed])
    width, moments = design.width + sum(held) - levels + 2, array("slope_moments", len(sizes), 2)
    if (response := scalars["unweighted_response"]) is not None:
        mean, sd = checked({"y's moments": np.array(response, float)}, "y's moments", (2,))
        response = float(mean), float(sd)
    factor = QRFactor(
        array("R", min(len(variables["R"]), width), width), array("shift", width - 1), n, n_rows,
        float(scalars["log_precision"]), held, absorbed, array("level_norms", levels),
        array("between", levels, width), moments[: len(held)], response,
    )  # fmt: skip
    if held == sizes:
        return factor
    count, effects = len(variables["among_groups"]), sum(sizes)
    i, j = array("among_places", count, 2).astype(np.intp).T
    among = sparse.csr_array((array("among_groups", count), (i, j)), (effects, effects))
    return CrossProducts(factor, sizes, moments, among, array("with_fixed", effects, width))
