"""The loops over a factor's sparse columns, compiled by Numba and cached on disk.

Numbers are shaped (entry, node), so the innermost loop is over the nodes, and is vectorised. Column
j of L holds the entries start[j] to stop[j], its diagonal first, and `rows` gives each entry's row.
The first `head` columns are sparse. The rest are the dense end, which is left to LAPACK.

They are plain loops, and their callers allocate, because array expressions compile slowly.
Source: Davis, "Direct Methods for Sparse Linear Systems" (2006), chapters 3 to 5.
"""

import math
from collections.abc import Callable

import numba

from linbayes.models.types import Array, Indices

#: One logarithm serves a product of many pivots, until that passes this or its inverse.
MAX_PRODUCT = 1e100


def _compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    options = {"cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Callable[P, R] = numba.njit(function, **options)
    return compiled


@_compiled
def find_fill(
    indptr: Indices, indices: Indices, head: int, limit: int,
    parent: Indices, seen: Indices, cursor: Indices, rows: Indices,
) -> int:  # fmt: skip
    """Row i of L is the union of the elimination tree's paths from the matrix's row i up to i.

    Each entry found advances its column's `cursor`, and is written there unless `rows` is empty.
    Returns their number, but gives up once that is more than `limit`.
    """
    count = 0
    for i in range(len(parent)):
        for p in range(indptr[i], indptr[i + 1]):
            j = indices[p]
            while j < i and j < head and seen[j] != i:
                seen[j] = i
                cursor[j] += 1
                count += 1
                if len(rows):
                    rows[cursor[j]] = i
                if parent[j] == len(parent):
                    parent[j] = i
                j = parent[j]
        if count > limit:
            break
    return count


@_compiled
def fold_tree(parent: Indices, longest: Indices, path: Indices) -> None:
    """From the columns' lengths: the longest in each subtree, and their sum up to the root."""
    count = len(parent)
    for j in range(count):
        if parent[j] < count and longest[j] > longest[parent[j]]:
            longest[parent[j]] = longest[j]
    for j in range(count - 1, -1, -1):
        if parent[j] < count:
            path[j] += path[parent[j]]


@_compiled
def add_products(
    out: Array, into: Indices, data: Array, A: Array, first: Indices, B: Array, second: Indices
) -> None:
    for term in range(len(into)):
        i, a, b, weight = into[term], first[term], second[term], data[term]
        for node in range(out.shape[1]):
            out[i, node] += weight * A[a, node] * B[b, node]


@_compiled
def factor(
    L: Array, start: Indices, stop: Indices, rows: Indices, head: int,
    first_update: Indices, update_entry: Indices, update_stop: Indices,
    where: Indices, inverse: Array, product: Array, log_determinant: Array,
) -> None:  # fmt: skip
    """Left-looking, in place: column j loses L[j:, k]·L[j, k] for each earlier k in its updates."""
    nodes = L.shape[1]
    for j in range(len(start)):
        for p in range(start[j], stop[j]):
            where[rows[p]] = p
        for update in range(first_update[j], first_update[j + 1]):
            q = update_entry[update]
            for p in range(q, update_stop[update]):
                target = where[rows[p]]
                for node in range(nodes):
                    L[target, node] -= L[p, node] * L[q, node]
        if j >= head:
            continue
        diagonal, extreme = start[j], j == head - 1
        for node in range(nodes):
            inverse[node] = 1 / math.sqrt(L[diagonal, node])
        for p in range(diagonal, stop[j]):
            for node in range(nodes):
                L[p, node] *= inverse[node]
        for node in range(nodes):
            product[node] *= inverse[node]
            extreme |= (product[node] > MAX_PRODUCT) | (product[node] < 1 / MAX_PRODUCT)
        for node in range(nodes if extreme else 0):
            log_determinant[node] -= math.log(product[node])
            product[node] = 1.0


@_compiled
def rotate(
    L: Array, start: Indices, stop: Indices, rows: Indices, parent: Indices, head: int,
    indptr: Indices, columns: Indices, values: Array, x: Array, turn: Array, left_over: Array,
) -> None:  # fmt: skip
    """Givens rotations take each of some rows into Lᵀ, and leave its part in the dense end over.

    Source: George and Heath, "Solution of Sparse Linear Least Squares Problems Using Givens
    Rotations" (1980).
    """
    nodes = L.shape[1]
    for row in range(len(left_over)):
        j = head
        for p in range(indptr[row], indptr[row + 1]):
            j = columns[p] if columns[p] < j else j
            for node in range(nodes):
                x[columns[p], node] = values[p, node]
        while j < head:
            for node in range(nodes):
                old, new = L[start[j], node], x[j, node]
                norm = math.sqrt(old * old + new * new)
                turn[0, node] = old / norm if norm != 0 else 1.0
                turn[1, node] = new / norm if norm != 0 else 0.0
                L[start[j], node], x[j, node] = norm, 0.0
            for p in range(start[j] + 1, stop[j]):
                i = rows[p]
                for node in range(nodes):
                    old, new = L[p, node], x[i, node]
                    L[p, node] = turn[0, node] * old + turn[1, node] * new
                    x[i, node] = turn[0, node] * new - turn[1, node] * old
            j = parent[j]
        for i in range(head, len(x)):
            for node in range(nodes):
                left_over[row, i - head, node], x[i, node] = x[i, node], 0.0


@_compiled
def substitute(L: Array, start: Indices, stop: Indices, rows: Indices, head: int, x: Array) -> None:
    """The sparse columns' part of L⁻ᵀx, in place."""
    nodes = L.shape[1]
    for j in range(head - 1, -1, -1):
        diagonal = start[j]
        for p in range(diagonal + 1, stop[j]):
            i = rows[p]
            for node in range(nodes):
                x[j, node] -= L[p, node] * x[i, node]
        for node in range(nodes):
            x[j, node] /= L[diagonal, node]


@_compiled
def find_paths(
    parent: Indices, head: int, indptr: Indices, columns: Indices, chosen: Indices,
    seen: Indices, ends: Indices, visited: Indices,
) -> None:  # fmt: skip
    """For each chosen row, the sparse columns on the paths from its own up the elimination tree.

    They are counted in `ends`, and listed in `visited` unless that is empty.
    """
    count = 0
    for k in range(len(chosen)):
        for p in range(indptr[chosen[k]], indptr[chosen[k] + 1]):
            j = columns[p]
            while j < head and seen[j] != k:
                if len(visited):
                    visited[count] = j
                seen[j] = k
                j, count = parent[j], count + 1
        ends[k + 1] = count


@_compiled
def solve_along_paths(
    L: Array, start: Indices, stop: Indices, rows: Indices, head: int,
    indptr: Indices, columns: Indices, values: Array, chosen: Indices,
    ends: Indices, visited: Indices, x: Array, solved: Array, left_over: Array,
) -> None:  # fmt: skip
    """L⁻¹a in the columns that each chosen row a visits, and what then reaches the dense end."""
    nodes = L.shape[1]
    for k in range(len(chosen)):
        for p in range(indptr[chosen[k]], indptr[chosen[k] + 1]):
            j = columns[p]
            for node in range(nodes):
                x[j, node] = values[p, node]
        for visit in range(ends[k], ends[k + 1]):
            j = visited[visit]
            diagonal = start[j]
            for node in range(nodes):
                solved[visit, node], x[j, node] = x[j, node] / L[diagonal, node], 0.0
            for p in range(diagonal + 1, stop[j]):
                i = rows[p]
                for node in range(nodes):
                    x[i, node] -= L[p, node] * solved[visit, node]
        for i in range(left_over.shape[1]):
            for node in range(nodes):
                left_over[k, i, node], x[head + i, node] = x[head + i, node], 0.0


@_compiled
def invert(L: Array, start: Indices, stop: Indices, rows: Indices, head: int, S: Array) -> None:
    """Takahashi's recursion for S = (L·Lᵀ)⁻¹ on L's pattern, given S in the dense end:

        S[i, j]·L[j, j] = δᵢⱼ / L[j, j] − Σₖ S[i, k]·L[k, j],    over k > j, from the last j back.

    Source: Rue and Held, "Gaussian Markov Random Fields" (2005).
    """
    nodes = L.shape[1]
    for j in range(head - 1, -1, -1):
        diagonal = start[j]
        for p in range(diagonal + 1, stop[j]):
            k = rows[p]
            at = start[k]
            for node in range(nodes):
                S[p, node] -= S[at, node] * L[p, node]
            for q in range(p + 1, stop[j]):
                at = start[k] + rows[q] - k if k >= head else at
                while rows[at] < rows[q]:
                    at += 1
                for node in range(nodes):
                    S[q, node] -= S[at, node] * L[p, node]
                for node in range(nodes):
                    S[p, node] -= S[at, node] * L[q, node]
            for node in range(nodes):
                S[p, node] /= L[diagonal, node]
                S[diagonal, node] -= S[p, node] * L[p, node]
        for node in range(nodes):
            S[diagonal, node] = (S[diagonal, node] + 1 / L[diagonal, node]) / L[diagonal, node]


@_compiled
def quadratic_forms(
    S: Array, start: Indices, stop: Indices, rows: Indices, head: int, size: int,
    indptr: Indices, columns: Indices, values: Array, own: Array, mixed: Array,
) -> None:  # fmt: skip
    """aᵀSa = own + 2·mixed for each row a, in its first `size` columns; NaN if S lacks an entry."""
    nodes = S.shape[1]
    for row in range(len(own)):
        for p in range(indptr[row], indptr[row + 1]):
            k = columns[p]
            if k >= size or math.isnan(own[row, 0]):
                break
            at = start[k]
            for node in range(nodes):
                own[row, node] += values[p, node] * values[p, node] * S[at, node]
            for q in range(p + 1, indptr[row + 1]):
                if columns[q] >= size:
                    break
                at = start[k] + columns[q] - k if k >= head else at
                while at < stop[k] - 1 and rows[at] < columns[q]:
                    at += 1
                if rows[at] != columns[q]:
                    own[row, 0] = math.nan
                    break
                for node in range(nodes):
                    mixed[row, node] += values[p, node] * values[q, node] * S[at, node]
