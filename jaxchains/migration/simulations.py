"""The states of `simulate` and of a picture's `probabilities`."""

import numpy as np

from jaxchains.driver.sweeping import Sweeping, SweepState
from jaxchains.engine.run import RunState
from jaxchains.ensemble._simulate import Simulating
from jaxchains.migration.journal import Entry, Journal
from jaxchains.models.images._probabilities import Squeeze, SqueezeState


def of_simulate(journal: Journal, verb: Simulating | Sweeping) -> RunState | SweepState:
    """Each value of a sweep had a run with one advance."""
    if isinstance(verb, Simulating):
        return _of_run(journal, verb, *journal.runs()[0])
    states, finished = [], 0
    for number, entries in enumerate(journal.runs()):
        own = verb.verb_of(number, ())
        assert isinstance(own, Simulating)
        states.append(_of_run(journal, own, *entries))
        finished += finished == number and own.finished(states[-1])
    return SweepState(tuple(states), finished)


def _of_run(journal: Journal, verb: Simulating, run: Entry, advances: list[Entry]) -> RunState:
    journal.require_same_model(run, verb.run.kernel)
    if run.value is not None:
        return journal.run_state(run, verb.run, verb.times, verb.steps)
    return RunState(advances[0].outcome(verb.run.reducer) if advances else None)


def of_probabilities(journal: Journal, verb: Squeeze) -> SqueezeState:
    """The dark chains and the light ones advanced in turn to each check."""
    (dark, _), (light, advances) = journal.runs()
    journal.require_same_model(dark, verb.runs[0].kernel)
    state = verb.init()
    for pair in zip(advances[::2], advances[1::2], strict=False):
        if pair[1].value is not None:
            whites = [totals[0][0] for _, _, _, totals, _ in (advance.value for advance in pair)]
            state = state._replace(sweeps=pair[1].until, whites=np.reshape(whites, (2, *verb.noisy.shape)))
    until = verb.next_check(state)
    entries = zip((dark, light), verb.runs, strict=True)
    return state._replace(runs=tuple(journal.run_state(*own, np.array([until]), until) for own in entries))
