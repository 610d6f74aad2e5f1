"""The sizes in the data that the default priors are scaled by."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.types import Array, Indices


@dataclass(frozen=True)
class DataScales:
    """Each size is an error only when it is asked for: a prior in raw units needs none."""

    design: Design
    factor: QRFactor
    known_sigma: float | None
    beside_smooths: bool
    """Whether X has penalised columns too, which `design` and `factor` leave out."""

    @cached_property
    def slopes(self) -> Indices:
        """The fixed weights other than the intercept."""
        every, intercept = np.arange(self.design.width), self.design.intercept
        return every if intercept is None else every[every != intercept]

    @property
    def response_spread(self) -> float:
        """s: the root mean square of y about the prior's centre, which is 0 with no intercept."""
        return self._spread(about_mean=self.design.intercept is not None)

    @cached_property
    def unexplained_spread(self) -> float:
        """What the fixed columns may leave to the noise and the groups."""
        return self._spread(self.design.intercept is not None or self.factor.spans_constant)

    @cached_property
    def slope_spreads(self) -> Array:
        """The sd of each slope's column; with no intercept, its root mean square."""
        factor, slopes = self.factor, self.slopes
        if self.design.intercept is None:
            spreads = np.hypot(factor.sd, factor.mean)[slopes]
            constant = spreads == 0
        else:
            spreads, constant = factor.sd[slopes], ~factor.varies[slopes]
        if constant.any():
            spreads[constant] = self._stand_in_spreads(slopes[constant])
        return spreads

    @property
    def weighted_response_spread(self) -> float:
        """y measured as the columns are, with precisions counted."""
        factor = self.factor
        if self.design.intercept is None and factor.mean[-1] != 0:
            return float(np.hypot(factor.sd[-1], factor.mean[-1]))
        return float(factor.sd[-1]) if factor.varies[-1] else self.response_spread

    def _spread(self, about_mean: bool) -> float:
        """Precisions do not weight it, since one precise row would shrink it to nothing."""
        factor = self.factor
        mean, sd = factor.response_moments
        spread = math.hypot(sd, mean - factor.mean[-1] * about_mean)
        if about_mean and not factor.varies[-1]:
            spread = 0.0
        if self.known_sigma is not None:  # rows that agree by chance are no more precise for it
            spread = max(spread, self.known_sigma * math.exp(-factor.log_precision / factor.n / 2))
        if spread == 0:
            raise ValueError(
                f"The response {self.design.response} has no spread to scale the default priors "
                "by. Give priors in its units, such as prior=lb.Isotropic(alpha=1) with "
                "sigma=lb.HalfNormal(1)."
            )
        return spread

    def _stand_in_spreads(self, constant: Indices) -> Array:
        """A level with no rows yet is scaled like one with half of them; other constants raise."""
        names, parts, mean = self.design.names, self.design.numeric_parts, self.factor.mean
        sizes = {"": 1.0} | dict(zip(names, np.hypot(mean, self.factor.sd), strict=False))
        spreads = np.array([sizes.get(parts[j], 0.0) / 2 * (mean[j] == 0) for j in constant])
        if not spreads.all():
            raise ValueError(
                f"Column {listing([names[j] for j in constant[spreads == 0]])} is constant, so "
                "the default prior has no spread to scale its weight by. Drop it, or give a prior "
                "in raw units, such as prior=lb.Isotropic(alpha=1)."
            )
        return spreads
