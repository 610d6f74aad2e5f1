"""The order of elimination, and where the factor's entries lie. Both are found once for all θ.

The unknowns are ordered by METIS's nested dissection (Karypis and Kumar, "A Fast and High Quality
Multilevel Scheme for Partitioning Irregular Graphs", 1998). After them comes the border: columns,
such as y, that are not eliminated. The border and the last unknowns form the dense end, which is
stored as a square.
"""

from functools import cached_property

import numpy as np
import pymetis
from scipy import sparse

from linbayes.models.cholesky import kernels
from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES, require_room
from linbayes.models.types import Array, Indices

# Costs are counted in operations: a multiply-add of a kernel, at one node.

#: BLAS does this many multiply-adds in an operation's time.
BLAS_SPEED = 6

#: The operations that a call of LAPACK costs, and moving an entry of the dense end to it.
CALL_OPERATIONS, MOVE_OPERATIONS = 10_000, 8


class Pattern:
    """Of a symmetric matrix with the entries (i, j), over `size` unknowns and then a `border`."""

    def __init__(self, i: Indices, j: Indices, size: int, border: int) -> None:
        self.size, self.border, self.total = size, border, size + border
        order = np.append(_dissection(i, j, size), np.arange(size, self.total))
        lengths, longest, path = _column_lengths(_lower_triangle(i, j, order))
        # Any order that keeps children before parents has the same fill. Long columns go last.
        later = np.append(np.argsort(longest[:size], kind="stable"), np.arange(size, self.total))
        #: The unknown in each column, and each unknown's column.
        self.order, self.place = order[later], np.argsort(order[later])
        lengths = lengths[later]
        self.width, self.operations = _dense_end(lengths, border)
        self.head = head = self.total - self.width
        by_lapack = (size - head) ** 2 / 2
        #: Those of a solve that starts in each column.
        self.solve_operations = (path[later] - by_lapack).clip(1) + by_lapack / BLAS_SPEED
        #: Where the dense end begins among the entries, and how many there are with it.
        self.end = int(lengths[:head].sum())
        self.entries = self.end + self.width**2
        in_end = np.arange(self.width)
        first = lengths[:head].cumsum() - lengths[:head]
        self.start = np.append(first, self.end + in_end * (self.width + 1))
        self.stop = np.append(first + lengths[:head], self.end + (in_end + 1) * self.width)
        self.rows = np.append(
            np.arange(head).repeat(lengths[:head]), np.tile(in_end + head, self.width)
        )
        #: The column of each entry.
        self.columns = np.append(self.rows[: self.end], (in_end + head).repeat(self.width))
        self.parent = _fill(_lower_triangle(i, j, self.order), head, self.start.copy(), self.rows)
        #: As `stop`, but short of the border.
        self.inner_stop = self.stop - self._count(self.rows >= size)
        self._plan_updates()

    def position(self, i: Indices, j: Indices) -> Indices:
        """Where the matrix's entries (i, j) are stored, which is also where their mirrors are."""
        i, j = self.place[i], self.place[j]
        return np.asarray(self._keys.searchsorted(np.minimum(i, j) * self.total + np.maximum(i, j)))

    @cached_property
    def _keys(self) -> Indices:
        return np.asarray(self.columns * self.total + self.rows)

    def _count(self, entries: np.ndarray) -> Indices:
        """How many of the marked entries each column has."""
        return np.bincount(self.columns[entries], minlength=self.total)

    def _plan_updates(self) -> None:
        """Each entry L[j, k] updates column j; but BLAS takes what would fill much of the end."""
        rows, columns = self.rows[: self.end], self.columns[: self.end]
        in_end = self._count(self.rows >= self.head)[columns]
        by_blas = (rows >= self.head) & (in_end**2 / 2 > _blas_update(self.width))
        taken, row = np.unique(columns[by_blas], return_inverse=True)
        #: The entries that BLAS takes, their places in a matrix as wide as the end, and its height.
        self.blas_entries, self.blas_height = by_blas.nonzero()[0], len(taken)
        self.blas_places = row * self.width + rows[by_blas] - self.head
        entries = np.flatnonzero((rows != columns) & ~by_blas)
        entries = entries[np.argsort(rows[entries], kind="stable")]
        first = rows[entries].searchsorted(np.arange(self.total + 1))
        self.updates = first, entries, self.stop[columns[entries]]


def _dissection(i: Indices, j: Indices, size: int) -> Indices:
    """An unknown that meets very many others would only slow the search, and goes last."""
    inside = (i != j) & (i < size) & (j < size)
    graph = sparse.csr_array((inside[inside], (i[inside], j[inside])), (size, size))
    graph = graph + graph.T
    degrees = np.diff(graph.indptr)
    crowded = degrees > min(10 * np.sqrt(size), size / 2)  # the first bound is AMD's
    rest, last = (~crowded).nonzero()[0], crowded.nonzero()[0]
    graph = graph[rest][:, rest]
    if graph.nnz:
        adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
        rest = rest[np.asarray(pymetis.nested_dissection(adjacency=adjacency)[0])]
    return np.append(rest, last[np.argsort(degrees[last], kind="stable")])


def _lower_triangle(i: Indices, j: Indices, order: Indices) -> sparse.csr_array:
    place = np.argsort(order)
    where = np.maximum(place[i], place[j]), np.minimum(place[i], place[j])
    return sparse.csr_array((np.ones(len(i), dtype=bool), where), (len(order),) * 2)


def _fill(lower: sparse.csr_array, head: int, cursor: Indices, rows: Indices) -> Indices:
    """See `kernels.find_fill`. Returns each column's parent, which for a root is past the last."""
    total = len(cursor)
    parent, seen = np.full((2, total), total)
    matrix = lower.indptr.astype(np.intp), lower.indices.astype(np.intp)
    require_room(kernels.find_fill(*matrix, head, MAX_CHOLESKY_ENTRIES, parent, seen, cursor, rows))
    return np.asarray(parent)


def _column_lengths(lower: sparse.csr_array) -> tuple[Indices, Indices, Indices]:
    """Of L; and as `kernels.fold_tree`."""
    lengths = np.ones(lower.shape[0], dtype=np.intp)
    parent = _fill(lower, len(lengths), lengths, np.arange(0))
    longest, path = lengths.copy(), lengths.copy()
    kernels.fold_tree(parent, longest, path)
    return lengths, longest, path


def _dense_end(lengths: Indices, border: int) -> tuple[int, float]:
    """The width at which a node costs the fewest operations, and their number."""

    def operations(width: int) -> float:
        own: Array = lengths[: len(lengths) - width].astype(float)
        saved = (own.clip(max=width) ** 2 / 2 - _blas_update(width)).clip(0)
        lapack = CALL_OPERATIONS + width**3 / 6 / BLAS_SPEED if width > border else 0
        return float(own @ own / 2 - saved.sum() + MOVE_OPERATIONS * width**2 + lapack)

    longest = int(lengths.max(initial=0))
    widths = [border]
    if lengths @ lengths > CALL_OPERATIONS:
        wider = np.geomspace(longest / 4, min(4 * longest, len(lengths)), 25).astype(int)
        widths += [width for width in (longest - 1, *wider.tolist()) if width > border]
    return min(((width, operations(width)) for width in widths), key=lambda pair: pair[1])


def _blas_update(width: int) -> float:
    """The operations with which BLAS subtracts one column's outer product from the dense end."""
    return MOVE_OPERATIONS * width + width**2 / 2 / BLAS_SPEED
