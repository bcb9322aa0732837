"""Handing arrays to xarray and ArviZ, neither of which need be installed."""

import re
import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
import numpy as np

_DIMENSION = re.compile(r"chain|draw|.*_dim_\d+")  # as ArviZ names them


def optional(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(f"to_{package}() needs {package}: pip install {package}", name=package) from None


def inference_data(samples: object, stats: dict[str, np.ndarray] | None = None, draws: np.ndarray | None = None) -> Any:
    """Of a pytree whose arrays have the shape (chains, draws, ...), and the numbers of the `draws`."""
    arviz = optional("arviz")
    groups = {"posterior": by_name(samples, "state", is_taken=_DIMENSION.fullmatch)}
    if stats:
        groups["sample_stats"] = stats
    coords = None if draws is None else {"draw": draws}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "More chains|Found chain dimension to be longer")  # which is no mistake here
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords)
        return arviz.from_dict(groups, coords=coords)


def by_name(tree: object, bare: str, is_taken: Callable[[str], object] = lambda name: False) -> dict[str, np.ndarray]:
    """The arrays of a pytree by field, or one that is `bare` under that name. A name that is taken gains a "_"."""
    fields = [
        (jax.tree_util.keystr(path, simple=True, separator=".") or bare, leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]
    own_names = {name for name, _ in fields}
    named: dict[str, np.ndarray] = {}
    for own_name, leaf in fields:
        name = own_name
        while is_taken(name) or name in named or (name != own_name and name in own_names):
            name += "_"
        named[name] = leaf
    return named
