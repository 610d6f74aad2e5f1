"""Judging draws: `validate`, `calibrate` and targets."""
