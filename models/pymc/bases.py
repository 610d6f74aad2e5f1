"""Bases for the effects of related levels, in NumPy. They only choose a sampler's coordinates."""

import numpy as np
from scipy import linalg, sparse

from linbayes.models.priors.structured import Length, StructuredTerm
from linbayes.models.related.kernel import Kernel
from linbayes.models.related.markov import Markov, NullSpace
from linbayes.models.sparsity import is_filled
from linbayes.models.types import Array, Indices

#: Up to this many levels a dense basis takes seconds to find, and a millisecond of each gradient.
MAX_DENSE = 1000


def reflectors(null: NullSpace) -> Array:
    """U, such that the reflection I − 2UUᵀ exchanges "0 at the pins" with "within the constraints".

    It is Householder's for several vectors: the pins' unit vectors plus an orthonormal basis Q of
    B's rows, turned so that Q[pins] is symmetric and has no negative eigenvalue.
    """
    Q = np.linalg.qr(null.constraints.toarray().T)[0]
    left, _, right = np.linalg.svd(Q[null.pins])
    Q = Q @ (left @ right).T
    Q[null.pins] += np.eye(len(null.pins))
    return np.asarray(np.linalg.qr(Q)[0])


def dense_root(among: Markov) -> Array:
    """V, shaped (level, rank), with V·Vᵀ = A. A QR factor of D keeps the digits that DᵀD loses."""
    U = reflectors(among.null)
    subspace = (np.eye(among.size) - 2 * U @ U.T)[:, among.unpinned]
    R = np.linalg.qr(among.differences @ subspace, mode="r")
    return np.asarray(linalg.solve_triangular(R, subspace.T, trans="T").T)


class RelatedBasis:
    """A term's effects as V·η, where the levels of η are independent a priori.

    An unknown length is put midway between the sites' spacing and their span.
    """

    def __init__(self, term: StructuredTerm) -> None:
        self._term, among = term, term.among
        #: The levels and V of each stack of blocks.
        self._blocks: list[tuple[Indices, Array]]
        if isinstance(among, Markov):
            self._blocks = [(np.arange(among.size)[None], dense_root(among)[None])]
        else:
            assert isinstance(among, Kernel)
            middle = np.mean(term.length.curved_range) if isinstance(term.length, Length) else 0.0
            roots = among.roots(term.log_length(np.full((1, 1), middle)))
            self._blocks = [(each, root[0]) for each, root in zip(among.stacks, roots, strict=True)]

    def rotated(self, information: sparse.csr_array) -> Array | sparse.csr_array:
        """The V in which the levels are independent under the data's `information` too.

        That is exact for one column, if the data link no two blocks.
        """
        size, width, parts = self._term.among.size, self._term.width, []
        columns = [information[k * size :, k * size :][:size, :size] for k in range(width)]
        first, *others = (own / (own.trace() or 1.0) for own in columns)
        total = sum(others, first)
        for levels, root in self._blocks:
            i, j = np.broadcast_arrays(levels[:, :, None], levels[:, None])
            own = total[i.ravel(), j.ravel()].reshape(i.shape)
            parts += list(root @ np.linalg.eigh(root.mT @ own @ root)[1])
        order = np.concatenate([levels.ravel() for levels, _ in self._blocks]).argsort()
        basis = sparse.csr_array(sparse.block_diag(list(map(sparse.coo_array, parts))))[order]
        return basis.toarray() if is_filled(basis) else basis
