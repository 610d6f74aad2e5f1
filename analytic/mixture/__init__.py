"""A distribution for each weight, contrast or prediction."""
