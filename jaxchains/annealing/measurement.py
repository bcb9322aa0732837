"""The measured rounds of `temper`, and the result that they add up to."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxchains.annealing import diagnostics
from jaxchains.annealing.climb import Draws
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.tempered import Tempering
from jaxchains.engine.pytrees import PyTree
from jaxchains.intervals import standard_error


class Measurement:
    """Gathers the stages of one problem's measured rounds, in two halves."""

    carried = "_halves", "_draws", "_observed"

    def __init__(self, setup: Setup, betas: np.ndarray, warmup: int, seed: int, settings: dict[str, Any]) -> None:
        self._setup, self._betas, self._warmup, self._seed, self._settings = setup, betas, warmup, seed, settings
        self._halves: list[Totals] = []
        self._draws: list[Draws] = []
        self._observed: PyTree = None

    def add(self, half: int, totals: Totals, draws: Draws) -> None:
        if not np.isfinite(totals.mean).all():
            raise ValueError(
                "After the warm-up some ladders were still in forbidden states, or at costs too large to add up. "
                "Give a start or reference of finite cost, or a longer warmup=."
            )
        sums = jax.tree.map(lambda leaf: leaf.sum(axis=0, dtype=float), draws.observed)
        if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(sums)):
            raise ValueError(
                "What observe= measures was NaN, or outside its bins, at some rung. Hot rungs range widely."
            )
        halves = [*self._halves[:half], self._halves[half].joined(totals) if half < len(self._halves) else totals]
        observed = jax.tree.map(np.add, self._observed, sums) if self._draws else sums
        drawn = [draws._replace(observed=None)] if len(draws.costs) or not self._draws else []
        self._halves, self._observed, self._draws = halves, observed, self._draws + drawn

    def result(self, complete: bool) -> Tempering | None:
        if not sum(len(stage.costs) for stage in self._draws):
            return None
        setup, betas = self._setup, self._betas
        whole = self._halves[0].joined(self._halves[1]) if len(self._halves) == 2 else self._halves[0]
        draws = jax.tree.map(lambda *parts: np.concatenate(parts).swapaxes(0, 1), *self._draws)
        observed = jax.tree.map(lambda total: total / draws.costs.shape[1], self._observed)
        difference, error = whole.log_z()
        difference -= (betas[-1] - betas[0]) * setup.offset
        # All ladders round their costs alike, so their spread does not show it.
        rounding = float(np.finfo(draws.costs.dtype).epsneg) * abs(whole.mean).mean(axis=0)
        absolute = setup.log_reference_mass is not None and betas[0] == 0
        r_hat, doubts = diagnostics.of_draws(draws.costs, draws.states)
        if whole.trips.mean() < 1:
            doubts.append(f"the ladders made {whole.trips.mean():.2g} round trips each")
        if len(self._halves) == 2 and diagnostics.drifts(*self._halves):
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
            warmup=self._warmup,
            notes=notes,
            seed=self._seed,
            settings=self._settings,
            complete=complete,
        )
