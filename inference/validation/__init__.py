"""The tests behind a verdict."""
