"""Refusing, before it starts, a run that its devices cannot hold."""

from jaxchains import checks
from jaxchains.backend import hardware
from jaxchains.engine.program import Program
from jaxchains.engine.pytrees import size_in_bytes


def require_room(program: Program, blocks: int, workers: int, resident: bool) -> None:
    """For this process's `blocks` of a wave."""
    chains, devices = program.shape.block, program.devices[:blocks]
    frees = [free for device in devices if (free := hardware.free_memory(device)) is not None]
    sharing = max(1, len(frees))  # devices with no memory of their own all use the host's
    model, running = size_in_bytes(program.arguments[0]), -(-min(workers, blocks) // sharing) * program.working_bytes
    # A round holds each block both as it was and as it is.
    held = 2 * -(-blocks // sharing) * (program.carry_bytes + chains)
    smaller = f"Make the blocks smaller with block={max(1, chains // 4)} (--block) or less."
    demands = [
        (model, "The model", "Use a smaller one."),
        (model + running, f"Moving a block of {chains:,} chains", smaller),
        (
            model + running + held,
            f"The states of {blocks * chains:,} chains",
            "Run fewer chains." if resident else smaller,
        ),
    ]
    for size, what, remedy in demands:
        if not frees:
            checks.require_memory(size - model, what, remedy)  # the host has the model already
        elif size > min(frees):
            raise ValueError(
                f"{what} would take {size / 1e9:,.3g} GB of the {devices[0].device_kind}, "
                f"and {min(frees) / 1e9:,.3g} GB is free. {remedy}"
            )
