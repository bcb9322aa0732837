"""What a sample of offspring counts leaves open about the law behind it.

At s = exp(-y), the mean of g(X) = (1 - s^X) / (1 - s) falls as y grows. It is the offspring mean at y = 0, and 1 at
the extinction probability. So intervals for that one mean give both answers, and the two always agree. They are
studentised (bootstrap-t), since plain percentiles cover too seldom on counts as skewed as these.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains import checks, intervals
from jaxchains.branching.offspring import Offspring
from jaxchains.plots import families
from jaxchains.plots.curves import Estimates
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_UNSEEN = 10  # times the largest count seen, plus 1: how large the others may be where resampling shows nothing
_SURE_SURVIVAL = 40.0  # the y at which s is lost in rounding


@saved_as("Uncertainty")
class Uncertainty(Result):
    """Intervals for the law that the counts came from. They are approximate, and no simulation narrows them.

    `regime` is `"undecided"` if the interval for the mean holds 1. `supercritical_share` is the share of the
    resamples whose mean is above 1.
    """

    observations: int
    confidence: float
    mean: float
    mean_interval: tuple[float, float]
    extinction_probability: float
    extinction_interval: tuple[float, float]
    supercritical_share: float
    regime: str

    def _table(self) -> dict[str, Any]:
        lower, upper = zip(self.mean_interval, self.extinction_interval, strict=True)
        estimate = self.mean, self.extinction_probability
        return {"": ["mean", "extinction probability"], "estimate": estimate, "lower": lower, "upper": upper}

    def summary(self) -> Summary:
        verdict = {
            "undecided": "The regime is undecided: these counts cannot tell whether the mean is above 1",
            "subcritical": "These counts show a subcritical process",
            "supercritical": "These counts show a supercritical process",
        }[self.regime]
        title = f"The data's own uncertainty: {100 * self.confidence:g}% bootstrap intervals"
        line = f"{verdict} ({self.supercritical_share:.0%} of the resamples are supercritical)."
        return Summary(self._title(f"{title} from {self.observations:,} counts"), [line], self._table())

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._table()).set_index("").rename_axis("quantity")

    def plot(self, ax: Axes | None = None) -> Axes:
        """The two intervals."""
        names, *columns = self._table().values()
        return families.intervals(ax, Estimates(f"{100 * self.confidence:g}% bootstrap intervals", names, *columns))


def uncertainty_of(
    law: Offspring, size: int, founders: int, confidence: float, resamples: int, seed: int | None
) -> Uncertainty:
    """For `size` observed counts whose empirical law is `law`."""
    tail = (1 - checks.fraction("confidence", confidence)) / 2
    seed = checks.seed_or_fresh(seed)
    resamples = checks.whole("resamples", resamples, 100, 10**7)
    what = f"{resamples:,} resamples of {len(law.counts):,} distinct counts"
    checks.require_memory(24 * resamples * len(law.counts), what, "Take fewer resamples, or round the counts.")
    resampled = np.random.default_rng(seed).multinomial(size, law.probabilities, resamples)
    shares = resampled / size

    def g(counts: np.ndarray, y: float) -> np.ndarray:
        return np.expm1(-y * counts) / math.expm1(-y) if y else counts

    def limit(y: float, upper: bool) -> float:
        """One end of the interval for the mean of g."""
        values = g(law.counts, y)
        mean = values @ law.probabilities
        margin = intervals.bootstrap_margin(values if upper else -values, law.probabilities, shares, tail)
        if math.isfinite(margin):
            return float(mean + margin if upper else max(mean - margin, 0))
        # Too many resamples have no spread. Bound the share of the extreme count, and put all others at the other end.
        end = 0 if upper else -1
        share = intervals.binomial_lower(round(size * law.probabilities[end]), size, tail)
        return float(share * values[end] + (1 - share) * (g(_UNSEEN * (law.counts[-1] + 1), y) if upper else 0))

    def extinction(mean_limit: float, upper: bool) -> float:
        if mean_limit <= 1:
            return 1.0
        below, y = 1e-12, _SURE_SURVIVAL
        while below * (1 + 1e-5) < (middle := math.sqrt(below * y)):
            if limit(middle, upper) > 1:
                below = middle
            else:
                y = middle
        return 0.0 if y == _SURE_SURVIVAL else math.exp(-founders * y)

    low, high = limit(0, False), limit(0, True)
    unseen = 0.0
    if law.counts[0]:
        # No resample has a childless parent either, so allow for as many as the sample could have missed.
        childless = 1 - intervals.binomial_lower(size, size, tail)
        widened = Offspring.of(np.append(0, law.counts), np.append(childless, (1 - childless) * law.probabilities))
        unseen = math.exp(founders * widened.log_extinction)
    return Uncertainty(
        observations=size,
        confidence=float(confidence),
        mean=law.mean,
        mean_interval=(low, high),
        extinction_probability=math.exp(founders * law.log_extinction),
        extinction_interval=(extinction(high, True), max(extinction(low, False), unseen)),
        supercritical_share=float(np.mean(resampled @ law.counts.astype(float) > size)),
        regime="supercritical" if low > 1 else "subcritical" if high < 1 else "undecided",
        seed=seed,
        settings={"resamples": resamples, "founders": founders},
    )
