"""A log density of degree 2 in the block, taken apart.

    log p(y, w, θ) = remainder − ½ · Σₖ Σᵢ precisionₖᵢ(θ) · leftₖᵢ · rightₖᵢ,

where the remainder, each left and each right are affine in w. The log density is linear in each
product of two affine expressions, so its derivative by that product gives the precision, and
setting all the products to zero gives the remainder.
"""

import math
from dataclasses import dataclass

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort

from linbayes.models.pymc.reading.block.affine import Affine, AffineForms
from linbayes.models.pymc.reading.graphs.degrees import Degrees, degrees_in
from linbayes.models.pymc.reading.graphs.graph import Graph, Node, Variable, is_constant, kind
from linbayes.models.pymc.reading.graphs.linear_maps import PRODUCTS


@dataclass(frozen=True, eq=False)
class Product:
    precision: Variable
    shape: tuple[int, ...]
    left: Affine
    right: Affine

    @property
    def is_square(self) -> bool:
        return self.left is self.right

    @property
    def has_fixed_precision(self) -> bool:
        return is_constant(self.precision)

    @property
    def needs(self) -> frozenset[Variable]:
        return self.left.needs | self.right.needs | {self.precision}


@dataclass(frozen=True, eq=False)
class Quadratic:
    remainder: Affine
    products: list[Product]

    @classmethod
    def of(cls, graph: Graph, logp: Variable, block: dict[Variable, slice]) -> "Quadratic":
        degrees = degrees_in(block, [logp])
        nodes = [
            node
            for node in toposort([logp])
            if degrees[node.outputs[0]] == 2 and max(degrees[v] for v in node.inputs) == 1
        ]
        outputs = [node.outputs[0] for node in nodes]
        zeros = {v: pt.constant(np.zeros(graph.shape(v))) for v in outputs}
        remainder = graph.copy(graph_replace(logp, zeros)) if nodes else logp
        degrees.update(degrees_in(block, [remainder]))
        forms = AffineForms(graph, block, degrees)
        slopes = pytensor.grad(logp, outputs) if nodes else []
        products = [
            _product(graph, forms, degrees, *pair) for pair in zip(nodes, slopes, strict=True)
        ]
        return cls(forms.of(remainder), products)

    @property
    def needs(self) -> frozenset[Variable]:
        return self.remainder.needs.union(*(product.needs for product in self.products))


def _product(
    graph: Graph, forms: AffineForms, degrees: Degrees, node: Node, slope: Variable
) -> Product:
    precision, left, right = -2.0 * slope, node.inputs[0], node.inputs[-1]
    if kind(node) in PRODUCTS:
        precision = precision[..., :, None, :]
        left, right = graph.copy(left[..., None]), graph.copy(right[..., None, :, :])
        degrees.update({left: 1.0, right: 1.0})
    shape = np.broadcast_shapes(graph.shape(left), graph.shape(right))
    (left, first), (right, second) = (_unscaled(degrees, side) for side in (left, right))
    sides = {side: forms.of(side, shape) for side in (left, right)}
    return Product(graph.copy(precision * first * second), shape, sides[left], sides[right])


def _unscaled(degrees: Degrees, x: Variable) -> tuple[Variable, Variable]:
    """x as an expression times a function of θ, such as a residual times 1/σ."""
    factor = pt.constant(np.float64(1))
    while x.owner is not None and kind(x.owner) in ("Mul", "TrueDiv"):
        inner, scale = sorted(x.owner.inputs, key=lambda v: -degrees[v])
        if is_constant(scale) and math.prod(scale.data.shape) > 1:
            break
        x, factor = inner, factor * scale if kind(x.owner) == "Mul" else factor / scale
    return x, factor
