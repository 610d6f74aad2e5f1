"""Random choices that stay as they are when other choices, or other options, are added."""

import zlib

import numpy as np


class Lottery:
    """`pinned` names the option of some choices. `kinds` collects what was chosen."""

    def __init__(self, seed, pinned):
        self.seed, self.pinned, self.kinds = seed, pinned, {}

    def stream(self, *names):
        """Random numbers that depend on the seed and these names alone."""
        return np.random.default_rng([self.seed, *(zlib.crc32(name.encode()) for name in names)])

    def choose(self, choice, options):
        """From a dict of name: (odds, value), the value of one.

        Each option draws its own exponential waiting time, and the first wins. So a new option
        changes only the seeds that it wins.
        """

        def wait(name):
            return self.stream(choice, name).exponential() / options[name][0]

        self.kinds[choice] = self.pinned.get(choice) or min(options, key=wait)
        return options[self.kinds[choice]][1]
