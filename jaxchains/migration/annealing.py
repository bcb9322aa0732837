"""The states of `anneal` and `temper`. Both ran their stages in loops."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxchains.annealing.annealer import AnnealState, AnnealVerb
from jaxchains.annealing.ladder import Sums
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.annealing.measurements import Measurements
from jaxchains.annealing.pacing import Stage
from jaxchains.annealing.search import Film, SearchState, Trace
from jaxchains.annealing.temperer import TemperState, TemperVerb
from jaxchains.driver.sweeping import SweepState, SweepVerb
from jaxchains.engine.run import Outcome
from jaxchains.migration.journal import Entry, Journal


class _Loop(NamedTuple):
    """As it stood in its latest turn."""

    handed: list[Any] | None  # for each thing that the turn was handed, the leaves of its items
    advance: Entry | None


def _loops(entries: list[Entry]) -> Iterator[_Loop]:
    loop = None
    for entry in entries:
        if entry.kind == "loop":
            if loop:
                yield loop
            loop = _Loop(None, None)
        elif entry.kind == "turn" and entry.value:
            loop = _Loop(entry.value[1], None)
        elif entry.kind == "advance" and loop:
            loop = loop._replace(advance=entry)
    if loop:
        yield loop


def choices_of(journal: Journal) -> dict[str, object]:
    """Those that `anneal` makes once."""
    run, entries = journal.runs()[0]
    choices = {"chains": run.identity["the number of chains"]}
    if not run.identity["stream"] and entries and entries[0].value:
        observed = Outcome(*entries[0].value).totals[0]
        choices["the probe"] = observed[0].astype(float)  # the costs
    return choices


def of_anneal(journal: Journal, verb: AnnealVerb) -> AnnealState:
    """Each attempt had a run, after that of any probe, and one loop."""
    attempts = [(run, entries) for run, entries in journal.runs() if run.identity["stream"]]
    state = verb.init()
    for number, (run, entries) in enumerate(attempts):
        if not number:
            journal.require_same_model(run, verb.run(state, np.zeros(1)).kernel)
        advances = [entry for entry in entries if entry.kind == "advance"]
        if not advances:
            break
        earlier = (*state.earlier, (state.attempt.length, state.search)) if number else ()
        # Of the later attempts, only the last one was timed, and so began with a single sweep.
        attempt = verb.pacing.attempt(number, math.inf if number and advances[0].until == 1 else 0.0, 0.0)
        [loop] = _loops(entries)
        search = _search(*loop.handed) if loop.handed else verb.search.init()
        state = AnnealState(attempt, search, None, journal.seconds, earlier)
        state = _in_latest_stage(journal, verb, state, run, loop.advance, is_over=number < len(attempts) - 1)
    return state


def _search(stages: Any, traces: Any, films: Any, sweeps: Any, latest: Any, rungs: Any) -> SearchState:
    return SearchState(
        rungs=rungs[0][0] if rungs[0] else None,
        sweeps=sweeps[0][0],
        stages=np.array(stages, float),
        traces=tuple(Trace(*leaves) for leaves in traces),
        films=tuple(Film(times, states[0] if states else None) for times, *states in films),
        latest=latest[0],
    )


def _in_latest_stage(
    journal: Journal, verb: AnnealVerb, state: AnnealState, run: Entry, advance: Entry | None, is_over: bool
) -> AnnealState:
    search = state.search
    is_over = is_over or journal.finished
    until = advance.until if advance else search.sweeps + 1
    if verb.pacing.plan is not None:
        fraction = verb.pacing.plan[len(state.earlier)][1][len(search.stages)][1]
    elif not state.attempt.is_timed:
        fraction = until / state.attempt.most_sweeps
    else:  # how far the clock let it go was not noted, so it goes on at the pace so far
        fraction = 1.0 if is_over else min(1.0, search.fraction * until / max(search.sweeps, 1))
    stage = Stage(until - search.sweeps, fraction)
    betas = verb.search.betas(search, stage, state.attempt.length)
    own = verb.run(state, betas)
    if is_over and advance and (outcome := advance.outcome(own.reducer)):
        return state._replace(search=verb.search.after(search, stage, betas, outcome))
    running = journal.run_state(run, own, verb.search.times(search, stage), until)
    return state._replace(search=search._replace(run=running), stage=stage)


def of_temper(journal: Journal, verb: TemperVerb | SweepVerb) -> TemperState | SweepState:
    """Each problem had a stream, with a new run whenever its ladders were resized."""
    states: list[TemperState] = []
    for run, entries in journal.runs():
        number = run.identity["stream"]
        own = verb if isinstance(verb, TemperVerb) else verb.verb_of(number, states[:number])
        assert isinstance(own, TemperVerb)
        state = states.pop() if number < len(states) else own.init()
        if not number and not state.warmup.rounds:
            journal.require_same_model(run, own.run(state).kernel)
        rungs = len(state.warmup.betas)
        for loop in _loops(entries):
            state = _after_loop(own, state, loop)
        if len(state.warmup.betas) == rungs and not own.finished(state):
            state = state._replace(run=journal.run_state(run, own.run(state), *own.stage(state)))
        states.append(state)
    return states[0] if isinstance(verb, TemperVerb) else SweepState(tuple(states))


def _after_loop(verb: TemperVerb, state: TemperState, loop: _Loop) -> TemperState:
    """A loop was one stretch of the warm-up, or one half of the measured rounds."""
    if loop.handed and state.warmup.length:
        _, [totals] = loop.handed
        state = state._replace(warmup=verb.warmup.after(state.warmup, Totals(*totals)))
    elif loop.handed:
        _, _, halves, draws, [observed] = loop.handed
        taken = tuple(leaves for leaves in draws if len(leaves[0]))
        state = state._replace(measured=Measurements(tuple(Totals(*half) for half in halves), taken, observed or None))
    views = verb.views(len(state.warmup.betas))
    outcome = loop.advance.outcome(views.reducer) if loop.advance else None
    if outcome is None:
        return state
    totals = Totals.of(Sums(*outcome.digests[0][1]), outcome.steps - state.time)
    return verb.after(state, totals, views.observed(outcome))
