"""Judging samplers: `validate` and its `Report`, `exact` for a user's model, and `calibrate`."""
