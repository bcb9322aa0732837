"""What each kind of chain offers to `tv_curve`."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import intervals
from jaxchains.annealing.landscape import Landscape
from jaxchains.annealing.problem import AtBeta
from jaxchains.engine.inspection import reads_time
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.tracing import KEY, trace
from jaxchains.ensemble.chain import Chain
from jaxchains.ensemble.model import Model, Prepared
from jaxchains.ensemble.stepping import ChainKernel, check_same_shape
from jaxchains.finite import evolution
from jaxchains.finite.chain import FiniteChain
from jaxchains.mixing.claims import Claim, Margins, Ordering, Stationary, Stopping, Target
from jaxchains.mixing.kernels import Pair, Stopped
from jaxchains.mixing.knowledge import LEARN, WORST, Knowing, Knowledge, Ordered, Sampled, Statistic
from jaxchains.mixing.movement import rewritten

_CHEAP = 2 * 10**9  # multiplications that an exact curve may always take
_MONOTONE = "monotone coupling"


def knowledge_of(chain: Any, start: Any, start_law: Any, starts: Any, eps: float) -> Knowledge:
    if not isinstance(chain, Model):
        raise TypeError(
            f"tv_curve takes a FiniteChain, a Chain, a built-in model or problem.at(beta), not {type(chain).__name__}."
        )
    if starts is not None:
        if isinstance(chain, FiniteChain | Knowing):
            raise TypeError("starts= is not needed here: with no start=, the curve is for the worst one.")
        if not (isinstance(starts, tuple | list) and len(starts) == 2 and (start is None or _is_worst(start))):
            raise TypeError("starts= takes two states, in place of start=.")
    if isinstance(chain, FiniteChain):
        return _of_matrix(chain, start, start_law, eps)
    if start_law is not None:
        raise TypeError("start_law= is for a FiniteChain. Give other chains a function start(key) instead.")
    if isinstance(chain, Knowing):
        return chain.knowledge(None if _is_worst(start) else start)
    if isinstance(chain, AtBeta):
        return _of_problem(chain, start, starts)
    return _of_chain(chain, start, starts) if isinstance(chain, Chain) else _of_model(chain, start, starts)


def _is_worst(start: Any) -> bool:
    return isinstance(start, str) and start == WORST


def _of_matrix(chain: FiniteChain, start: Any, start_law: Any, eps: float) -> Knowledge:
    notes, recurrence = [], chain.recurrence
    if start_law is None and (start is None or (_is_worst(start) and WORST not in chain.labels)):
        start = chain.worst_start(eps)
        notes.append(f"The start is the worst one: no state takes longer to come within {eps:g}.")
    first = chain.law_at_start(start, start_law)
    ending = recurrence.only_class(first)
    law, phases = recurrence.law(ending), recurrence.phases(ending)
    if (classes := len(recurrence.classes)) > 1:
        notes.append(f"The chain has {classes:,} recurrent classes. The target is the law of the one it reaches.")
    if (period := int(phases.max()) + 1) > 1:
        notes.append(f"The chain has period {period}, so from a single state it never mixes. (P + I) / 2 does.")

    def exact(times: np.ndarray, chains: int) -> np.ndarray | None:
        matrix = chain.matrix
        if evolution.cost_of_laws_at(matrix, times) > max(_CHEAP, chains * int(times[-1])):
            return None
        return np.array([evolution.distance(later, law) for later in evolution.laws_at(matrix, first, times.tolist())])

    def floor(frequencies: np.ndarray, chains: int) -> float:
        if period == 1:
            return 0.0
        # Mass in a cyclic class goes round for ever, and never spreads to the others.
        masses = np.bincount(phases, frequencies[recurrence.classes[ending]])
        return float(np.maximum(masses - 1 / period, 0).sum() - 2 * intervals.histogram_error(period, chains))

    model = chain.prepare(start, start_law)
    states = Statistic("histogram", model.kernel, law, True, floor=floor)
    return Knowledge(model, None, lambda: chain.prepare(start_law=law).kernel, [states], exact=exact, notes=notes)


def _of_any(chain: Model, start: Any, starts: Any, extremes: Any) -> Knowledge:
    """Any kernel can be coupled by giving two copies the same noise."""
    if _is_worst(start) and starts is None and extremes is None:
        raise ValueError("The worst start is not known. Give starts=, two states far apart, for a lower bound on it.")
    waits: dict[str, Kernel] = {}
    if extremes is not None:
        bottom, top = map(chain.prepare, extremes)
        check_same_shape(bottom.state, top.state, "The second of the extremes")
        waits[_MONOTONE] = Pair(bottom.kernel, top.kernel, ordered=True)
    if starts is not None or _is_worst(start):
        model, rival = (bottom, top) if starts is None else map(chain.prepare, starts)
        check_same_shape(model.state, rival.state, "The second of the starts")
        return Knowledge(model, rival.kernel, witness=LEARN, waits=waits)
    model = chain.prepare(start)
    return Knowledge(
        model, witness=LEARN, waits=waits, lagged=lambda lag: Pair(model.kernel, model.kernel, np.int32(lag))
    )


def _of_model(chain: Model, start: Any, starts: Any) -> Knowledge:
    known = _of_any(chain, start, starts, None)
    if reads_time(known.model.kernel):
        raise ValueError(f"{chain!r} may change with time, and so has no stationary law to be measured against.")
    if not isinstance(chain, Sampled):
        return known
    stationary = chain.prepare(chain.stationary_start).kernel
    waits: dict[str, Kernel] = {} if known.rival else {"coupling": Pair(known.model.kernel, stationary)}
    return replace(known, stationary=lambda: stationary, waits=waits, lagged=None)


def _of_problem(chain: AtBeta, start: Any, starts: Any) -> Knowledge:
    problem = chain.problem
    extremes = problem.extremes() if isinstance(problem, Ordered) else None
    if start is None and starts is None and isinstance(problem, Ordered):
        if extremes is None:
            raise ValueError(
                'The worst start is not known. Choose one: start=1 for all spins up, an array, or "random".'
            )
        start = WORST
    known = _of_any(chain, start, starts, extremes)
    if isinstance(problem, Landscape | Ordered):
        known = replace(known, should_move=[True] * len(jax.tree.leaves(known.model.state)))
    if listing := problem.enumerated():
        weights = np.exp(-chain.beta * (listing[1] - listing[1].min()))
        position = trace(listing[0], "position", {"state": known.model.state}, None)
        statistics = [
            Statistic("histogram", kernel, weights / weights.sum(), known.rival is None, position)
            for kernel in filter(None, (known.model.kernel, known.rival))
        ]
        return replace(known, statistics=statistics, witness=None, lagged=None)
    return replace(known, witness=total) if extremes and known.rival else known


def total(state: jax.Array) -> jax.Array:
    return state.sum(dtype=jnp.int32)


def _of_chain(chain: Chain, start: Any, starts: Any) -> Knowledge:
    known = _of_any(chain, start, starts, chain.extremes)
    model, kernel = known.model, known.model.kernel
    assert isinstance(kernel, ChainKernel)
    stationary = _from_sampler(chain, model, kernel) if chain.stationary else None
    claims: list[Claim] = [Stationary(kernel, stationary)] if stationary else []
    if kernel.move.takes_time:
        if stationary is None:
            raise ValueError(
                "A step that takes t need not have a stationary law. Give the Chain stationary=, a sampler of "
                "the law to compare it with."
            )
        note = "The step takes t, so the distance is from the law of stationary=, may rise, and has no upper bound."
        known = replace(known, homogeneous=False, notes=[note], claims=[Target()])
        return replace(known, stationary=lambda: stationary, waits={}, lagged=None)

    examples = {"key": KEY, "x": model.state, "y": model.state}
    coupled = trace(chain.coupled_step, "coupled_step", examples, model.params) if chain.coupled_step else None
    if coupled:
        pair = tuple(coupled.output) if isinstance(coupled.output, list) else coupled.output
        check_same_shape((model.state, model.state), pair, "coupled_step")
        claims.append(Margins(Pair(kernel, stationary or known.rival or kernel, coupled=coupled)))
    waits = dict(known.waits)
    if isinstance(extremes := waits.get(_MONOTONE), Pair):
        origins = [kernel, known.rival, stationary, _own_start(chain, model) if known.rival else None]
        others = [origin for origin in origins if origin and origin not in (extremes.inner, extremes.other)]
        claims.append(Ordering(extremes, others))
    if stationary and known.rival is None:
        waits["coupling"] = Pair(kernel, stationary, coupled=coupled)
    if chain.stopping is not None and known.rival is None:
        stopped = waits["stopping time"] = Stopped.of(model, chain.stopping)
        claims.append(Stopping(stopped))
    known = replace(known, waits=waits, claims=claims, should_move=rewritten(kernel.move, model.state), lagged=None)
    if stationary:
        return replace(known, stationary=lambda: stationary)
    return known if known.rival else replace(known, lagged=lambda lag: Pair(kernel, kernel, np.int32(lag), coupled))


def _own_start(chain: Chain, model: Prepared) -> Kernel | None:
    """The kernel that starts where the chain says, unless that start is only a stand-in for a state."""
    try:
        own = chain.prepare()
    except (TypeError, ValueError, IndexError):
        return None
    return own.kernel if own.state == model.state else None


def _from_sampler(chain: Chain, model: Prepared, kernel: ChainKernel) -> Kernel:
    assert chain.stationary is not None
    sampler = trace(chain.stationary, "stationary", {"key": KEY}, model.params)
    check_same_shape(model.state, sampler.output, "stationary")
    for drawn, dtype in zip(jax.tree.leaves(sampler.output), kernel.dtypes, strict=True):
        if jnp.issubdtype(drawn.dtype, jnp.inexact) and not jnp.issubdtype(dtype, jnp.inexact):
            raise TypeError(f"stationary returns {drawn.dtype} where the state has {dtype}. Make them agree.")
    return replace(kernel, origin=sampler)
