"""A sampler for D-Wave's Ocean tools. Importing this module needs dimod."""

from typing import Any

import dimod

from jaxchains.annealing.optimise import anneal
from jaxchains.models.spins.ising import Ising


class SimulatedAnnealingSampler(dimod.Sampler):
    """Stands in for the sampler of that name in dwave-samplers. Each read is one chain's best state."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in ("num_reads", "num_sweeps", "beta_range", "beta_schedule_type", "seed", "seconds")}

    @property
    def properties(self) -> dict[str, Any]:
        return {"beta_schedule_options": ("linear", "geometric")}

    def sample(self, bqm: dimod.BinaryQuadraticModel, **parameters: Any) -> dimod.SampleSet:
        """Also reached through `sample_ising` and `sample_qubo`. `seconds` is as for `anneal`."""
        given = {name: value for name, value in self.remove_unknown_kwargs(**parameters).items() if value is not None}
        reads = given.get("num_reads", 1)
        if isinstance(bqm, dimod.BinaryQuadraticModel) and not bqm.num_variables:
            return dimod.SampleSet.from_samples_bqm([{}] * reads, bqm)
        best = anneal(
            Ising.from_bqm(bqm),
            chains=reads,
            sweeps=given.get("num_sweeps", None if "seconds" in given else 1000),
            seconds=given.get("seconds"),
            betas=given.get("beta_range"),
            schedule=given.get("beta_schedule_type"),
            seed=given.get("seed"),
            progress=False,
        )
        values = best.states if bqm.vartype is dimod.SPIN else (best.states + 1) // 2
        info = {"beta_range": list(best.plan["betas"] or best.betas[[0, -1]].tolist()), "seed": best.seed}
        return dimod.SampleSet.from_samples_bqm((values, best.labels), bqm, info=info)
