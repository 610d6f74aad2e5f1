"""Part of the exact posterior."""
