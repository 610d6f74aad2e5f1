"""Draw the README's picture: a mixed model, a smooth with a forecast, and a verdict.

The penguins are CC0. The Nile's flow at Aswan (Cobb, 1978) is in the public domain, and comes with
statsmodels.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image
from statsmodels.datasets import nile

import linbayes as lb

DOCS = Path(__file__).resolve().parent
PENGUINS = pd.read_csv(DOCS.parent / "notebooks" / "data" / "penguins.csv").dropna()


def mixed_model(ax: Axes) -> None:
    formula = "body_mass_g ~ bill_depth_mm + (bill_depth_mm|species)"
    posterior = lb.Regression(formula, PENGUINS).exact()
    lb.plots.fit(posterior, PENGUINS, "bill_depth_mm", by="species", ax=ax)
    ax.legend(frameon=False, markerscale=2, loc="upper right")
    ax.set(title="A mixed model", xlabel="bill depth (mm)", ylabel="body mass (g)")


def forecast(ax: Axes) -> None:
    river = nile.load_pandas().data
    posterior = lb.Regression("volume ~ s(year)", river, errors=lb.AR1("year")).exact()
    past, future = river.year.to_numpy(), river.year.max() + np.arange(1, 11)
    for years, noise, colour, name in (
        (past, False, "C0", "trend"),
        (future, True, "C1", "forecast"),
    ):
        prediction = posterior.predict({"year": years}, noise=noise)
        low, middle, high = prediction.quantile([0.055, 0.5, 0.945]).to_numpy()
        ax.fill_between(years, low, high, color=colour, alpha=0.3, linewidth=0)
        ax.plot(years, middle, color=colour, label=f"{name}, 89%")
    ax.plot(past, river.volume, ".", color="0.25", markersize=4)
    ax.legend(frameon=False, loc="upper right")
    ax.set(title="A smooth with AR(1) errors", xlabel="year", ylabel="the Nile's flow (10⁸ m³)")


def verdict(ax: Axes) -> None:
    formula = "body_mass_g ~ center(flipper_length_mm) + center(bill_length_mm)"
    posterior = lb.Regression(formula, PENGUINS, sigma=400).exact()
    # Mean-field variational inference gives each weight its variance given the others.
    mean, sd = posterior.mean.w.to_numpy(), np.diag(np.linalg.inv(posterior.cov)) ** -0.5
    draws = np.random.default_rng(0).normal(mean, sd, (4, 1000, len(mean)))
    report = lb.validate({"w": draws}, posterior)

    slope = posterior.contrast({"center(flipper_length_mm)": 1})
    x = np.linspace(*slope.quantile([1e-4, 1 - 1e-4]).to_numpy().ravel(), 120)
    ax.hist(
        draws[..., 1].ravel(), 30, density=True, color="C1", alpha=0.6, label="mean-field draws"
    )
    ax.plot(x, np.exp([slope.logpdf(each).item() for each in x]), color="C0", label="exact")
    ax.legend(frameon=False, loc="upper left", handlelength=1)
    ax.margins(y=0.25)
    title = f"R-hat: {report.table['r_hat'].max():.2f}. Verdict: {report.verdict}"
    ax.set(title=title, xlabel="grams per mm of flipper", ylabel="density", yticks=[])


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplots(1, 3, figsize=(11, 3), dpi=130, layout="constrained")
    for draw, ax in zip((mixed_model, forecast, verdict), axes, strict=True):
        draw(ax)
        ax.title.set_size("large")
    figure.canvas.draw()
    # A palette makes the file a third of the size.
    Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB").quantize(256).save(
        DOCS / "picture.png", optimize=True
    )
