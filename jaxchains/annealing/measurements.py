"""The measured rounds of `temper`, and the result that they add up to."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxchains.annealing import diagnostics
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.tempered import Tempering
from jaxchains.engine.pytrees import Array, PyTree, concatenated
from jaxchains.intervals import standard_error
from jaxchains.saved import saved_as


class Draws(NamedTuple):
    """With shape (times, ladders, ...)."""

    states: PyTree  # at the target
    costs: Array
    observed: PyTree  # at every rung


@saved_as("measurements")
class Measurements(NamedTuple):
    halves: tuple[Totals, ...] = ()  # of the rounds
    draws: tuple[list[np.ndarray], ...] = ()  # for each stage that took some, the leaves of the states, and the costs
    observed: list[np.ndarray] | None = None  # summed over those

    @property
    def rounds(self) -> int:
        return sum(half.rounds for half in self.halves)

    @property
    def has_draws(self) -> bool:
        return bool(self.draws)

    def after(self, half: int, totals: Totals, draws: Draws) -> Self:
        """One more stage of that half."""
        if not np.isfinite(totals.mean).all():
            raise ValueError(
                "After the warm-up some ladders were still in forbidden states, or at costs too large to add up. "
                "Give a start or reference of finite cost, or a longer warmup=."
            )
        if half < len(self.halves):
            totals = self.halves[half].joined(totals)
        return self._replace(halves=(*self.halves[:half], totals)).with_draws(draws)

    def with_draws(self, draws: Draws) -> Self:
        if not len(draws.costs):
            return self
        sums = [leaf.sum(axis=0, dtype=float) for leaf in jax.tree.leaves(draws.observed)]
        if any(np.isnan(leaf).any() for leaf in sums):
            raise ValueError(
                "What observe= measures was NaN, or outside its bins, at some rung. Hot rungs range widely."
            )
        observed = list(map(np.add, self.observed, sums)) if self.observed else sums
        return self._replace(draws=(*self.draws, jax.tree.leaves(draws._replace(observed=None))), observed=observed)


def estimated(measured: Measurements, shapes: Draws, setup: Setup, betas: np.ndarray, **described: Any) -> Tempering:
    """`shapes` has the structure of the draws."""
    halves = measured.halves
    whole = halves[0].joined(halves[1]) if len(halves) == 2 else halves[0]
    by_ladder = [leaf.swapaxes(0, 1) for leaf in concatenated(measured.draws)]
    draws = jax.tree.unflatten(jax.tree.structure(shapes._replace(observed=None)), by_ladder)
    means = [total / draws.costs.shape[1] for total in measured.observed or []]
    observed = jax.tree.unflatten(jax.tree.structure(shapes.observed), means) if means else None
    difference, error = whole.log_z()
    difference -= (betas[-1] - betas[0]) * setup.offset
    # All ladders round their costs alike, so their spread does not show it.
    rounding = float(np.finfo(draws.costs.dtype).epsneg) * abs(whole.mean).mean(axis=0)
    absolute = setup.log_reference_mass is not None and betas[0] == 0
    r_hat, doubts = diagnostics.of_draws(draws.costs, draws.states)
    if whole.trips.mean() < 1:
        doubts.append(f"the ladders made {whole.trips.mean():.2g} round trips each")
    if len(halves) == 2 and diagnostics.drifts(*halves):
        doubts.append("the mean cost is still drifting")
    notes = []
    if doubts:
        notes.append(f"NOT MIXED: {', and '.join(doubts)}. Do not trust the errors; run more sweeps.")
    if betas[-1] * rounding[-1] > 0.1:
        notes.append(
            f"Costs are rounded by about {rounding[-1]:.1g}, which may bend the law at this beta. Shrink any large "
            "constant or penalty, or use jax.config.update('jax_enable_x64', True)."
        )
    if not absolute:
        shared = "started from independent draws" if isinstance(setup.start, str) else "all shared one start"
        notes.append(
            f"The hottest rung is beta {betas[0]:g}, and the ladders {shared}. A well that the hottest rung "
            "does not reach is not seen, and log Z is known only as the difference from that rung."
        )
    return Tempering(
        betas=betas,
        mean_energy=whole.mean.mean(axis=0) + setup.offset,
        mean_energy_error=np.hypot(standard_error(whole.mean), rounding),
        energy_variance=whole.squares.mean(axis=0) / whole.rounds + whole.mean.var(axis=0),
        samples=draws.states,
        sample_energies=draws.costs.astype(float) + setup.offset,
        observed=jax.tree.map(partial(np.mean, axis=0), observed),
        observed_error=jax.tree.map(standard_error, observed),
        swap_rates=whole.swap_rates,
        round_trips=int(whole.trips.sum()),
        r_hat=r_hat,
        mixed=not doubts,
        log_z=difference + (setup.log_reference_mass or 0.0) if absolute else None,
        log_z_difference=difference,
        log_z_error=float(np.hypot(error, np.diff(betas) @ rounding[1:])),
        sweeps=whole.rounds,
        notes=notes,
        **described,
    )
