"""nutpie's NUTS, from a compiled model to plain arrays."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compile_pymc import CompiledPyMCModel
from tqdm import tqdm

from linbayes.inference.sampling.native.c_functions import Kernel, compiled
from linbayes.inference.sampling.native.packing import Packed
from linbayes.inference.sampling.start import jittered
from linbayes.models.types import Array

#: Seconds before a run counts as long and shows its progress.
LONG_RUN = 2.0

#: What is kept of nutpie's record of each draw.
STATISTICS = (
    "diverging", "energy", "energy_error", "logp", "depth", "maxdepth_reached", "n_steps",
    "step_size", "mean_tree_accept",
)  # fmt: skip

#: ArviZ looks for some of those under other names.
ARVIZ_NAMES = {
    "lp": "logp", "tree_depth": "depth", "reached_max_treedepth": "maxdepth_reached",
    "acceptance_rate": "mean_tree_accept",
}  # fmt: skip

#: For each draw nutpie reserves this many positions and numbers for its records, used or not.
RESERVED_POSITIONS, RESERVED_NUMBERS = 10, 40

#: The address space that a thread's stack and heap may take, and the threads beside the chains'.
THREAD_BYTES, OTHER_THREADS = 2**27, 3


class SamplingWarning(UserWarning):
    """NUTS ran, but its draws may be wrong."""


@dataclass(frozen=True)
class Settings:
    draws: int
    chains: int
    tune: int | None
    """None leaves it to the form that is sampled."""
    progress: bool | None
    """None shows it on long runs."""


class Trace(NamedTuple):
    """The draws after tuning."""

    values: dict[str, Array]
    """Each variable flattened, with a row for each draw, chain after chain."""
    statistics: dict[str, Any]
    """Shaped (chain, draw)."""


def as_nutpie_model(
    kernels: tuple[Kernel, Kernel], data: Any, start: Array, sizes: dict[str, int] | None = None
) -> CompiledPyMCModel:
    """`sizes` are those of the variables that a draw keeps; by default just its "position".

    nutpie takes C functions only in the guise of PyMC's.
    """
    packed, sizes = Packed(data), sizes or {"position": len(start)}
    density, variables = compiled(*kernels, packed.layout)
    shapes = {name: (size,) for name, size in sizes.items()}

    return CompiledPyMCModel(
        dims={}, compiled_logp_func=density, compiled_expand_func=variables,
        initial_point_func=jittered(start), shared_data={"packed": packed}, shared_var_keys={},
        user_data=packed.words, n_expanded=sum(sizes.values()), logp_func=None, expand_func=None,
        shape_info=(list(shapes), None, list(shapes.values())), _n_dim=len(start), _shapes=shapes,
        _coords={},
    )  # fmt: skip


def run(
    model: CompiledPyMCModel,
    settings: Settings,
    rng: np.random.Generator,
    tune: int,
    target_accept: float,
    low_rank: bool = False,
) -> Trace:
    """`tune` applies if the settings name none. A `low_rank` mass matrix learns correlations."""
    tune = tune if settings.tune is None else settings.tune
    _require_room(model, settings.chains, tune + settings.draws)
    bar = tqdm(
        desc="Sampling", total=settings.chains * (tune + settings.draws), unit="draw",
        file=sys.stderr, disable=settings.progress is False,
        delay=0 if settings.progress else LONG_RUN,
    )  # fmt: skip
    finished = [0]

    def note(chains: list[Any]) -> None:  # on nutpie's thread, so it leaves the printing to ours
        finished[0] = sum(chain.finished_draws for chain in chains)

    with bar:
        sampler = nutpie.sample(
            model, draws=settings.draws, tune=tune, chains=settings.chains,
            seed=int(rng.integers(2**63)), target_accept=target_accept, blocking=False,
            progress_bar=False, progress_callback=note, return_raw_trace=True,
            adaptation="low_rank" if low_rank else "diag",
        )  # fmt: skip
        raw = _wait(sampler, lambda: bar.update(finished[0] - bar.n))
        bar.update(bar.total - bar.n)
    draws, statistics = raw.get_arrow_trace()
    kept = settings.chains * settings.draws
    values = {name: _column(draws, name, tune).reshape(kept, -1) for name in draws[0].column_names}
    shape = settings.chains, settings.draws
    record = {name: _column(statistics, name, tune).reshape(shape) for name in STATISTICS}
    return Trace(values, record | {name: record[own].copy() for name, own in ARVIZ_NAMES.items()})


def _require_room(model: CompiledPyMCModel, chains: int, length: int) -> None:
    """nutpie aborts the process if it cannot reserve its trace, so reserve as much first."""
    widths = [model.n_expanded, *[model.n_dim] * RESERVED_POSITIONS, RESERVED_NUMBERS]
    sizes = [8 * length * width for width in widths] * chains
    sizes += [min(THREAD_BYTES, sum(sizes))] * (chains + OTHER_THREADS)
    try:
        _ = [np.empty(size, np.uint8) for size in sizes]  # never touched, so it costs no time
    except MemoryError:
        raise MemoryError(
            f"NUTS must reserve {sum(sizes) / 1e9:,.1f} GB for {chains} chains of {length:,} draws "
            f"of {model.n_dim:,} parameters, and the system refuses. Ask for fewer chains or "
            "draws, raise the limit (ulimit -v), or take exact draws from model.exact().draw()."
        ) from None


def _wait(sampler: Any, meanwhile: Callable[[], Any]) -> Any:
    """An interrupt stops the chains, and is raised: shorter chains would pass for a result."""
    try:
        while True:
            try:
                return sampler.wait(timeout=0.2)
            except TimeoutError:
                meanwhile()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    except RuntimeError as error:
        raise ValueError(
            "NUTS could not run: the log density is not finite where the chains start. Check the "
            "units of the hyperpriors, and for columns that are dependent to within rounding."
        ) from error


def _column(chains: list[Any], name: str, skip: int) -> Any:
    parts = (pa.array(chain.column(name)).slice(skip) for chain in chains)
    flat = (part.flatten() if hasattr(part, "flatten") else part for part in parts)
    return np.concatenate([part.to_numpy(zero_copy_only=False) for part in flat])
