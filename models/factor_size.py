"""The one limit on how many Gaussian parameters an exact posterior takes."""

#: A triangular factor with this many entries is 7,000 wide if it is dense, and then takes seconds
#: at each of some hundred nodes. If it is sparse, laying it out takes about 4 GB.
MAX_CHOLESKY_ENTRIES = 25_000_000

#: The ways out.
FOR_ANY = "Drop or coarsen a grouping that is crossed with another, or shrink a dense term"
FOR_SUMS = "Write a cumulative sum of steps as a pm.GaussianRandomWalk, whose factor is sparse"


class TooLargeError(ValueError):
    """The factor would be."""


def require_room(entries: float, way_out: str = FOR_ANY) -> None:
    """For the factor, or for a matrix that it is made from."""
    if entries > MAX_CHOLESKY_ENTRIES:
        raise TooLargeError(
            "The model is too large: so many of its Gaussian parameters depend on each other that "
            f"their Cholesky factor needs over {MAX_CHOLESKY_ENTRIES:,} entries. {way_out}. "
            "Otherwise sample it with pm.sample, which takes a Regression's to_pymc()."
        )
