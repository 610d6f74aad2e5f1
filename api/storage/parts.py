"""The parts of the statistics, under `sigma_by` and `errors`, stacked in a few variables."""

import numpy as np
from scipy import sparse

from linbayes.models.design.base import Design
from linbayes.models.noise.kinds import kind_of
from linbayes.models.statistics.factor import QRFactor, Statistics
from linbayes.models.statistics.parts import Partitioned
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.storage.netcdf import Arrays, Variables, checked
from linbayes.storage.rows import read_rows, rows_as_arrays

_KEPT = "last_"


def parts_as_arrays(statistics: Statistics) -> Arrays:
    if not isinstance(statistics, Partitioned):
        return {}
    parts = [part.widened(statistics.group_sizes) for part in statistics.saved_parts.values()]
    # A part's own shift is the mean of its rows, and so the row itself if it has only one.
    shift = statistics.fixed.mean
    factors = [part.fixed.shifted(shift) for part in parts]
    counts = np.array([(f.n, f.n_rows, len(f.R)) for f in factors], dtype=float)
    arrays: Arrays = {
        "part_keys": (("part", "key_field"), np.array([*statistics.saved_parts], dtype=np.int64)),
        "parts": (("part", "part_field"), counts),
        "part_R": (("part_row", "part_column"), np.vstack([f.R for f in factors])),
        "part_shift": (("part", "part_shifted_column"), np.array([f.shift for f in factors])),
    }
    if statistics.group_sizes:
        products = [CrossProducts.of(part) for part in parts]
        among = sparse.vstack([each.among_groups for each in products]).tocoo()
        with_fixed = np.vstack([each.with_fixed_about(shift) for each in products])
        arrays |= {
            "part_with_fixed": (("part_effect", "part_column"), with_fixed),
            "part_among": (("part_entry",), among.data),
            "part_places": (("part_entry", "side"), np.transpose(among.coords).astype(np.int64)),
        }
    return arrays if statistics.kept is None else arrays | rows_as_arrays(statistics.kept, _KEPT)


def read_parts(whole: Statistics, variables: Variables, design: Design) -> Statistics:
    if not design.noise.names:
        return whole
    keys = variables["part_keys"].astype(np.intp)  # too long for float64
    count, width, sizes = len(keys), design.width + 2, whole.group_sizes
    n, n_rows, heights = checked(variables, "parts", (count, 3)).T
    if (
        not 0 <= keys[:, 0].min() <= keys[:, 0].max() < (len(design.strata) or 1)
        or min(heights) < 1
    ):
        raise ValueError("its parts do not fit its design")
    ends = heights.astype(np.intp).cumsum()
    roots = np.split(checked(variables, "part_R", (ends[-1], width)), ends[:-1])
    shifts = checked(variables, "part_shift", (count, width - 1))

    effects, entries = sum(sizes), len(variables["part_among"]) if sizes else 0
    where = checked(variables, "part_places", (entries, 2)).astype(np.intp).T
    values = checked(variables, "part_among", (entries,))
    among = sparse.csr_array((values, tuple(where)), (count * effects, effects))
    with_fixed = checked(variables, "part_with_fixed", (count * effects, width))

    def part(p: int) -> Statistics:
        factor = QRFactor.of_root(roots[p], shifts[p], float(n[p]), int(n_rows[p]))
        own, moments = slice(p * effects, (p + 1) * effects), np.zeros((len(sizes), 2))
        return (
            CrossProducts(factor, sizes, moments, among[own], with_fixed[own]) if sizes else factor
        )

    parts = {tuple(key): part(p) for p, key in enumerate(keys.tolist())}
    X = variables.get(f"{_KEPT}X")
    kept = None if X is None else read_rows(variables, design, len(X), _KEPT)
    return kind_of(design).restore(design, whole, parts, kept)
