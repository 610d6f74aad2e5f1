"""Fit the Palmer penguins exactly, sample the same model, and judge the draws."""

from pathlib import Path

import pandas as pd

import linbayes as lb

penguins = pd.read_csv(Path(__file__).parent / "data" / "penguins.csv")
model = lb.Regression(
    "body_mass_g ~ flipper_length_mm + species",
    penguins.dropna(subset="body_mass_g"),
    prior=lb.Standardized(alpha=lb.HalfNormal(1)),
    sigma=lb.HalfNormal(1000),
)
posterior = model.exact()
print(model, posterior, sep="\n\n", end="\n\n")
print(lb.validate(model.sample(seed=1), posterior))
