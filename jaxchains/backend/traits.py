"""How kinds of device differ. Code outside `backend` chooses its method by one of these, and never by the platform."""

from dataclasses import dataclass

from jaxchains.backend import hardware


@dataclass(frozen=True)
class Traits:
    """What is quick and what is slow on one kind of device. It is hashable, so it may key a cache.

    Attributes:
        cheap_branches: A branch, or a loop whose length depends on the data, costs next to nothing. A GPU has to
            ask the host each time, so there loops have a fixed length, and both sides of a branch are computed.
        cheap_loops: A turn of a loop costs next to nothing. On a GPU every turn launches kernels of its own, so
            there turns should be few and large.
        cheap_fetches: The host reads an array where it lies. From a GPU it is copied, while the device waits.
        needs_vector_loops: Only plain loops over whole vectors are quick. So arrays are padded to whole vectors,
            and reductions, scans and small look-ups are written out entry by entry.
        core_per_block: One core works through a block in turn. So there should be a block for every core, and
            writing a few entries beats a pass over all. A GPU moves a whole block at once, and needs it large.
        matrix_units: Products of float matrices have hardware of their own. So they beat look-ups at a lower
            density, and gain nothing from int8.
    """

    cheap_branches: bool
    cheap_loops: bool
    cheap_fetches: bool
    needs_vector_loops: bool
    core_per_block: bool
    matrix_units: bool


_CPU = Traits(
    cheap_branches=True,
    cheap_loops=True,
    cheap_fetches=True,
    needs_vector_loops=True,
    core_per_block=True,
    matrix_units=False,
)
_GPU = Traits(
    cheap_branches=False,
    cheap_loops=False,
    cheap_fetches=False,
    needs_vector_loops=False,
    core_per_block=False,
    matrix_units=True,
)


def device_traits() -> Traits:
    """Those of the device in use. Any accelerator is taken to be like a GPU."""
    return _CPU if hardware.on_cpu() else _GPU
