"""Several processes, joined by `jax.distributed`. Each makes the same call, and runs its share of the blocks.

Every function here that moves data must be called by all of them, in the same order.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxchains.backend import hardware
from jaxchains.engine.pytrees import PyTree


def count() -> int:
    """A caller who has chosen one device with `jax.default_device` works alone."""
    return 1 if hardware.pinned() else jax.process_count()


def index() -> int:
    return 0 if hardware.pinned() else jax.process_index()


def share(blocks: int) -> range:
    """The numbers of this process's blocks."""
    return range(index(), blocks, count())


def gathered(own: Sequence[PyTree], blocks: int, like: PyTree) -> list[PyTree]:
    """A value for every block, from the values for each process's `share`. All have the shapes of `like`."""
    processes, (leaves, tree) = count(), jax.tree.flatten(like)
    if processes == 1:
        return list(own)
    ends = np.cumsum([0, *(leaf.size * leaf.dtype.itemsize for leaf in leaves)])
    data = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(list(own)))
    shares = _from_all(data, -(-blocks // processes) * int(ends[-1]))

    def value(number: int) -> PyTree:
        parts = np.split(shares[number % processes, number // processes * ends[-1] :], ends[1:])
        pairs = zip(parts, leaves, strict=False)
        return jax.tree.unflatten(tree, [part.copy().view(leaf.dtype).reshape(leaf.shape) for part, leaf in pairs])

    return list(map(value, range(blocks)))


def agreed(number: Any) -> Any:
    """The first process's value of an int, float or bool that may differ among them, such as the time."""
    if count() == 1:
        return number
    return _from_all(np.array(number).tobytes(), 8)[0].view(np.array(number).dtype)[0].item()


def agreed_bytes(data: bytes) -> bytes:
    """The first process's bytes, of any length."""
    if count() == 1:
        return data
    return _from_all(b"" if index() else data, agreed(len(data)))[0].tobytes()


def all_equal(data: bytes) -> bool:
    """Whether every process has these bytes, given that each has as many."""
    return count() == 1 or len(np.unique(_from_all(data, len(data)), axis=0)) == 1


def _from_all(data: bytes, size: int) -> np.ndarray:
    """A row of `size` bytes from each process."""
    from jax.experimental.multihost_utils import process_allgather

    if not size:
        return np.zeros((count(), 0), np.uint8)
    # Each new length is compiled, so there are few.
    padded = np.frombuffer(data.ljust(max(1024, 1 << (size - 1).bit_length()), b"\0"), np.uint8)
    return np.asarray(process_allgather(padded))[:, :size]
