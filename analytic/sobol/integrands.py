"""What a sample integrates: the density itself, or if that is costly, a stand-in for it."""

from linbayes.analytic.rules.ascent import Objective
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.modes import Modes
from linbayes.analytic.sobol.convergence import Integrand, converging, emphasised_weights
from linbayes.analytic.sobol.emulator import fit_emulator
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.surrogate import fit_surrogate
from linbayes.models.types import Array

#: A point takes about so many operations for each coordinate, besides its density.
POINT_OPERATIONS = 600

#: A surrogate is tried where a node takes over so many, which is about what its own nodes take.
COSTLY_NODE = 3e4

#: An emulator takes about the first number of operations for a point, and integrates twice. So it
#: is tried where a node takes over the second, for up to as many hyperparameters as it can cover.
EMULATOR_OPERATIONS, EMULATED_NODE, MAX_EMULATED = 7e4, 3e5, 5

#: It learns from an integral with this many times its own error, which reaches as far as any.
ROUGH = 3.0

#: It may take this share of the tolerance, which leaves as much for the sample.
SURROGATE_SHARE = 0.7

#: A polynomial that fits its points worse than this can have false peaks between them.
MAX_MISFIT = 0.02


def integrand_for(
    density: Density, modes: Modes, orders: list[int], tolerance: float
) -> tuple[Integrand, list[Profiles], float]:
    """For the mass and the moments of these `orders`. The last is a surrogate's error, or 0."""
    profiles = [Profiles.of(density.on_line, peak) for peak in modes.peaks + modes.shoulders]
    allowed, operations = min(SURROGATE_SHARE * tolerance, MAX_MISFIT), density.solver.operations
    emulable = operations > EMULATED_NODE and len(orders) <= MAX_EMULATED
    plain = len(profiles) == 1 and not emulable
    if (
        plain
        and operations > COSTLY_NODE
        and (found := fit_surrogate(density, profiles[0], allowed))
    ):
        return Integrand(density, found[0], COSTLY_NODE, orders), profiles, found[1]
    profiles += [Profiles.of(density.on_line, peak) for peak in modes.plateaus]

    def sample_of(emulator: Objective) -> tuple[Array, Array]:
        integrand = Integrand(density, emulator, EMULATOR_OPERATIONS, orders)
        sample = next(converging(integrand, profiles, ROUGH * allowed))
        return sample.v, emphasised_weights(sample)

    if emulable and (emulated := fit_emulator(density, profiles, allowed, sample_of)):
        return Integrand(density, emulated[0], EMULATOR_OPERATIONS, orders), profiles, emulated[1]
    operations += POINT_OPERATIONS * len(orders)
    return Integrand(density, density.on_line, operations, orders), profiles, 0.0
