"""The questions that every fit answers, given only how it predicts a batch."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from linbayes.analytic.mixture.distributions import Multivariate
from linbayes.arguments import require_kind
from linbayes.models.data.batch import Batch, joined_labels
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.results.display import Printable
from linbayes.results.internals import Internals
from linbayes.results.prediction import Prediction
from linbayes.results.questions.means import Columns, Margins, Means
from linbayes.results.questions.rows import Groups, predict

if TYPE_CHECKING:
    import xarray as xr


FIT_HABITS = {
    **dict.fromkeys(("params", "coef_", "bse", "conf_int"), "Use .summary()."),
    **dict.fromkeys(("fitted", "fittedvalues"), "Use .predict(noise=False).mean."),
    "resid": "Use .residuals().",
    "plot": "Use lb.plots.coefficients(fit), or lb.plots.fit(fit, data).",
}


class Predictor(Printable):
    internals: Internals
    _habits: ClassVar[Mapping[str, str]] = FIT_HABITS

    def predict(
        self,
        new: RowsLike | None = None,
        *,
        noise: bool = True,
        weights: ColumnLike | None = None,
        se: ColumnLike | None = None,
        groups: Groups = True,
    ) -> Prediction:
        """The distribution of a new observation at each row, or with ``noise=False`` of its mean.

        With no table, the rows are the fitted ones. `weights` are the new rows' precisions: a
        number, an array or a column name. After a fit with weights the noise needs them, and they
        default to the column that the fit named; so does `se`, after a fit with ``se=``.

        An unseen group's effect is integrated over, and ``groups="new"`` puts each row in one.
        ``groups=False`` sets every effect to 0; a list of grouping columns keeps their effects
        alone. A grouping that is left out needs no column.

        Under ``errors=``, a new observation is predicted given its series' fitted residuals.
        ``groups=False`` takes no account of the series.
        """
        model = self.internals.model
        return predict(
            model, new, noise, model.design.noise.either(weights, se), self._predict, groups
        )

    def residuals(self) -> "xr.DataArray":
        """Each fitted row's response less its fitted mean, group effects included, along `obs`."""
        import xarray as xr

        parts, labels = [], []
        for batch in self.internals.model.batches("residuals()"):
            parts.append(batch.observed - batch.with_offset(self._predict(batch, False).mean))
            labels.append((batch.labels, len(batch)))
        index = joined_labels(labels).to_flat_index().rename("obs")
        return xr.DataArray(np.concatenate(parts), {"obs": index}, "obs", "residuals")

    def means(
        self, of: Columns = (), *, by: Columns = (), at: Mapping[str, object] | None = None
    ) -> Means:
        """The marginal mean at each level of the columns `of`, within each level of `by`.

        Other categories are weighted equally, and other numbers are at their means. `at` gives a
        column a value, or several. Group effects are 0 unless their columns are named.
        """
        return Margins(self.internals.model, of, by, at or {}).answer(self._mean_at)

    def slopes(self, of: str, *, by: Columns = (), at: Mapping[str, object] | None = None) -> Means:
        """The mean's slope along the column `of`, at each level of `by`, held as in `means`.

        For a column of two levels, or of 0 and 1, it is the change from the first to the second.
        """
        require_kind("slopes", of, str, "the name of one column")
        return Margins(self.internals.model, by, (), at or {}, of).answer(self._mean_at)

    def _mean_at(self, rows: RowsLike, groups: Groups) -> Prediction:
        return self.predict(rows, noise=False, groups=groups)

    @abstractmethod
    def _predict(self, batch: Batch, noise: bool) -> Multivariate: ...
