"""Many small runs in shared blocks. Each is a group of chains with numbers of its own, and is one chain of the engine.

A group's chains get the keys that they would have in a run by themselves.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine import random
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PerChain, PyTree, as_slice, is_per_chain, pytree, rows_of, static
from jaxchains.engine.random import Keys
from jaxchains.engine.reducer import Arrays, Reducer, Slots
from jaxchains.engine.run import Outcome, Run

_EFFICIENT_BYTES = 2**17  # of a block


def stacked(trees: Sequence[PyTree]) -> PyTree | None:
    """One tree for them all, in which the numbers that differ are `PerChain`. None if their shapes differ."""
    flat: list[tuple[list[PyTree], PyTree]] = [jax.tree.flatten(tree) for tree in trees]
    if any(structure != flat[0][1] for _, structure in flat):
        return None
    leaves = []
    for first, *others in zip(*(own for own, _ in flat), strict=True):
        if any(other.shape != first.shape or other.dtype != first.dtype for other in others):
            return None
        is_shared = all(other is first for other in others)
        leaves.append(first if is_shared else PerChain(np.stack([first, *others])))
    return jax.tree.unflatten(flat[0][1], leaves)


def can_share(run: Run, runs: int) -> bool:
    """Whether so many runs like this one are small enough to share blocks."""
    return runs > 1 and _groups_in_a_block(run) > 1


def grouped(run: Run, kernel: Kernel, reducer: Reducer, streams: np.ndarray) -> Run:
    """A run like `run` on each of the `streams`, with the `PerChain` numbers of this kernel and reducer."""
    engine, slots = run.engine, _slots(run)
    origins = PerChain(random.origin(engine.seed, streams, 0).T)
    return replace(
        run,
        engine=replace(
            engine, block=max(1, _groups_in_a_block(run)), report=lambda steps: engine.report(steps * run.chains)
        ),
        kernel=Groups(kernel, origins, run.chains, slots),
        reducer=ByGroup(reducer, run.chains, slots),
        chains=len(streams),
    )


def split(outcome: Outcome) -> list[Outcome]:
    """Of a `grouped` run: the outcome of each group that it has come to."""
    leaves, tree = jax.tree.flatten(outcome.totals)
    outcomes = []
    for group, (chains, digest) in enumerate(itertools.chain(*outcome.digests)):
        totals = jax.tree.unflatten(tree, [leaf[:, group] for leaf in leaves])
        outcomes.append(Outcome(chains, outcome.steps, outcome.times, totals, [digest]))
    return outcomes


def _slots(run: Run) -> int:
    """Whole words, in a number that `hardware.fold` can cut into eighths."""
    grain = max(run.kernel.lanes, 8 if run.chains > 64 else 1)
    return run.chains + -run.chains % grain


def _groups_in_a_block(run: Run) -> int:
    return replace(run, chains=2**32).block // _slots(run)


def _of_group(tree: PyTree, group: int) -> PyTree:
    def own(node: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[group], node.values) if is_per_chain(node) else node

    return jax.tree.map(own, tree, is_leaf=is_per_chain)


def _each_group(function: Callable[..., PyTree], tree: PyTree, *arguments: PyTree) -> PyTree:
    """`function(tree, *arguments)` for each group, with its own numbers in the tree and its part of the arguments."""
    nodes, structure = jax.tree.flatten(tree, is_leaf=is_per_chain)

    def of_one(own: dict[int, PyTree], *arguments: PyTree) -> PyTree:
        return function(
            jax.tree.unflatten(structure, [own.get(place, node) for place, node in enumerate(nodes)]), *arguments
        )

    return jax.vmap(of_one)({place: node.values for place, node in enumerate(nodes) if is_per_chain(node)}, *arguments)


@pytree
class Groups(Kernel):
    """Its blocks, and what it shows, have the groups on axis 0."""

    inner: Kernel
    origins: PerChain
    chains: int = static()  # in a group
    slots: int = static()  # with the padding

    chain_axis = 0

    @property
    def least_block(self) -> int:
        """Every block costs the host some work for each row, so blocks are large as long as they are several."""
        return max(1, min(_EFFICIENT_BYTES // self.footprint, len(self.origins.values) // 4))

    @property
    def footprint(self) -> int:
        return self.slots * _of_group(self.inner, 0).footprint

    @property
    def can_finish(self) -> bool:
        return _of_group(self.inner, 0).can_finish

    @property
    def rounds_coarsely(self) -> bool:
        return _of_group(self.inner, 0).rounds_coarsely

    def _keys(self, origin: jax.Array, t: jax.Array) -> Keys:
        return Keys.at(origin, jnp.arange(self.slots, dtype=jnp.uint32), t)

    def _of_live(self, by_slot: jax.Array | None) -> jax.Array | None:
        return None if by_slot is None else by_slot[:, : self.chains]

    def start(self, keys: Keys) -> PyTree:
        def start(kernel: Kernel, origin: jax.Array) -> PyTree:
            return kernel.start(self._keys(origin, jnp.int32(0)))

        return _each_group(start, self.inner, self.origins.values)

    def checked_step(self, block: PyTree, noise: Keys, t: jax.Array) -> tuple[PyTree, jax.Array | None]:
        def step(kernel: Kernel, origin: jax.Array, block: PyTree) -> tuple[PyTree, jax.Array | None]:
            return kernel.checked_step(block, kernel.draw(self._keys(origin, t + 1)), t)

        block, faulty = _each_group(step, self.inner, self.origins.values, block)
        return block, self._of_live(faulty)

    def step(self, block: PyTree, noise: Keys, t: jax.Array) -> PyTree:
        return self.checked_step(block, noise, t)[0]

    def show(self, block: PyTree) -> PyTree:
        return _each_group(type(self.inner).show, self.inner, block)

    def unpack(self, block: PyTree) -> PyTree:
        return _each_group(type(self.inner).unpack, self.inner, block)

    def pack(self, chains: PyTree) -> PyTree:
        return _each_group(type(self.inner).pack, self.inner, chains)

    def finished(self, block: PyTree) -> jax.Array | None:
        finished = self._of_live(_each_group(type(self.inner).finished, self.inner, block))
        return None if finished is None else finished.all(axis=1)

    def faulty(self, block: PyTree) -> jax.Array | None:
        return self._of_live(_each_group(type(self.inner).faulty, self.inner, block))

    def describe_rounding(self, first: PyTree, block: PyTree, t: int) -> str | None:
        causes = (
            _of_group(self.inner, group).describe_rounding(*rows_of((first, block), group), t)
            for group in range(len(self.origins.values))
        )
        return next(filter(None, causes), None)


@pytree
class ByGroup(Reducer):
    """Its totals have the groups on axis 1. On the host, the inner reducer takes all their rows for those of one."""

    inner: Reducer
    chains: int = static()
    slots: int = static()

    @property
    def footprint(self) -> int:
        return self.slots * self._any.footprint

    @property
    def timeless(self) -> bool:
        return self._any.timeless

    @property
    def can_be_satisfied(self) -> bool:
        return self._any.can_be_satisfied

    @property
    def _any(self) -> Reducer:
        """Totals have the same shapes, and are added up in the same way, whatever a group's numbers are."""
        return _of_group(self.inner, 0)

    def start(self, states: PyTree) -> PyTree:
        return _each_group(type(self.inner).start, self.inner, states)

    def update(self, memory: PyTree, states: PyTree, t: jax.Array) -> PyTree:
        return _each_group(lambda reducer, *own: reducer.update(*own, t), self.inner, memory, states)

    def row(self, memory: PyTree, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        numbers = jnp.arange(self.slots, dtype=jnp.uint32)
        within = Slots(numbers, numbers < self.chains)
        return slots, _each_group(lambda reducer, *own: reducer.row(*own, within, t), self.inner, memory, states)

    def keep(self, memory: PyTree, states: PyTree) -> PyTree:
        kept = _each_group(type(self.inner).keep, self.inner, memory, states)
        # Even of a group that keeps nothing, the digest must know that it is there.
        return kept, jnp.zeros(len(jax.tree.leaves(states)[0]), bool)

    def satisfied(self, memory: PyTree) -> jax.Array | None:
        if not self.can_be_satisfied:
            return None
        return _each_group(type(self.inner).satisfied, self.inner, memory)[:, : self.chains].all(axis=1)

    def empty(self, rows: int, chains: range) -> Arrays:
        return _by_group(self._any.empty(rows * len(chains), range(self.chains)), len(chains))

    def add(self, totals: Arrays, rows: PyTree) -> int | None:
        (numbers, live), rows = rows
        times, groups = len(live), int(live[0].sum())
        if not groups:
            return None
        reducer = self._any
        own = reducer.empty(times * groups, range(self.chains))
        chosen = as_slice(np.flatnonzero(live[0]))
        faulty = reducer.add(own, _as_one(jax.tree.map(lambda leaf: leaf[:, chosen], rows)))
        for total, part in zip(jax.tree.leaves(totals), jax.tree.leaves(_by_group(own, groups)), strict=True):
            total[:, as_slice(numbers[0, chosen])] = part
        return None if faulty is None else faulty // groups

    def merge(self, totals: Arrays, others: Arrays) -> None:
        super().merge(jax.tree.leaves(totals), jax.tree.leaves(others))

    def follow(self, earlier: Arrays, later: Arrays) -> Arrays:
        return jax.tree.map(lambda *waves: np.concatenate(waves, axis=1), earlier, later)

    def conclude(self, totals: Arrays, chains: int) -> Arrays:
        return _by_group(self._any.conclude(_as_one(totals), self.chains), chains)

    def digest(self, kept: PyTree) -> Arrays:
        reducer = self._any
        leaves, tree = jax.tree.flatten(kept[0])
        groups = ([leaf[group, : self.chains] for leaf in leaves] for group in range(len(kept[1])))
        return [[self.chains, reducer.digest(jax.tree.unflatten(tree, own))] for own in groups]

    def digest_bytes(self, chains: int) -> int:
        return chains * self._any.digest_bytes(self.chains)


def _as_one(tree: PyTree) -> PyTree:
    """(times, groups, ...) as (times x groups, ...)."""
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), tree)


def _by_group(tree: PyTree, groups: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // groups, groups, *leaf.shape[1:]), tree)
