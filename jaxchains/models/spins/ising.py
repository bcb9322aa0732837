"""The Ising problem."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.mover import Mover
from jaxchains.annealing.problem import Problem, Setup, Temperatures
from jaxchains.backend.hardware import cores, setting
from jaxchains.backend.traits import Traits, device_traits
from jaxchains.engine import workers
from jaxchains.ensemble.labels import Labels, listing
from jaxchains.finite import matrices
from jaxchains.finite.matrices import Matrix
from jaxchains.models import frames
from jaxchains.models.spins import couplings as pairs
from jaxchains.models.spins import precision
from jaxchains.models.spins.kernel import SpinKernel
from jaxchains.models.spins.layout import Layout
from jaxchains.models.states import StateSpace

MOST_ENUMERATED = 20  # spins


class Ising(Problem):
    """Spins s = +1 or -1, at the cost `offset - sum_{i<j} J_ij s_i s_j - sum_i h_i s_i`.

    Args:
        J: Symmetric or triangular, dense or sparse; or a DataFrame, a NetworkX graph, or a dict by pairs of names.
            Each pair counts once. A DataFrame's rows and columns are matched by name.
        h: One number, one for each spin, or a dict or Series by name.
        labels: A name for each spin. Those of a graph or dict are sorted, unless listed here in another order.
    """

    def __init__(self, J: Any, h: Any = None, *, offset: float = 0.0, labels: Iterable[Hashable] | None = None) -> None:
        matrix, labels = pairs.square(J, "J", labels, _names_in(h))
        known = Labels(labels, matrix.shape[0])
        self.labels = None if labels is None else known.names
        self._couplings = pairs.each_pair_once(matrix)
        if hasattr(h, "axes") and frames.is_default(h.axes[0]) and known.numbers is None:
            raise ValueError("The spins have names, and h has none. Give it an index, or give h.to_numpy().")
        if hasattr(h, "items"):
            fields = h
        elif np.ndim(h):
            fields = np.ravel(h)
        else:
            fields = np.full(known.count, 0.0 if h is None else h)
        self._fields = known.vector(fields, "h", missing=0.0).astype(float)
        if not np.isfinite(self._fields).all():
            raise ValueError(f"h must be finite, and holds {self._fields[~np.isfinite(self._fields)][0]}.")
        self.offset = checks.real("offset", offset)
        self._layouts: dict[Traits, Layout] = {}
        self._kernels: dict[tuple[Layout, int, bool, bool], SpinKernel] = {}

    @classmethod
    def from_qubo(cls, Q: Any, *, offset: float = 0.0, labels: Iterable[Hashable] | None = None) -> "Ising":
        """The cost `offset + sum_ij Q_ij x_i x_j`, in which x is 1 where the spin is +1, and else 0."""
        matrix, labels = pairs.square(Q, "Q", labels)
        linear = matrix.diagonal()
        quadratic = pairs.off_diagonal(matrix)
        quadratic = quadratic + quadratic.T
        constant = offset + quadratic.sum() / 8 + linear.sum() / 2
        fields = -(linear / 2 + quadratic.sum(axis=1) / 4)
        return cls(quadratic / -4, fields, offset=constant, labels=labels)

    @classmethod
    def from_maxcut(cls, weights: Any, *, labels: Iterable[Hashable] | None = None) -> "Ising":
        """The cost is minus the weight of the edges between the +1 and the -1 side. `weights` is given as J is."""
        matrix, labels = pairs.square(weights, "weights", labels)
        problem = cls(pairs.off_diagonal(matrix), labels=labels)
        problem._couplings *= -0.5
        problem.offset = float(problem._couplings.sum()) / 2
        return problem

    @classmethod
    def from_bqm(cls, bqm: Any, *, labels: Iterable[Hashable] | None = None) -> "Ising":
        """The energy of a dimod `BinaryQuadraticModel` of either type, with its variables sorted or as in `labels`."""
        from scipy.sparse import coo_array

        if not hasattr(bqm, "to_numpy_vectors"):
            raise TypeError(f"from_bqm takes a dimod BinaryQuadraticModel, not {type(bqm).__name__}.")
        names = pairs.in_order(list(bqm.variables)) if labels is None else list(labels)
        if len(names) != bqm.num_variables or not all(name in bqm.variables for name in names):
            raise ValueError(f"labels must list the variables {listing(list(bqm.variables))}, not {listing(names)}.")
        linear, (rows, columns, values), offset = bqm.change_vartype("SPIN", inplace=False).to_numpy_vectors(names)
        return cls(coo_array((-values, (rows, columns)), shape=(len(names),) * 2), -linear, offset=offset, labels=names)

    @classmethod
    def lattice(cls, shape: int | Sequence[int], couplings: ArrayLike = 1.0, h: ArrayLike | None = None) -> "Ising":
        """A periodic lattice, whose spins are numbered in C order.

        `couplings` is one number, or an array of shape (axes, *shape) with each site's bond to the next
        along each axis.
        """
        sides = tuple(checks.whole("Each side of shape", side, 1) for side in np.atleast_1d(shape))
        checks.require_memory(400 * len(sides) * math.prod(sides), f"A lattice of shape {sides}", "Make it smaller.")
        return cls(pairs.torus(sides, couplings), h)

    @property
    def J(self) -> Matrix:
        """The symmetric sparse couplings."""
        return self._couplings.copy()

    @property
    def h(self) -> np.ndarray:
        """The field on each spin."""
        return self._fields.copy()

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Ising({len(self):,} spins, {self._couplings.nnz // 2:,} couplings)"

    def cost(self, spins: Any) -> Any:
        """The cost of a state, or of states on the leading axes: in float64, or in JAX inside a statistic."""
        spins = self._in_own_order(spins)
        if np.shape(spins)[-1:] != (len(self),):
            raise ValueError(f"A state has {len(self):,} spins on its last axis; this has the shape {np.shape(spins)}.")
        if isinstance(spins, jax.core.Tracer):
            signs = jnp.asarray(spins, float)
            rows, columns = self._upper.tocoo().coords
            bonds = (signs[..., rows] * signs[..., columns] * self._upper.data).sum(axis=-1)
            return self.offset - bonds - (signs * self._fields).sum(axis=-1)
        flat = np.asarray(spins).reshape(-1, len(self))
        if (abs(flat) != 1).any():
            raise ValueError(f"Spins are +1 or -1, not {flat[abs(flat) != 1][0]}.")
        dense = 4 * self._couplings.nnz > len(self) ** 2
        upper = self._upper.toarray() if dense else self._upper

        def energy(batch: np.ndarray) -> np.ndarray:
            fields = (upper @ batch.T.astype(float, order="C")).T + self._fields
            # Summed along rows, a state's cost does not depend on its batch.
            return -np.multiply(batch, fields, order="C").sum(axis=1)

        batches = np.array_split(flat, 1 + flat.size // 2 ** (22 if dense else 19))
        energies = list(workers.in_order(energy, batches, cores()))
        return (np.concatenate(energies).reshape(np.shape(spins)[:-1]) + self.offset)[()]

    def setup(self, purpose: str, start: Any = None, negated: bool = False) -> Setup:
        sign = -1 if negated else 1
        spins = self._start(start)
        kernel = self._spin_kernel(sign, rough=purpose == "anneal")
        if spins is not None:
            kernel = kernel.starting_at(spins)
        return self._setup(kernel, spins, sign, exact=self._scale.whole)

    def _spin_kernel(self, sign: int, rough: bool) -> SpinKernel:
        """From random spins. Kernels and their layout are kept, since a large graph takes long to tile."""
        traits = device_traits()
        if traits not in self._layouts:
            self._layouts[traits] = Layout(self._couplings, self._fields, self._scale)
        layout = self._layouts[traits]
        key = layout, sign, rough, setting("enable_x64")
        if key not in self._kernels:
            self._kernels[key] = layout.kernel(sign, rough, heat_bath=not rough)
        return self._kernels[key]

    def _setup(self, mover: Mover, spins: np.ndarray | None, sign: int, **more: Any) -> Setup:
        return Setup(
            mover=mover,
            state=jax.ShapeDtypeStruct((len(self),), np.int8),
            start="random" if spins is None else spins,
            size=len(self),
            costs=lambda states: sign * self.cost(states),
            temperatures=lambda probe: self._temperatures,
            offset=sign * self.offset,
            log_reference_mass=len(self) * math.log(2),
            **more,
        )

    @cached_property
    def wants_x64(self) -> bool:
        """Whether float32 would lose what tells the best states apart, or what is left of a cost beside its offset."""
        return precision.wants_x64(self._couplings, self._fields, self.offset, self._scale)

    @cached_property
    def wants_x64_to_maximize(self) -> bool:
        """The same, for the states of greatest cost."""
        return precision.wants_x64(-self._couplings, -self._fields, -self.offset, self._scale)

    def barrier(self, beta: float) -> float:
        # The integral of the energy's spread over root pi: exact at beta 0, and fading as the spins freeze.
        return 0.8 * math.sqrt(len(self)) * math.tanh(beta * float(np.median(self._local_scales)) / 2)

    def enumerated(self) -> tuple[Callable[[jax.Array], jax.Array], np.ndarray] | None:
        if len(self) > MOST_ENUMERATED:
            return None
        places = 1 << np.arange(len(self), dtype=np.int32)
        states = np.where(np.arange(2 ** len(self), dtype=np.int32)[:, None] & places, np.int8(1), np.int8(-1))
        return lambda spins: jnp.where(spins > 0, places, 0).sum(), self.cost(states)

    def extremes(self) -> tuple[int, int] | None:
        """With no negative coupling, heat-bath sweeps keep every state between all spins down and all up."""
        return (-1, 1) if (self._couplings.data >= 0).all() else None

    @property
    def definition(self) -> tuple[object, ...]:
        return *matrices.definition_of(self._couplings), self._fields, self.offset

    def check_states(self, states: np.ndarray) -> np.ndarray:
        """The states on axis 0 as a kernel takes them, or a ValueError that names the first bad one."""
        spins = np.asarray(self._in_own_order(states))
        if spins.ndim > 2 and math.prod(spins.shape[1:]) == len(self):  # each has the shape of a lattice or picture
            spins = spins.reshape(-1, len(self))
        return self._space.checked(spins)

    @property
    def _space(self) -> StateSpace:
        def are_spins(states: np.ndarray) -> np.ndarray:
            return ((states == 1) | (states == -1)).all(axis=1)

        return StateSpace((len(self),), np.int8, f"{len(self):,} spins of +1 or -1", are_spins)

    def _start(self, start: Any) -> np.ndarray | None:
        """The spins that a user's `start` stands for, or None for random ones."""
        if start is None or (isinstance(start, str) and start == "random"):
            return None
        start = self._in_own_order(start)
        spins = np.full(len(self), start) if np.ndim(start) == 0 else np.array(start).ravel()
        if not self._space.holds_all(spins[None]):
            raise ValueError(f'start must be {self._space.description}, one for all, or "random".')
        return spins

    def _in_own_order(self, spins: Any) -> Any:
        """A dict or Series of spins, or a DataFrame with a column for each, is read by name if it has names."""
        if not hasattr(spins, "keys") or frames.is_default(spins.keys()):
            return spins
        names = self.labels or range(len(self))
        if len(spins.keys()) == len(self) and set(spins.keys()) == set(names):
            return np.stack([spins[name] for name in names], axis=-1)
        if self.labels is None and not isinstance(spins, Mapping):
            return spins
        raise ValueError(f"The spins must be named {listing(list(names))}, not {listing(list(spins.keys()))}.")

    @cached_property
    def _scale(self) -> precision.Scale:
        return precision.scale_of(self._couplings, self._fields)

    @cached_property
    def _upper(self) -> Matrix:
        from scipy.sparse import triu

        return triu(self._couplings, format="csr")

    @cached_property
    def _local_scales(self) -> np.ndarray:
        """Of the sites that have a field or a coupling."""
        scales = precision.local_scales(self._couplings, self._fields)
        return scales[scales > 0] if scales.any() else np.ones(1)

    @cached_property
    def _temperatures(self) -> Temperatures:
        """A glass freezes near the local scale, and has little left to gain below a small part of it."""
        sizes = abs(np.concatenate([self._couplings.data, self._fields[self._fields != 0], self._local_scales]))
        low, high = np.quantile(self._local_scales, [0.1, 0.75])
        melted = max(2 * high, (abs(self._couplings).sum(axis=1) + abs(self._fields)).max())
        frozen = min(0.1 * low, max(sizes.min(), 1e-9 * high) / 8)
        return Temperatures(melted, hot=0.8 * high, cool=0.2 * low, frozen=frozen)


def _names_in(h: object) -> list[Hashable]:
    """Those of fields that are given by name, which may add spins to a graph or dict."""
    if not hasattr(h, "keys"):
        return []
    names = list(h.keys())
    if len(set(names)) < len(names):
        raise ValueError(f"h names {Counter(names).most_common(1)[0][0]!r} more than once. Give each spin one field.")
    return names
