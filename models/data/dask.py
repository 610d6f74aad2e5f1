"""Dask collections as partitions of rows: work on each where it lies, and merge in a tree.

Dask is imported only once the user has passed one of its objects.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from linbayes.models.data.usable import length_error

#: How many results one task merges. Each level of the tree costs a round trip.
FAN_IN = 8


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith("dask.")


def map_reduce[T](
    parts: Sequence[Any],
    work: Callable[[Any], T],
    merge: Callable[[T, T], T],
    enough: Callable[[T], bool] | None = None,
) -> T:
    """Merge the `work` on each delayed part; or take the first part's alone, if that is `enough`.

    The tree is fixed and keeps the parts' order, so the answer does not depend on which worker
    did what, or on how often a lost one's work was done again.
    """
    from dask import delayed

    job = delayed(_Job(work, merge), traverse=False)  # sent to each worker once
    results = [delayed(_Job.run)(job, part, number) for number, part in enumerate(parts)]
    if enough is not None and enough(first := results[0].compute()):
        return first  # type: ignore[no-any-return]
    while len(results) > 1:
        starts = range(0, len(results), FAN_IN)
        results = [delayed(_Job.combine)(job, *results[i : i + FAN_IN]) for i in starts]
    # Every task is needed, and finding that out takes time quadratic in their number.
    return results[0].compute(optimize_graph=False)  # type: ignore[no-any-return]


class _Job[T]:
    def __init__(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> None:
        self._work, self._merge = work, merge

    def run(self, part: Any, number: int) -> T:
        try:
            return self._work(part)
        except ValueError as error:  # rows are often numbered anew in each partition
            raise ValueError(f"In partition {number}: {error}") from error

    def combine(self, *results: T) -> T:
        return functools.reduce(self._merge, results)


def delayed_parts(data: Any) -> list[Any]:
    """A Dask array, series or data frame as delayed blocks of whole rows."""
    if not hasattr(data, "chunks"):
        return list(data.to_delayed())
    whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Left as it is, the graph of X shares its blocks with that of a y made from X.
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def aligned_parts(X: Any, vectors: Mapping[str, Any]) -> list[Any]:
    """Each partition of X, with a dict of the same rows of the vectors. Names stay names."""
    from dask import delayed

    blocks = delayed_parts(X)
    lengths = functools.cache(lambda: _lengths(X))
    columns = {}
    for role, values in vectors.items():
        if values is None or isinstance(values, str):
            columns[role] = [values] * len(blocks)
        elif _pairs_as_it_is(values, X):
            columns[role] = delayed_parts(values)
        else:
            columns[role] = delayed_parts(_rechunked(role, values, lengths()))
    # Inside a container, or as a keyword, each block would have Dask cull the whole graph anew.
    paired = delayed(functools.partial(_paired, tuple(columns)))
    return [paired(*parts) for parts in zip(blocks, *columns.values(), strict=True)]


def _paired(roles: tuple[str, ...], block: Any, *vectors: Any) -> tuple[Any, dict[str, Any]]:
    return block, dict(zip(roles, vectors, strict=True))


def _known_lengths(data: Any) -> tuple[int, ...] | None:
    known = hasattr(data, "chunks") and not np.isnan(data.chunks[0]).any()
    return data.chunks[0] if known else None


def _lengths(data: Any) -> tuple[int, ...]:
    import dask

    return _known_lengths(data) or dask.compute(*map(dask.delayed(len), delayed_parts(data)))


def _pairs_as_it_is(values: Any, X: Any) -> bool:
    """Counting rows would cost a pass, and a pair of unequal parts is refused when it is read."""
    if not is_dask(values) or (_known_lengths(X) and _known_lengths(values)):
        return False
    ours, theirs = (getattr(data, "numblocks", [data.npartitions])[0] for data in (X, values))
    return bool(ours == theirs)


def _rechunked(role: str, values: Any, lengths: tuple[int, ...]) -> Any:
    import dask.array as da

    from linbayes.models.data.tables import as_series

    if not is_dask(values):
        values = da.from_array(as_series(role, values).to_numpy(), chunks=-1, name=False)
    elif not hasattr(values, "chunks"):
        values = values.to_dask_array(lengths=True)
    elif not _known_lengths(values):
        values = values.copy().compute_chunk_sizes()
    if len(values) != sum(lengths):
        raise length_error(role, len(values), sum(lengths))
    return values.rechunk({0: lengths})
