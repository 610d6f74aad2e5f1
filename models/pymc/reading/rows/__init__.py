"""Observed variables, taken apart as a `likelihood` for their `observations` and for `new_data`."""
