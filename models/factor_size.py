"""The one limit on how many Gaussian parameters an exact posterior takes."""

#: A triangular factor with this many entries is 7,000 wide if it is dense, and then takes seconds
#: at each of some hundred nodes. If it is sparse, laying it out takes about 4 GB.
MAX_FACTOR_ENTRIES = 25_000_000


class TooLargeError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The model is too large for an exact answer: so many of its Gaussian parameters depend "
            f"on each other that their Cholesky factor has over {MAX_FACTOR_ENTRIES:,} entries. "
            "Drop or coarsen a grouping that is crossed with another, or sample the model instead."
        )
