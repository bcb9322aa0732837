"""What `simulate` can measure. Each file has the request, its reduction on the device, and its record."""

from jaxchains.ensemble.observers.base import BaseObserver, Observation
from jaxchains.ensemble.observers.histogram import Histogram
from jaxchains.ensemble.observers.hitting import Hitting
from jaxchains.ensemble.observers.moments import Moments
from jaxchains.ensemble.observers.observer import Observer
from jaxchains.ensemble.observers.states import Final, Paths

__all__ = ["BaseObserver", "Final", "Histogram", "Hitting", "Moments", "Observation", "Observer", "Paths"]
