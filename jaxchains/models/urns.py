"""Urn models."""

import numpy as np

from jaxchains import checks
from jaxchains.finite.chain import FiniteChain


def ehrenfest(balls: int, *, lazy: bool = False) -> FiniteChain:
    """Two urns, between which one of the `balls` is moved at random. A state is the number in the first.

    The stationary law is Binomial(balls, 1/2) and the period is 2. The `lazy` chain, which puts the ball
    in either urn, is aperiodic.
    """
    from scipy.sparse import diags_array

    balls = checks.whole("balls", balls, 1, 10**8)
    down = np.arange(1.0, balls + 1)
    stay = np.full(balls + 1, float(balls) if lazy else 0.0)
    return FiniteChain.from_counts(diags_array([down, stay, down[::-1]], offsets=[-1, 0, 1]))
