"""The states of `simulate` and of a picture's `probabilities`."""

import numpy as np

from jaxchains.driver.sweeping import SweepState, SweepVerb
from jaxchains.engine.run import RunState
from jaxchains.engine.tracing import functions_in
from jaxchains.ensemble._simulate import SimulateVerb
from jaxchains.migration.journal import Entry, Journal
from jaxchains.models.images._probabilities import ProbabilitiesState, ProbabilitiesVerb


def of_simulate(journal: Journal, verb: SimulateVerb | SweepVerb) -> RunState | SweepState:
    """Each value of a sweep had a run with one advance."""
    if isinstance(verb, SimulateVerb):
        return _of_run(journal, verb, *journal.runs()[0])
    states = []
    for number, entries in enumerate(journal.runs()):
        own = verb.verb_of(number, ())
        assert isinstance(own, SimulateVerb)
        states.append(_of_run(journal, own, *entries))
    return SweepState(tuple(states))


def _of_run(journal: Journal, verb: SimulateVerb, run: Entry, advances: list[Entry]) -> RunState:
    journal.require_same_model(run, verb.run.kernel)
    if not functions_in(verb.run.kernel):  # then no params or arrays of the user's own are in the way
        journal.require_same_observers(run, verb.run.reducer)
    if run.value is not None:
        return journal.run_state(run, verb.run, verb.times, verb.steps)
    return RunState(advances[0].outcome(verb.run.reducer) if advances else None)


def of_probabilities(journal: Journal, verb: ProbabilitiesVerb) -> ProbabilitiesState:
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
