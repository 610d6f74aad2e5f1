"""The parts of the statistics, under `sigma_by` and `errors`, stacked in a few variables."""

import numpy as np
from scipy import sparse

from linbayes.models.design.base import Design
from linbayes.models.statistics.factor import Factor, Statistics
from linbayes.models.statistics.parts import Kind, Parted
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.storage.netcdf import Arrays, Variables, checked
from linbayes.storage.rows import read_rows, rows_as_arrays

_LAST = "last_"


def parts_as_arrays(statistics: Statistics) -> Arrays:
    """Of the rows, only each series' last is kept, which a forecast starts from."""
    if not isinstance(statistics, Parted):
        return {}
    pieces = {k: p.widened(statistics.group_sizes) for k, p in statistics.closed.pieces.items()}
    # A part's own shift is the mean of its rows, and so the row itself if it has only one.
    shift = statistics.fixed.mean
    factors = [piece.fixed.shifted(shift) for piece in pieces.values()]
    table = [(*kind, f.n, f.n_rows, len(f.R)) for kind, f in zip(pieces, factors, strict=True)]
    arrays: Arrays = {
        "parts": (("part", "part_field"), np.array(table, dtype=float)),
        "part_R": (("part_row", "part_column"), np.vstack([f.R for f in factors])),
        "part_shift": (("part", "part_shifted_column"), np.array([f.shift for f in factors])),
    }
    if statistics.group_sizes:
        products = [CrossProducts.of(piece) for piece in pieces.values()]
        among = sparse.vstack([each.among_groups for each in products]).tocoo()
        arrays |= {
            "part_with_fixed": (
                ("part_effect", "part_column"),
                np.vstack([p.with_fixed_about(shift) for p in products]),
            ),
            "part_among": (("part_entry",), among.data),
            "part_places": (("part_entry", "side"), np.transpose(among.coords).astype(np.int64)),
        }
    return arrays if statistics.last is None else arrays | rows_as_arrays(statistics.last, _LAST)


def read_parts(whole: Statistics, variables: Variables, design: Design) -> Statistics:
    if not design.noise.names:
        return whole
    count, width, sizes = len(variables["parts"]), design.width + 2, whole.group_sizes
    table, shifts = (
        checked(variables, "parts", (count, 6)),
        checked(variables, "part_shift", (count, width - 1)),
    )
    kinds, heights, effects = table[:, :3].astype(int), table[:, 5].astype(int), sum(sizes)
    if (
        kinds[:, :2].min() < 0
        or kinds[:, 0].max() >= (len(design.strata) or 1)
        or heights.min() < 1
    ):
        raise ValueError("its parts do not fit its design")
    roots = np.split(checked(variables, "part_R", (heights.sum(), width)), heights.cumsum()[:-1])
    entries = len(variables["part_among"]) if sizes else 0
    where = checked(variables, "part_places", (entries, 2)).astype(np.intp).T
    values = checked(variables, "part_among", (entries,))
    among = sparse.csr_array((values, tuple(where)), (count * effects, effects))
    with_fixed = checked(variables, "part_with_fixed", (count * effects, width))
    pieces: dict[Kind, Statistics] = {}
    for p, (stratum, gap, sign) in enumerate(kinds.tolist()):
        own = slice(p * effects, (p + 1) * effects)
        piece = Factor.of_root(roots[p], shifts[p], float(table[p, 3]), int(table[p, 4]))
        moments = np.zeros((len(sizes), 2))
        pieces[stratum, gap, sign] = (
            CrossProducts(piece, sizes, moments, among[own], with_fixed[own]) if sizes else piece
        )
    if design.clock is None:
        return Parted(whole, pieces)
    return Parted(
        whole, pieces, None, read_rows(variables, design, len(variables[f"{_LAST}X"]), _LAST)
    )
