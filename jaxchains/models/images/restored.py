"""What is inferred from a noisy image."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains.annealing.annealed import Annealing
from jaxchains.checks import FilePath
from jaxchains.models.images.pixels import write_png
from jaxchains.plots.pictures import pictures
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd


@saved_as("Restoration")
class Restoration(Annealing):
    """An `Annealing` whose `state` is also an `image`, True where white. `noisy` is what was seen."""

    image: np.ndarray
    noisy: np.ndarray

    def summary(self) -> Summary:
        summary = super().summary()
        changed = np.mean(self.image != self.noisy)
        return replace(summary, lines=[*summary.lines, f"The restored .image differs in {changed:.1%} of the pixels."])

    def plot(self, ax: Any = None) -> Any:
        """The picture as seen, and as restored."""
        return pictures(ax, {"As seen": self.noisy, "Most probable": self.image})

    def save_png(self, path: FilePath) -> None:
        """Write `image` as a black-and-white PNG file."""
        write_png(path, self.image)


@saved_as("PixelProbabilities")
class PixelProbabilities(Result):
    """The posterior `probability` that each pixel is white.

    It lies between `lower` and `upper` at all pixels at once with the stated `confidence`, whether or not the
    chains have mixed. `unsettled` is the share of pixels at which chains from black and from white still differed.
    """

    probability: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    confidence: float
    unsettled: float
    sweeps: int
    noisy: np.ndarray

    @property
    def image(self) -> np.ndarray:
        """Each pixel's likelier colour, which makes the fewest errors on average."""
        return self.probability > 0.5

    def summary(self) -> Summary:
        chains = self.settings["chains"]
        model = self.settings["model"]
        undecided = np.mean((self.lower < 0.5) & (self.upper > 0.5))
        wrong = np.minimum(self.probability, 1 - self.probability).mean()
        width = np.mean(self.upper - self.lower)
        lines = [
            f"Under the model, {wrong:.2%} of the pixels of .image are expected to be wrong.",
            f"The {100 * self.confidence:g}% bounds (.lower, .upper) on .probability are {width:.2g} wide on average, "
            f"and leave {undecided:.2%} of the pixels undecided.",
            f"Chains from black and from white still differ in {self.unsettled:.2g} of the pixels.",
        ]
        return Summary(self._title(f"{chains:,} pairs of chains for {self.sweeps:,} sweeps of {model}"), lines)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.MultiIndex.from_product(list(map(range, self.noisy.shape)), names=["row", "column"])
        return pd.DataFrame({name: getattr(self, name).ravel() for name in ("probability", "lower", "upper")}, index)

    def plot(self, ax: Any = None) -> Any:
        """The picture as seen, and each pixel's probability."""
        return pictures(ax, {"As seen": self.noisy, "Probability of white": self.probability})
