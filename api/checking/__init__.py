"""Judging samplers: `validate` and its `Report`, and `calibrate` where nothing is exact."""
