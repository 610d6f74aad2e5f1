"""Whether a fit follows a series, on which leaving out a row is no test of forecasts."""

from linbayes.models.model import Model

NO_FORECASTS = (
    "This is no test of forecasts, since later rows help to predict those left out.\n"
    "For one, fit the early rows and score the later ones by predict(later).logpdf(y)."
)


def runs_in_time(model: Model) -> bool:
    """By its errors, or by a process along one column: plain numbers may be times too."""
    on_a_line = any(len(grouping.along) == 1 for grouping in model.design.groupings)
    return model.problem.noise.runs_in_time or on_a_line
