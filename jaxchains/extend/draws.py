"""Random numbers for a block of chains."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxchains.engine.random import Keys


def uniform(keys: Keys, site: ArrayLike = 0) -> jax.Array:
    """A float in [0, 1) for each chain, with all its digits random. Different sites give independent ones.

    The result has the shape (chains, *site.shape).
    """
    sites = jnp.asarray(site)
    high, low = keys.arranged(lambda word: word.reshape(-1, *[1] * sites.ndim)).words(sites)
    if jnp.result_type(float) == jnp.float32:
        return (high >> 8).astype(float) * 2.0**-24
    return high.astype(float) * 2.0**-32 + (low >> 11).astype(float) * 2.0**-53


def jax_keys(keys: Keys) -> jax.Array:
    """A key of `jax.random` for each chain, as in `jax.vmap(jax.random.normal)(jax_keys(keys))`."""
    return keys.per_chain().as_jax()
