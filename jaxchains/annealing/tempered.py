"""What `temper` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.observers.base import columns
from jaxchains.intervals import standard_error
from jaxchains.plots import curves
from jaxchains.results.exports import inference_data
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary, counted, spread, with_error
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class _ByRung:
    """The views of a result with `betas`, `mean_energy` and `mean_energy_error`."""

    def _by_rung(self: Any) -> dict[str, Any]:
        rows = spread(len(self.betas), 8)
        energies = list(map(with_error, self.mean_energy[rows], self.mean_energy_error[rows]))
        return {"rung": rows, "beta": self.betas[rows], "mean energy": energies}

    def to_frame(self: Any) -> pd.DataFrame:
        import pandas as pd

        table = {"mean_energy": self.mean_energy, "mean_energy_error": self.mean_energy_error}
        return pd.DataFrame(table, pd.Index(self.betas, name="beta"))

    def plot(self: Any, ax: Axes | None = None) -> Axes:
        """The mean energy against beta, with two standard errors on each side."""
        mean, error = self.mean_energy[:, None], self.mean_energy_error[:, None]
        lower, upper = mean - 2 * error, mean + 2 * error
        energy = curves.Estimates("mean energy", [""], mean, lower, upper, band="± 2 standard errors")
        ax = curves.bands(ax, self.betas, "beta", energy)
        if self.betas[-1] > 100 * self.betas[self.betas > 0][0]:
            ax.set_xscale("symlog", linthresh=self.betas[self.betas > 0][0])
        ax.set_title(f"{len(self.betas)} rungs" if self.mixed else "NOT MIXED")
        return ax


@saved_as("Tempering")
class Tempering(_ByRung, Result):
    """By rung, rising to the target: `betas`, `mean_energy`, `energy_variance`, `observed`, and `swap_rates` between.

    `samples`, of shape (ladders, draws, ...), and `sample_energies` are at the target. `log_z` is None unless
    the ladder starts from a proper law at beta 0; `log_z_difference` is measured from the hottest rung, and
    `log_z_error` serves both. Every error is a standard error over the independent ladders, and is true only if
    they have `mixed`. `round_trips` is their total. `r_hat` is the worst over the cost and the numbers of the state,
    split, rank-normalised and folded.
    """

    betas: np.ndarray
    mean_energy: np.ndarray
    mean_energy_error: np.ndarray
    energy_variance: np.ndarray
    samples: PyTree
    sample_energies: np.ndarray
    observed: PyTree
    observed_error: PyTree
    swap_rates: np.ndarray
    round_trips: int
    r_hat: float
    mixed: bool
    log_z: float | None
    log_z_difference: float
    log_z_error: float
    sweeps: int
    warmup: int
    notes: list[str]

    @property
    def overlaps(self) -> np.ndarray:
        """The mean over sites of s x s' between ladders 0 and 1, 2 and 3, and so on. Of shape (pairs, draws)."""
        spins = self.samples
        if not (isinstance(spins, np.ndarray) and spins.ndim > 2 and len(spins) > 1 and (abs(spins) == 1).all()):
            raise ValueError("Overlaps need two or more ladders whose states are arrays of spins, +1 or -1.")
        products = spins[: len(spins) // 2 * 2 : 2] * spins[1::2]
        return products.reshape(*products.shape[:2], -1).mean(axis=-1)

    def to_arviz(self) -> Any:
        """The samples and their energies in ArviZ's form. Each ladder is a chain.

        A field whose name is taken, by another field or by a dimension such as `chain`, gains a trailing "_".
        """
        return inference_data(self.samples, {"cost": self.sample_energies})

    def summary(self) -> Summary:
        title = self._title(
            f"{counted(len(self.sample_energies), 'ladders')} for {counted(self.sweeps, 'sweeps')} of "
            f"{self.settings['model']}"
        )
        name, log_z = ("log Z difference", self.log_z_difference) if self.log_z is None else ("log Z", self.log_z)
        lines = [
            f"{name} = {with_error(log_z, self.log_z_error)} at beta {self.betas[-1]:g}.",
            f"{len(self.betas)} rungs, swap rates {self.swap_rates.min():.2f} to {self.swap_rates.max():.2f}, "
            f"{self.round_trips:,} round trips, R-hat {self.r_hat:.3f}, after a warm-up of {self.warmup:,}.",
        ]
        first, *rest = [title, *lines, *self.notes] if self.mixed else [self.notes[0], title, *lines, *self.notes[1:]]
        return Summary(first, rest, self._by_rung())

    def to_frame(self) -> pd.DataFrame:
        more = {"energy_variance": self.energy_variance, "swap_rate_to_next": np.append(self.swap_rates, np.nan)}
        for field in ("observed", "observed_error") if self.observed is not None else ():
            names, values = columns(getattr(self, field), 1)
            more |= {f"{field} {name}".strip(): column for name, column in zip(names, values.T, strict=True)}
        return super().to_frame().assign(**more)


@saved_as("Disorder")
class Disorder(_ByRung, Result):
    """One `Tempering` for each problem, `disorder[i]`, and means over them.

    Their errors come from the spread between the problems, which includes the noise within each.
    """

    runs: list[Tempering]

    def __len__(self) -> int:
        return len(self.runs)

    def __iter__(self) -> Iterator[Tempering]:
        return iter(self.runs)

    def __getitem__(self, index: int) -> Tempering:
        return self.runs[index]

    def average(self, quantity: str | Callable[[Tempering], PyTree]) -> tuple[PyTree, PyTree]:
        """The mean over the problems of an attribute, or of a function of a run, and its standard error."""
        values = [quantity(run) if callable(quantity) else getattr(run, quantity) for run in self.runs]
        stacked = jax.tree.map(lambda *leaves: np.array(leaves, float), *values)
        return jax.tree.map(lambda leaf: leaf.mean(axis=0), stacked), jax.tree.map(standard_error, stacked)

    betas = property(lambda self: self.runs[0].betas, doc="The ladder that all the problems share.")
    mixed = property(lambda self: all(run.mixed for run in self.runs), doc="Whether every run has mixed.")
    mean_energy = property(lambda self: self.average("mean_energy")[0], doc="By rung, averaged over the problems.")
    mean_energy_error = property(lambda self: self.average("mean_energy")[1], doc="Its standard error.")
    log_z = property(lambda self: self.average("log_z")[0], doc="At the target, averaged over the problems.")
    log_z_error = property(lambda self: self.average("log_z_difference")[1], doc="Its standard error.")
    overlaps = property(lambda self: np.stack([run.overlaps for run in self.runs]), doc="As (problems, pairs, draws).")

    def summary(self) -> Summary:
        lines = [self._title(f"Means over {len(self):,} problems, each with {self.settings['chains']:,} ladders")]
        if unmixed := [index for index, run in enumerate(self.runs) if not run.mixed]:
            lines.insert(0, f"NOT MIXED: {len(unmixed):,} of the problems, first number {unmixed[0]}. Run more sweeps.")
        if self.log_z is not None:
            lines.append(f"log Z = {with_error(self.log_z, self.log_z_error)} at beta {self.betas[-1]:g}.")
        return Summary(lines[0], lines[1:], self._by_rung())
