"""The state of `extinction`.

Each process had a loop, with a turn for each batch. A batch was a run, with an advance for each reading of its tables.
"""

from functools import reduce

import numpy as np

from jaxchains import intervals
from jaxchains.branching.census import Batch, Census, ExtinctionVerb
from jaxchains.branching.records import Counts
from jaxchains.branching.teams import ON_CPU, ON_GPU
from jaxchains.driver.sweeping import SweepState, SweepVerb
from jaxchains.engine.run import NO_TIMES, RunState
from jaxchains.engine.snapshot import Snapshot
from jaxchains.migration.journal import Entry, Journal

_FALSE_ALARM = 1e-12


def of_extinction(journal: Journal, verb: ExtinctionVerb | SweepVerb) -> Census | SweepState:
    loops: list[list[Entry]] = []
    for entry in journal.entries:
        if entry.kind == "loop":
            loops.append([])
        else:
            loops[-1].append(entry)
    if isinstance(verb, ExtinctionVerb):
        return _census(loops[0], verb)
    states = []
    for number, loop in enumerate(loops):
        own = verb.verb_of(number, ())
        assert isinstance(own, ExtinctionVerb)
        states.append(_census(loop, own))
    return SweepState(tuple(states))


def _census(entries: list[Entry], verb: ExtinctionVerb) -> Census:
    census = verb.init()
    for place, entry in enumerate(entries):
        if entry.kind == "turn" and entry.value:
            batches, [[records]] = entry.value
            census = Census((Counts(*records),), batches)
            entries = entries[place:]
            break
    advances = [entry for entry in entries if entry.kind == "advance" and entry.value]
    run = next((entry for entry in entries if entry.kind == "run"), None)
    if run:
        census = _with_batch(census, run, advances)
    _require_same_process(census, verb)
    return census


def _with_batch(census: Census, run: Entry, advances: list[Entry]) -> Census:
    wave = run.value and run.value["wave"]
    # The teams' own tables hold the latest records.
    readings = [Counts(*one.value[-1][0]) for one in advances if not wave or one.until < wave["time"]]
    ended = reduce(Counts.plus, readings, Counts())
    if not wave:
        return census.after((ended,)) if advances else census
    blocks = [[leaf[live] for leaf in (number + first, *leaves)] for first, number, live, *leaves in wave["blocks"]]
    numbers, size, record, waiting, _, tables, _ = map(np.concatenate, zip(*blocks, strict=True))
    layout = ON_CPU if size.shape[1] == ON_CPU.lanes else ON_GPU
    ended = ended.plus(layout.read(tables))
    teams, time = len(numbers), wave["time"]
    families = ended.total + int(np.count_nonzero(size) + waiting.sum())
    if ended.total == families:
        return census.after((ended,))
    snapshot = Snapshot(range(teams), NO_TIMES, time, [], time, None, (), numbers, [size, record, waiting], [], 1, 1)
    return census._replace(batch=Batch(layout, teams, families // teams, (ended,), RunState(wave=snapshot)))


def _require_same_process(census: Census, verb: ExtinctionVerb) -> None:
    """The journal knows a process only by tables that are now built otherwise. Its families can still tell."""
    fate = verb.result(census)
    if fate is None:
        return
    lower, upper = intervals.binomial_bounds(fate.extinct, fate.chains, _FALSE_ALARM)
    if ((fate.exact < lower) | (fate.exact > upper + _FALSE_ALARM)).any():
        raise ValueError(f"The checkpoint's families are not those of {fate.settings['model']}. It was left as it is.")
