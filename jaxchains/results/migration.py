"""Going on from a checkpoint of format 1, which releases up to 0.2.0 wrote.

Its chains were made by users' functions as they were written, so it goes on with those, and is no mixture of two runs.
"""

import warnings
from collections.abc import Mapping

from jaxchains.checks import Notice
from jaxchains.engine import identity, precision


def waived(arguments: Mapping[str, object]) -> set[str]:
    """The digests that the same call no longer gives."""
    names = set()
    if any(getattr(model, "kernels_changed_since_format_1", False) for model in precision.models_in(arguments)):
        names.add(identity.PROGRAM)  # such a model is known by its numbers
    if callable(arguments.get("schedule")):
        names.add(identity.SCHEDULE)  # it was called on vectors of sweeps, which rounds differently
    return names


def notify(arguments: Mapping[str, object]) -> None:
    if precision.wants_x64(arguments):
        message = (
            f"{arguments['checkpoint']} was begun by jaxchains 0.2.0 or earlier, and goes on as it was begun: with "
            "JAX's own draws, and in 32 bits unless x64 is on. Very large or very small numbers in it may be wrong. "
            "For 64 bits, choose another file."
        )
        warnings.warn(message, Notice, stacklevel=4)
