"""The sampler."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dimod
import jax
import numpy as np

from jaxchains import checks
from jaxchains.annealing import pacing
from jaxchains.backend.hardware import setting
from jaxchains.engine import processes
from jaxchains.models.spins.ising import Ising
from jaxchains.models.spins.textbook import AtRandom, InOrder
from jaxchains.ocean import reads, schedules

_PARAMETERS = (
    "beta_range",
    "num_reads",
    "num_sweeps",
    "num_sweeps_per_beta",
    "beta_schedule",
    "seed",
    "interrupt_function",
    "initial_states",
    "initial_states_generator",
    "randomize_order",
    "proposal_acceptance_criteria",
    "seconds",
)


class SimulatedAnnealingSampler(dimod.Sampler, dimod.Initialized):
    """Replaces the sampler of that name in dwave-samplers: the same arguments give reads with the same law."""

    # dimod asks that the class have these. Each sampler gets its own, which a user may edit.
    parameters: dict[str, list[str]] = {}  # noqa: RUF012
    properties: dict[str, tuple[str, ...]] = {}  # noqa: RUF012

    def __init__(self) -> None:
        self.parameters = {name: [] for name in _PARAMETERS} | {"beta_schedule_type": ["beta_schedule_options"]}
        self.properties = {"beta_schedule_options": schedules.TYPES}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Sequence[float] | None = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str = "geometric",
        seed: int | None = None,
        interrupt_function: Callable[[], bool] | None = None,
        beta_schedule: Sequence[float] | np.ndarray | None = None,
        initial_states: "dimod.typing.SamplesLike | None" = None,
        initial_states_generator: str = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        *,
        seconds: float | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Cool independent chains, and return the last state of each. Also `sample_ising` and `sample_qubo`.

        Args:
            bqm: The model, of either variable type.
            beta_range: The first and the last beta; by default `default_beta_range(bqm)`.
            num_reads: How many chains; by default one for each initial state, or else 1.
            num_sweeps: In all; 1,000 by default.
            num_sweeps_per_beta: How long each beta is held.
            beta_schedule_type: "geometric" or "linear" across `beta_range`, or "custom".
            seed: Below 2^31. By default it is drawn from NumPy's global generator.
            interrupt_function: Asked after each read. When it returns True or raises, that read is the last.
            beta_schedule: The betas of a custom schedule.
            initial_states: Anything that `dimod.as_samples` takes.
            initial_states_generator: What makes up for too few of those: "random", "tile", or "none" to refuse.
            randomize_order: Update variables drawn at random, and not each in its turn.
            proposal_acceptance_criteria: "Metropolis" or "Gibbs".
            seconds: Stretch the schedule to end in this time, compilation included. `num_sweeps` is then a limit.
        """
        began = reads.clock()
        began_ns = time.perf_counter_ns()
        self.remove_unknown_kwargs(**unknown)
        if not isinstance(bqm, dimod.BinaryQuadraticModel):
            raise TypeError(f"sample takes a dimod BinaryQuadraticModel, not {type(bqm).__name__}.")
        if interrupt_function and not callable(interrupt_function):
            raise TypeError(f"interrupt_function must be a function of no arguments, not {interrupt_function!r}.")
        heat_bath = _is_gibbs(proposal_acceptance_criteria)
        deadline = None if seconds is None else began + pacing.deadline_for(checks.real("seconds", seconds, 1e-9))
        if seed is None:
            seed = processes.agreed(np.random.randint(2**31))
        seed = schedules.integer("seed", seed, 0, 2**31 - 1)
        starts, variables = self._starts(bqm, initial_states, initial_states_generator, num_reads, seed)
        problem = Ising.from_bqm(bqm, labels=variables) if variables else None

        if beta_range is None and beta_schedule_type != "custom":
            beta_range = schedules.usual_range(problem)
        schedule = schedules.build(beta_schedule_type, beta_range, beta_schedule, num_sweeps, num_sweeps_per_beta)

        prepared_ns = time.perf_counter_ns()
        if problem is None:
            states, energies = starts, np.full(len(starts), bqm.offset)
        else:
            with jax.enable_x64(setting("enable_x64") or problem.wants_x64):
                sweeper = (AtRandom if randomize_order else InOrder).of(problem.J, problem.h, heat_bath)
                if deadline is not None and schedule.sweeps:
                    stages = reads.timed(schedule, deadline, schedule.sweeps if num_sweeps else checks.MAX_STEPS)
                    found: Iterable[np.ndarray] = reads.final_states(sweeper, starts, stages, seed)
                elif interrupt_function:
                    found = reads.in_batches(sweeper, starts, schedule, seed)
                else:
                    found = reads.final_states(sweeper, starts, reads.counted(schedule), seed)
                states = _until_interrupted(found, interrupt_function) if interrupt_function else np.asarray(found)
            energies = problem.cost(states)

        sampled_ns = time.perf_counter_ns()
        values = states if bqm.vartype is dimod.SPIN else (states + 1) // 2
        info = {"beta_range": beta_range, "beta_schedule_type": beta_schedule_type}
        samples = dimod.SampleSet.from_samples((values, variables), bqm.vartype, energies, info=info)
        samples.info["timing"] = {
            "preprocessing_ns": prepared_ns - began_ns,
            "sampling_ns": sampled_ns - prepared_ns,
            "postprocessing_ns": time.perf_counter_ns() - sampled_ns,
        }
        return samples

    def _starts(
        self, bqm: dimod.BinaryQuadraticModel, given: Any, generator: str, count: int | None, seed: int
    ) -> tuple[np.ndarray, list[Any]]:
        """The spins from which each read starts, and their variables, in the order in which a sweep takes them."""
        # With no couplings, dimod spends no time on the energies of these states.
        bare = dimod.BinaryQuadraticModel(dict.fromkeys(bqm.variables, 0), {}, 0, dimod.SPIN)
        parsed = self.parse_initial_states(bare, given, generator, count, seed).initial_states
        return np.where(parsed.record.sample > 0, np.int8(1), np.int8(-1)), list(parsed.variables)


def _is_gibbs(criteria: str) -> bool:
    name = str(criteria).lower()
    if name not in ("metropolis", "gibbs"):
        raise ValueError(f'proposal_acceptance_criteria must be "Metropolis" or "Gibbs", not {criteria!r}.')
    return name == "gibbs"


def _until_interrupted(found: Iterable[np.ndarray], interrupt: Callable[[], bool]) -> np.ndarray:
    kept = []
    for state in found:
        kept.append(state)
        try:
            if interrupt():
                break
        except Exception as error:
            checks.notify(f"interrupt_function raised {error!r}, which ends the sampling after {len(kept):,} reads.")
            break
    return np.array(kept)
