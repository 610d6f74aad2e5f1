"""Draws from any sampler, matched to a model's parameters."""

from dataclasses import dataclass

from linbayes.models.batch import Array, Indices


@dataclass(frozen=True)
class Draws:
    weights: Array
    """Shaped (chain, draw, weight), for the coefficients at `weight_index`."""
    weight_index: Indices
    scales: Array
    """Shaped (chain, draw, scale), for the prior's scales at `scale_index`; sds, not variances."""
    scale_index: Indices
    divergences: int | None = None
    """None if the sampler does not record them."""
