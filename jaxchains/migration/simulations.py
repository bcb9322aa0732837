"""The states of `simulate` and of a picture's `probabilities`."""

from jaxchains.driver.sweeping import Sweeping, SweepState
from jaxchains.engine.run import RunState
from jaxchains.ensemble._simulate import Simulating
from jaxchains.migration.journal import Entry, Journal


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
    if run.value is not None:
        return journal.run_state(run, verb.run, verb.times, verb.steps)
    return RunState(advances[0].outcome(verb.run.reducer) if advances else None)


def of_probabilities(journal, verb): ...
