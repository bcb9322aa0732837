"""The laws of sums, packed into a `Breeder` whose shapes most processes share."""

from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxchains.backend.hardware import default_device
from jaxchains.backend.traits import device_traits
from jaxchains.branching.breeder import FEW_LAWS, MOST_LEVELS, Breeder, Law
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import FEW, Sums, sums_of
from jaxchains.finite import alias
from jaxchains.finite.sampling import AliasTable, sparse_table

_MOST_LAWS = 1000
_MOST_VALUES = 2**25  # in the rows of all a schedule's laws


def breeder_of(schedule: Schedule, parents: int) -> Breeder:
    """A breeder for at most so many parents."""
    return _breeder(schedule, parents, device_traits().cheap_branches, default_device())


@lru_cache(maxsize=4)
def _breeder(schedule: Schedule, parents: int, runtime_bounds: bool, device: Any) -> Breeder:
    numbers = {law: number for number, law in enumerate(dict.fromkeys(schedule.laws))}
    if len(numbers) > _MOST_LAWS:
        raise ValueError(f"At most {_MOST_LAWS:,} different offspring laws can be simulated, not {len(numbers):,}.")
    # Many laws get fewer rows each, and so take more draws.
    most_rows = min(256, max(4, 4096 >> len(numbers).bit_length()))
    laws: list[Law] = []
    few: list[np.ndarray] = []
    many, least, levels = [np.ones(1)], [0], 0
    for offspring in numbers:
        sums = sums_of(offspring, parents, most_rows)
        laws.append(_placed(sums, len(few), len(many)))
        few.extend(sums.few)
        levels = max(levels, len(sums.levels))
        for level, shift in zip(sums.levels, sums.shifts, strict=False):
            many += [row.law for row in level]
            least += [(digit << shift) * sums.mode + row.least * sums.step for digit, row in enumerate(level)]
        if sum(map(len, many)) > _MOST_VALUES:
            raise ValueError(
                f"The tables of these {len(numbers):,} offspring laws would hold more than {_MOST_VALUES:,} "
                "probabilities. Change the law less often."
            )
    values = np.concatenate(many)
    # A slot's place in its row says what it stands for, so the table needs no targets.
    table = sparse_table(np.cumsum([0, *map(len, many)]), np.zeros(len(values), np.uint8), values, 1)
    breeder = Breeder(
        _padded_table(*alias.slots(np.array(few)), None, FEW),
        _padded_table(table.high, table.low, _padded(table.rows, 1024), 0),
        _padded(np.array(least, np.int64), 1024),
        jax.tree.map(lambda *fields: _padded(np.array(fields), FEW_LAWS).T.copy(), *laws),
        by_generation(np.array([numbers[law] for law in schedule.by_generation()], np.int32)),
        None if runtime_bounds else levels,
    )
    with jax.enable_x64(True):
        return jax.device_put(breeder, device)


def _padded_table(high: np.ndarray, low: np.ndarray, rows: np.ndarray | None, width: int) -> AliasTable:
    least = 2**17 if rows is None else 2**18
    return AliasTable(_padded(high, least), _padded(low, least), rows, None, width)


def _placed(sums: Sums, few_first: int, many_first: int) -> Law:
    def by_level(values: Any, rest: int, dtype: Any = np.int64) -> np.ndarray:
        return np.array([*values, *[rest] * (MOST_LEVELS - len(values))], dtype)

    lengths = np.array(list(map(len, sums.levels)))
    return Law(
        few_first=np.uint32(few_first),
        few_mask=len(sums.few) - 1,
        # A level that only other laws have is row 0, of no parents.
        level_firsts=by_level(many_first + lengths.cumsum() - lengths, 0, np.uint32),
        level_shifts=by_level(sums.shifts[:-1], 63),
        level_masks=by_level(lengths - 1, 0),
        covered=1 << sums.shifts[-1],
        mode=sums.mode,
        step=sums.step,
        cumulants=sums.cumulants,
        normal=sums.normal,
    )


def by_generation(values: np.ndarray) -> np.ndarray:
    """Values for each generation, of which the last goes on, in the form that `at_generation` reads."""
    return values if len(values) == 1 else _padded(values, 64)


def _padded(values: np.ndarray, least: int) -> np.ndarray:
    """Axis 0 lengthened to `least` times a power of 4, so that most processes share one compilation."""
    while least < len(values):
        least *= 4
    return np.pad(values, [(0, least - len(values))] + [(0, 0)] * (values.ndim - 1), "edge")
