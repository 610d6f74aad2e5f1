"""Mixtures of Gaussians: components along the first axis, one mixture in each column."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from linbayes.models.data.batch import Array


def standard_deviations(variances: Array) -> Array:
    """Never quite zero, so that a constant has a CDF too."""
    return np.sqrt(np.maximum(variances, 1e-300))


def log_normal(values: Array, means: Array, variances: Array) -> Array:
    return np.asarray(-((values - means) ** 2 / variances + np.log(2 * math.pi * variances)) / 2)


def quantile(weights: Array, means: Array, sds: Array, q: float) -> Array:
    """By Halley's method on the normal score of the CDF, which is nearly linear."""
    if q > 0.5:
        return -quantile(weights, -means, sds, 1 - q)
    target = float(ndtri(q))
    components = means + target * sds
    low, high = components.min(axis=0), components.max(axis=0)
    precisions = 1 / sds
    scale = 1 / (weights @ precisions)  # a harmonic mean, which heavy tails leave finite
    centre = (weights @ (means * precisions)) * scale
    result = np.clip(centre + target * scale, low, high)
    active, x = np.arange(len(result)), result.copy()
    with np.errstate(all="ignore"):
        for _ in range(200):
            z = (x - means) * precisions
            score = ndtri(weights @ ndtr(z))
            densities = np.exp(-z * z / 2) * precisions
            density = weights @ densities
            slope = density * np.exp(score * score / 2)
            bend = score * slope - weights @ (densities * z * precisions) / density
            excess = score - target
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            x = x - excess / (slope - excess * bend / 2)
            inside = (x >= low) & (x <= high)
            halfway = (np.arcsinh((low - centre) / scale) + np.arcsinh((high - centre) / scale)) / 2
            x = np.where(inside, x, np.clip(centre + scale * np.sinh(halfway), low, high))
            result[active] = x
            close = inside & (np.abs(excess) * (1 + np.abs(bend / slope)) < 1e-4)
            going = ~close & (high - low > 4e-16 * np.maximum(np.abs(low), np.abs(high)))
            if not going.any():
                break
            if not going.all():
                means, precisions = means[:, going], precisions[:, going]
                active, x, low, high, centre, scale = (
                    array[going] for array in (active, x, low, high, centre, scale)
                )
    return np.asarray(result)
