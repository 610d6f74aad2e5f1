"""The compiled log densities."""
