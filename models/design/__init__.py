"""How a row of data becomes numbers, from a formula or from arrays."""
