"""Observations for xarray and ArviZ."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.labels import as_array, as_numbers
from jaxchains.ensemble.observers.base import Observation
from jaxchains.ensemble.observers.counts import Counts
from jaxchains.ensemble.observers.hitting import HittingTimes
from jaxchains.ensemble.observers.moments import Averages
from jaxchains.ensemble.observers.observer import AveragesAndFinal
from jaxchains.ensemble.observers.states import FinalStates, SamplePaths
from jaxchains.plots.grids import grid_of
from jaxchains.results.exports import by_name, inference_data, optional
from jaxchains.results.records import Result

if TYPE_CHECKING:
    import xarray as xr

Variables = dict[str, tuple[list[str], Any]]  # the dimensions and the values of each

_NONE_SEEN = {"counts": 0, "frequencies": 0, "hits": 0}  # in a bin or at a step that only other runs have


def dataset_of(seen: Observation) -> xr.Dataset:
    """Its variables are named as its attributes are, such as `mean`, or `mean.x` for a field of a pytree."""
    variables: Variables = {}
    coords: Variables = {}
    if isinstance(seen, Counts | Averages | SamplePaths):
        coords["step"] = ["step"], seen.times
    if isinstance(seen, Counts):
        dims = ["step", *(f"value_dim_{axis}" for axis in range(seen.counts.ndim - 2)), "bin"]
        variables |= {"counts": (dims, seen.counts), "frequencies": (dims, seen.frequencies)}
        if seen.edges is None:
            coords["bin"] = ["bin"], as_array(seen.labels or [])
        else:
            coords |= {"bin": (["bin"], seen.edges[:-1]), "upper_edge": (["bin"], seen.edges[1:])}
    if isinstance(seen, Averages):
        for field in ("mean", "mean_error", "variance", "variance_error"):
            variables |= _variables(field, getattr(seen, field), ["step"], "value")
    if isinstance(seen, SamplePaths):
        variables |= _variables("paths", _labelled(seen.paths, seen.labels), ["chain", "step"], "paths")
    if isinstance(seen, FinalStates | AveragesAndFinal):
        variables |= _variables("final", _labelled(seen.final, getattr(seen, "labels", None)), ["chain"], "final")
    if isinstance(seen, HittingTimes):
        coords["step"] = ["step"], seen.hit_times
        variables["hits"] = ["step"], seen.hits
        variables |= {name: ([], getattr(seen, name)) for name in ("unfinished", "mean_time", "mean_time_error")}
        variables |= _variables("first_hit", seen.first_hit, ["chain"], "first_hit")
    dataset = optional("xarray").Dataset(variables, coords)
    return dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items() if dim not in coords})


def swept(runs: list[xr.Dataset], varying: dict[str, np.ndarray]) -> xr.Dataset:
    """Those of the runs of a sweep, under the parameters that vary."""
    joined = optional("xarray").concat(
        runs, "run", data_vars="all", coords="different", compat="equals", join="outer", fill_value=_NONE_SEEN
    )
    columns = by_name(OrderedDict(varying), "params", is_taken=lambda name: name in joined.variables)  # not sorted
    joined = joined.assign_coords({name: ("run", values) for name, values in columns.items()})
    if grid_of(columns):
        return joined.set_index(run=list(columns)).unstack("run").transpose(*columns, ...)
    [name, *others] = columns
    return joined if others or len(np.unique(columns[name])) < len(runs) else joined.swap_dims(run=name)


def gathered(datasets: dict[str, xr.Dataset], result: Result) -> xr.Dataset | xr.DataTree:
    """Those of a result's observers."""
    attrs = {"model": result.settings["model"], "seed": result.seed, "complete": int(result.complete)}
    if len(datasets) == 1:
        return next(iter(datasets.values())).assign_attrs(attrs)
    xarray = optional("xarray")
    # In a tree, a slash would make a path of the name.
    nodes = {str(name).replace("/", "\N{DIVISION SLASH}"): xarray.DataTree(one) for name, one in datasets.items()}
    return xarray.DataTree(xarray.Dataset(attrs=attrs), nodes)


def draws_of(observations: dict[str, Observation]) -> Any:
    """For ArviZ, from the one of them that has paths, or else final states."""
    paths = {name: one for name, one in observations.items() if isinstance(one, SamplePaths)}
    finals = {name: one for name, one in observations.items() if isinstance(one, FinalStates | AveragesAndFinal)}
    names = list(paths or finals)
    if not names:
        raise TypeError(
            f"ArviZ needs draws, and {list(observations)} has none. Simulate with observe=jaxchains.Paths(count), "
            "and times= to leave out the burn-in, or with observe=jaxchains.Final() for one draw from each chain."
        )
    if len(names) > 1:
        raise TypeError(f"Several observers have draws: pick one, as to_arviz({names[0]!r}).")
    if paths:
        sampled = paths[names[0]]
        return inference_data(_as_numbers(sampled.paths, sampled.labels), draws=sampled.times)
    ended = finals[names[0]]
    states = _as_numbers(ended.final, getattr(ended, "labels", None))
    return inference_data(jax.tree.map(lambda leaf: leaf[:, None], states))


def _variables(field: str, tree: PyTree, leading: list[str], stem: str) -> Variables:
    """The further dimensions of an array are named for `stem`, so that fields of one shape can share them."""
    variables: Variables = {}
    for name, leaf in by_name(tree, "").items():
        suffix = f".{name}" if name else ""
        further = [f"{stem}{suffix}_dim_{axis}" for axis in range(leaf.ndim - len(leading))]
        variables[field + suffix] = [*leading, *further], np.asarray(leaf)
    return variables


def _labelled(states: PyTree, labels: list[Any] | None) -> PyTree:
    return states if labels is None else as_array(labels)[states]


def _as_numbers(states: PyTree, labels: list[Any] | None) -> PyTree:
    """A finite chain's labels if they are numbers, and otherwise its positions."""
    has_numbers = labels is not None and as_numbers(labels) is not None
    return _labelled(states, labels) if has_numbers else jax.tree.map(np.asarray, states)
