"""A user's covariance among levels, such as a phylogeny's or a genomic relationship matrix."""

import base64
import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from linbayes.models.data.columns import listing
from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES
from linbayes.models.related.among import Among
from linbayes.models.related.kernel import NUGGET, Kernel
from linbayes.models.related.labels import as_table, spellings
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
    how_to_add = "It needs a row and a column."

    def __init__(self, frame: Any) -> None:
        """Rows are labelled by the index or a first column, or else are in the columns' order."""
        if not hasattr(frame, "columns"):
            raise TypeError(
                "group_cov takes a square data frame that is labelled by level, such as "
                "pd.DataFrame(A, index=levels, columns=levels), or lb.Neighbours(pairs) or "
                f"lb.Pedigree(table); not {type(frame).__name__}."
            )
        table = as_table(frame, "group_cov")
        if table.shape[1] == len(table) + 1:
            table = table.set_index(table.columns[0])
        elif table.shape[1] != len(table) or not len(table):
            raise ValueError(
                f"A covariance is square, but this table has {len(table):,} rows and "
                f"{table.shape[1]:,} columns. Pairs of levels go in lb.Neighbours(pairs), and "
                "parents in lb.Pedigree(table)."
            )
        if table.size > MAX_CHOLESKY_ENTRIES:
            raise ValueError(
                f"The matrix has {len(table):,} levels, and there may be "
                f"{math.isqrt(MAX_CHOLESKY_ENTRIES):,}. lb.Pedigree and lb.Neighbours take more."
            )
        self.labels, rows = spellings(table.columns), spellings(table.index)
        if twice := [label for label, count in Counter(self.labels).items() if count > 1]:
            raise ValueError(f"The matrix has more than one column for {listing(twice)}.")
        if set(rows) == set(self.labels):
            table = table.iloc[np.argsort(self._places(rows))]
        elif rows != spellings(range(len(rows))):
            raise ValueError(
                "The matrix's rows and columns must have the same labels, but only one of them has "
                f"{listing(sorted(set(rows) ^ set(self.labels)))}."
            )
        try:
            self._values = self._covariance(table.to_numpy(dtype=float, na_value=np.nan))
        except TypeError as error:
            raise ValueError(f"The matrix must hold numbers: {error}.") from None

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
        def entry(i: Any, j: Any) -> str:
            return f"{A[i, j]:g} for {self.labels[i]!r} and {self.labels[j]!r}"

        if not np.isfinite(A).all():
            raise ValueError(f"The matrix holds {entry(*np.argwhere(~np.isfinite(A))[0])}.")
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
            chief = [self.labels[i] for i in np.argsort(-np.abs(vector[:, 0]))[:3]]
            raise ValueError(
                f"The matrix is no covariance: its correlations have the eigenvalue {least:.3g}, "
                f"which rests most on {listing(chief)}. Correct it, or if it was rounded, save it "
                "with more digits or add that much to its diagonal."
            )
        return A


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
