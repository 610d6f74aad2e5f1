"""Whether a fit follows a series, on which leaving out a row is no test of forecasts."""

from linbayes.models.data.columns import TIMES
from linbayes.models.model import Model
from linbayes.results.questions.rows import stepped_columns

NO_FORECASTS = (
    "This is no test of forecasts, since later rows help to predict those left out.\n"
    "For one, fit the early rows and score the later ones by predict(later).logpdf(y)."
)


def runs_in_time(model: Model) -> bool:
    """By its errors, a walk, a season, or a Gaussian process along dates or durations."""
    design = model.design
    along = (design.predictors[name] for grouping in design.groupings for name in grouping.along)
    dated = any(kind in TIMES for kind in along)
    return model.problem.noise.runs_in_time or bool(stepped_columns(design)) or dated
