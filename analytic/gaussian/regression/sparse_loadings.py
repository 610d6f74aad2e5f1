"""Linear functions of the weights in the sparse factor, as functions of its unknowns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.regression.dense_roots import Product, Roots
from linbayes.analytic.gaussian.regression.sparse_terms import SparseTerms
from linbayes.models.cholesky import Bilinear, SparseRows
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.analytic.gaussian.functions import Kriged


class SparseLoadings:
    def __init__(
        self,
        terms: SparseTerms,
        loadings: sparse.csr_array,
        into: Indices,
        scale: Indices,
        count: int,
        kriged: Sequence["Kriged"] = (),
    ) -> None:
        """`count` functions, from loadings `on_columns` and any new sites.

        Each row of `loadings` is added to the function `into`, times the multiplier `scale`.
        """
        self._dense_roots = dense_roots = terms.dense_roots
        self._kriged, found = kriged, (loadings @ terms.root[: len(terms.index)]).tocoo()
        unknowns = terms.unknown[found.col]
        products = Bilinear(into[found.row], found.data, terms.which[found.col], scale[found.row])
        #: Pairs of functions and unknowns, in arrays that broadcast to (block, function, level).
        filled: list[tuple[Indices, Indices]] = []
        met = dense_roots.touched(products.into, unknowns)
        for each in met:
            filled.append(
                (each.things[..., None], dense_roots.stacks[each.stack][each.blocks, None])
            )
        for term, sites in kriged:
            stacks = dense_roots.stacks[dense_roots.first_stack[term] :]
            filled += [
                (m.things[..., None], stacks[m.stack][m.blocks, None]) for m in sites.meetings
            ]
        self.rows = SparseRows(terms.pattern, count, unknowns, products, filled)
        places = [self.rows.position(*each) for each in filled]
        self._products = [
            Product(m.stack, m.blocks, at) for m, at in zip(met, places, strict=False)
        ]
        self._of_new_sites = places[len(met) :]

    @property
    def size(self) -> int:
        """About how many numbers they take at a node."""
        return 2 * len(self.rows.columns) + sum(sites.entries for _, sites in self._kriged)

    def values(self, theta: Array, within: Array, roots: Roots, multipliers: Array) -> Array:
        """The entries of `rows`. `within` is what `SparseTerms.roots` gives."""
        entries = self.rows.values(within, multipliers, len(theta))
        for product in self._products:
            product.apply(entries, roots)
        places = iter(self._of_new_sites)
        for term, sites in self._kriged:
            for w in sites.on_scores(theta, roots[self._dense_roots.first_stack[term] :]):
                entries[next(places)] += np.moveaxis(w, 0, 3)
        return entries
