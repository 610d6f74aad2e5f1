"""Simulated `data`, and experiments on them: `coverage` and the `sampling_distribution`."""
