"""Which methods a chain gets."""

from dataclasses import replace

import numpy as np

from jaxchains.mixing.kernels import Either, Pair
from jaxchains.mixing.lagged import LaggedPairs
from jaxchains.mixing.method import Method, Request
from jaxchains.mixing.one_sample import OneSample
from jaxchains.mixing.structure import Structure
from jaxchains.mixing.two_sample import Against, TwoSample
from jaxchains.mixing.waiting import WaitingTime
from jaxchains.mixing.witness import Witness


def methods_for(request: Request, structure: Structure, witness: Witness | None) -> list[Method]:
    """In the order in which they run. Those that give bounds have equal shares of the request's risk."""
    kernel, state, second = structure.model.kernel, structure.model.state, structure.second_start
    starts = [kernel, second] if second and structure.stationary else [kernel]
    shares = len(structure.statistics) + len(structure.waits) + (len(starts) if witness else 0)
    request = replace(request, risk=request.risk / shares)

    methods: list[Method] = [OneSample(request, statistic) for statistic in structure.statistics]
    waits = {name: WaitingTime(request, name, waiting) for name, waiting in structure.waits.items()}
    if witness and structure.stationary:
        stationary = structure.stationary()
        for start in starts:
            ours, theirs = (Either(start, stationary, np.bool_(switched)) for switched in (False, True))
            methods.append(TwoSample(request, witness, state, ours, Against.STATIONARY, theirs))
    elif witness and second:
        coupling = None
        for name, wait in waits.items():
            if isinstance(wait.kernel, Pair) and wait.kernel.other is second:
                coupling = waits[name] = replace(wait, only_explores=True)
        methods.append(TwoSample(request, witness, state, kernel, Against.SECOND_START, second, coupling))
    elif witness:
        methods.append(TwoSample(request, witness, state, kernel, Against.LATER_TIME))
    methods += waits.values()
    if structure.lagged and request.limit >= 2:
        methods.append(LaggedPairs(request, structure.lagged))
    return methods
