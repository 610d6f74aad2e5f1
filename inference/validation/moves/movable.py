"""The `Movable` seam: draws, with all that a move needs to know of their posterior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linbayes.analytic.gaussian.solver import Unknowns
from linbayes.models.types import Array, Indices


class Block(Protocol):
    """The block's Gaussian at each of some points."""

    def colour(self, scores: Array) -> Array: ...

    def whiten(self, weights: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Movable(ABC):
    """A draw is w and x: a block that is Gaussian given the rest, and the rest, unconstrained.

    The block may be empty. The methods take a row for each point.
    """

    w: Array
    x: Array
    """Both shaped (chain, draw, entry). x is not finite where a draw is outside the support."""

    @abstractmethod
    def log_density(self, x: Array) -> tuple[Array, Array | None]:
        """With the block integrated out; and its gradient, if there is one."""

    def parameters(self, w: Array, x: Array) -> Array:
        """What is judged, along `Draws.series`."""
        return np.hstack([w, x])

    def block(self, x: Array) -> Block:
        raise ValueError("These draws have no Gaussian block.")

    @property
    def block_names(self) -> list[str] | None:
        """Of the block's entries, unless they are the first of the parameters."""
        return None

    @property
    def hyperparameters(self) -> Indices:
        """Which of the parameters follow from x alone."""
        return np.arange(self.w.shape[2], self.w.shape[2] + self.x.shape[2])

    @property
    def unknowns(self) -> Unknowns | None:
        """What `Draws.scales` holds, if anything."""
        return None
