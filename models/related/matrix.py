"""A user's covariance among levels, such as a phylogeny's or a genomic relationship matrix."""

import base64
import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from linbayes.models.data.columns import listing, plain
from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES
from linbayes.models.related.among import Among
from linbayes.models.related.kernel import NUGGET, Kernel
from linbayes.models.related.labels import as_table, keys, spellings
from linbayes.models.related.markov import Markov
from linbayes.models.related.relations import Relations
from linbayes.models.types import Array, Indices

#: In units of the diagonal, what six digits in a file can do to one entry.
WRITTEN_ROUNDING = 1e-6

#: Up to this condition number, a precision keeps eight digits, and is three times as fast.
MAX_CONDITION = 1e7

DESCRIPTION = "Normal(0, {tau}² times the given matrix)"


class Matrix(Relations):
    kind = "matrix"
    how_to_add = "Each level needs a row and a column in the matrix."

    def __init__(self, frame: Any) -> None:
        """Rows are labelled by the index or a first column, or else are in the columns' order."""
        if not hasattr(frame, "columns"):
            raise TypeError(
                "group_cov takes a square data frame that is labelled by level, such as "
                "pd.DataFrame(A, index=levels, columns=levels), or lb.Neighbours(pairs) or "
                f"lb.Pedigree(table); not {type(frame).__name__}."
            )
        table = _square(as_table(frame, "group_cov"))
        columns = keys(table.columns, "the matrix's header")
        if twice := [label for label, count in Counter(columns).items() if count > 1]:
            raise ValueError(f"The matrix has more than one column for {listing(twice)}.")
        self.labels, rows = spellings(table.columns), keys(table.index, "the matrix's rows")
        if set(rows) == set(columns):
            table = table.iloc[np.argsort(self._places(rows))]
        elif not table.index.equals(pd.RangeIndex(len(table))):
            raise ValueError(
                "The matrix's rows and columns must have the same labels, but only the columns "
                f"have {listing([label for label in columns if label not in rows], 3)}; the rows "
                f"have {listing(rows, 3)}."
            )
        numbers = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        if len(wrong := np.argwhere(~np.isfinite(numbers))):
            i, j = wrong[0]
            raise ValueError(
                f"The matrix needs a number in every cell, on both sides of its diagonal, but has "
                f"{plain(table.iloc[i, j])!r} for {columns[i]!r} and {columns[j]!r}."
            )
        self._values = self._covariance(numbers)

    def record(self, place: Indices) -> dict[str, Any]:
        order = np.argsort(place)
        lower = self._values[np.ix_(order, order)][np.tril_indices(len(order))]
        return {"lower": base64.b64encode(lower.astype("<f8").tobytes()).decode()}

    @staticmethod
    def among(record: dict[str, Any], size: int) -> Among:
        A = np.zeros((size, size))
        A[np.tril_indices(size)] = np.frombuffer(base64.b64decode(record["lower"]), "<f8")
        A += np.tril(A, -1).T
        sds = np.sqrt(A.diagonal())
        correlations = A / np.outer(sds, sds)
        root, failed = linalg.lapack.dpotrf(correlations, lower=True)
        norm = np.abs(correlations).sum(axis=0).max()
        if not failed and linalg.lapack.dpocon(root, norm, uplo="L")[0] > 1 / MAX_CONDITION:
            return ByPrecision(sds[:, None] * root)
        return ByRoot(correlations, sds)

    def _covariance(self, A: Array) -> Array:
        labels = list(self.labels.values())

        def entry(i: Any, j: Any) -> str:
            return f"{A[i, j]:g} for {labels[i]!r} and {labels[j]!r}"

        if A.diagonal().min() <= 0:
            raise ValueError(
                f"The matrix is no covariance: it has {entry(*[A.diagonal().argmin()] * 2)}, which "
                "must be positive. Who is beside whom goes in lb.Neighbours, and distances in gp()."
            )
        units = np.sqrt(np.outer(A.diagonal(), A.diagonal()))
        if (skew := np.abs(A - A.T) / units).max() > 10 * WRITTEN_ROUNDING:
            i, j = np.unravel_index(skew.argmax(), A.shape)
            raise ValueError(f"The matrix is not symmetric: {entry(i, j)}, but {entry(j, i)}.")
        A = (A + A.T) / 2
        # Independent roundings move an eigenvalue by about twice their size times √levels.
        slack = 2 * WRITTEN_ROUNDING * math.sqrt(len(A))
        if linalg.lapack.dpotrf(A / units + slack * np.eye(len(A)))[1]:
            (least,), vector = linalg.eigh(A / units, subset_by_index=(0, 0))
            chief = [labels[i] for i in np.argsort(-np.abs(vector[:, 0]))[:3]]
            raise ValueError(
                f"The matrix is no covariance: its correlations have the eigenvalue {least:.3g}, "
                f"which rests most on {listing(chief)}. Correct it, or if it was rounded, save it "
                "with more digits or add that much to its diagonal."
            )
        return A


def _square(table: pd.DataFrame) -> pd.DataFrame:
    """With a first column of labels as the index."""
    (rows, columns), unlabelled = table.shape, pd.api.types.is_integer_dtype(table.index)
    if columns == rows + 1 and unlabelled and rows:
        table = table.set_index(table.columns[0])
    elif columns != rows or not rows:
        raise ValueError(
            f"A covariance is square, but this table has {rows:,} rows and {columns:,} columns. "
            "Pairs of levels go in lb.Neighbours, and parents in lb.Pedigree."
        )
    if table.size > MAX_CHOLESKY_ENTRIES:
        raise ValueError(
            f"The matrix has {rows:,} levels, and there may be "
            f"{math.isqrt(MAX_CHOLESKY_ENTRIES):,}. lb.Pedigree and lb.Neighbours take more."
        )
    return table


class ByPrecision(Markov):
    def __init__(self, root: Array) -> None:
        self._root = root
        super().__init__(sparse.csr_array(linalg.lapack.dtrtri(root, lower=True)[0]), DESCRIPTION)
        self.unrelated_variance = float(self.variances.mean())

    @cached_property
    def pinned_precision(self) -> sparse.csr_array:
        dense = self.differences.toarray()
        return sparse.csr_array(dense.T @ dense)

    @cached_property
    def variances(self) -> Array:
        return np.asarray(np.vecdot(self._root, self._root))

    @cached_property
    def log_determinant(self) -> float:
        return -2 * float(np.log(self._root.diagonal()).sum())


class ByRoot(Kernel):
    """What rounding has made negative of the matrix counts as zero."""

    def __init__(self, correlations: Array, sds: Array) -> None:
        super().__init__(np.zeros(len(sds), np.intp), DESCRIPTION)
        values, vectors = np.linalg.eigh(correlations)
        R = np.linalg.qr((vectors * np.sqrt(values.clip(0) + NUGGET * len(sds))).T, mode="r")
        self._root = sds[:, None] * R.T * np.sign(R.diagonal())
        self.unrelated_variance = float(self.variances.mean())

    @cached_property
    def variances(self) -> Array:
        return np.asarray(np.vecdot(self._root, self._root))

    def roots(self, log_length: Array) -> list[Array]:
        return [self._root[None, None]]
