"""AR(1) errors: `noise` is `lb.AR1` and its `Noise`, and `statistics` what it keeps of the rows."""
