"""The posterior law of a black-and-white image, given a noisy copy (Geman and Geman, 1984)."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.mover import Scheduled
from jaxchains.annealing.problem import Setup, Temperatures
from jaxchains.driver.call import calling
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.run import Run
from jaxchains.finite.matrices import Matrix
from jaxchains.models.images import pixels
from jaxchains.models.images._probabilities import ProbabilitiesVerb, Whites
from jaxchains.models.images.kernel import Board, PictureKernel
from jaxchains.models.images.restored import PixelProbabilities, Restoration
from jaxchains.models.spins.ising import Ising
from jaxchains.results.archive import fields_of


class NoisyImage(Ising):
    """An Ising problem whose law at beta 1 is the posterior of the clean image. A spin of +1 is a white pixel.

    Args:
        image: Rows of pixels. The higher of its two values is white.
        flip: The chance that noise flipped a pixel, below 1/2. By default it is estimated from the image.
        smoothness: The prior's coupling between a pixel and each of its four neighbours. By default 0.7, or more
            where flips are so rare that a lone pixel would otherwise be believed.
    """

    wants_x64 = wants_x64_to_maximize = False  # its two numbers are of like size, and it has no offset

    def __init__(self, image: ArrayLike, flip: float | None = None, smoothness: float | None = None) -> None:
        self.noisy = pixels.black_and_white(image)
        spins = np.where(self.noisy, 1.0, -1.0)
        self.flip = _estimated_flip(spins) if flip is None else checks.fraction("flip", flip)
        if self.flip >= 0.5:
            raise ValueError(f"flip must be below 0.5, where the image says nothing, and is {self.flip}.")
        self._field = math.log(1 / self.flip - 1) / 2
        self.smoothness = (
            max(0.7, 0.4 * self._field) if smoothness is None else checks.real("smoothness", smoothness, 0)
        )
        super().__init__(self.smoothness * _grid(*spins.shape), self._field * spins)

    @classmethod
    def from_png(cls, path: checks.FilePath, **options: float | None) -> "NoisyImage":
        """The picture in a PNG file, with the `options` of the constructor."""
        return cls(pixels.read_png(path), **options)

    def __repr__(self) -> str:
        rows, columns = self.noisy.shape
        return f"NoisyImage({rows:,} x {columns:,}, flip {self.flip:.3g}, smoothness {self.smoothness:.3g})"

    def setup(self, purpose: str, start: Any = None, negated: bool = False) -> Setup:
        if purpose != "anneal":
            return super().setup(purpose, start, negated)
        sign, spins = -1 if negated else 1, self._start(start)
        kernel = self._kernel(spins, sign, rough=True)
        return self._setup(kernel, spins, sign, effort=(4, 400), present=self._restoration)

    @cached_property
    def _temperatures(self) -> Temperatures:
        scale = math.hypot(2 * self.smoothness, self._field)  # of a pixel's field among random neighbours
        return Temperatures(scale, 0.5 * scale, 0.13 * scale, 0.03 * scale)

    def _kernel(self, start: np.ndarray | None, sign: int = 1, rough: bool = False) -> PictureKernel:
        board = Board(*self.noisy.shape)
        seen, given = board.split(np.where(self.noisy, 1, -1)), None if start is None else board.split(start)
        smoothness, field = as_arrays(sign * np.array([self.smoothness, self._field]), "smoothness")
        return PictureKernel(seen, given, smoothness, field, board, rough)

    @property
    def definition(self) -> tuple[object, ...]:
        return self.noisy, np.float32(self.flip), np.float32(self.smoothness)

    def probabilities(
        self,
        *,
        chains: int = 256,
        sweeps: int | None = None,
        confidence: float = 0.99,
        seed: int | None = None,
        progress: bool = True,
        workers: int | None = None,
        block: int | None = None,
        checkpoint: checks.FilePath | None = None,
    ) -> PixelProbabilities:
        """Each pixel's posterior probability of being white, with bounds that hold however short the run.

        Chains from an all-black image are at every time darker than the posterior, and those from all white are
        lighter. So many `chains` start from each, and by default run until the two kinds nearly agree.
        `seed`, `progress`, `workers`, `block` and `checkpoint` are as for `simulate`.
        """
        with calling("probabilities", locals()) as call:
            chains = checks.whole("chains", chains, 1)
            confidence = checks.fraction("confidence", confidence)
            sweeps = None if sweeps is None else checks.whole("sweeps", sweeps, 1, checks.MAX_STEPS)
            movers = [self._kernel(np.full(len(self), colour)) for colour in (-1, 1)]
            kernels = [Scheduled.over(mover, np.ones(1), np.int32(0), 1) for mover in movers]
            # One stream gives both kinds the same noise, under which they meet.
            runs = [Run(call.engine, kernel, Whites(len(self)), chains=chains, resident=True) for kernel in kernels]
            settings = {"model": repr(self), "chains": chains, "sweeps": sweeps, **call.settings}
            steps = 2 * chains * sweeps if sweeps else None
            return call.drive(ProbabilitiesVerb(runs, sweeps, confidence, self.noisy, settings), self, steps=steps)

    def _restoration(self, result: Annealing, _: object) -> Restoration:
        return Restoration(**fields_of(result), image=result.state.reshape(self.noisy.shape) > 0, noisy=self.noisy)


def _grid(rows: int, columns: int) -> Matrix:
    """Ones between pixels that touch at a side, each pair once."""
    from scipy.sparse import eye_array, kronsum

    return kronsum(eye_array(columns, k=1), eye_array(rows, k=1), format="csr")


def _estimated_flip(spins: np.ndarray) -> float:
    """Noise scales the correlation at every lag by (1 - 2 flip)^2, and edges lower it in proportion to the lag."""
    lines = [side for side in (spins, spins.T) if len(side) > 2]
    near, far = (np.mean([(side[lag:] * side[:-lag]).mean() for side in lines] or 0) for lag in (1, 2))
    if not (scale := 2 * near - far) > 0:
        raise ValueError("The image is too small or too noisy to show how often a pixel was flipped. Give flip=.")
    return max((1 - math.sqrt(scale)) / 2, 0.5 / (1 + spins.size))
