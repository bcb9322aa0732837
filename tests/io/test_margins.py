"""The margins of cross-tabulations and pivot tables, in memory and in files."""

import warnings

import numpy as np
import pandas as pd
import pytest

import jaxchains as jc


def moves(states, last=()):
    seen = [states[index] for index in np.random.default_rng(0).integers(len(states), size=200)] + list(last)
    return pd.DataFrame({"now": seen[:-1], "then": seen[1:], "n": 1}), seen


def crosstab(normalize):
    return lambda log, **margins: pd.crosstab(log["now"], log["then"], normalize=normalize, **margins)


def pivot_of_sums(log, **margins):
    return log.pivot_table(index="now", columns="then", aggfunc="sum", fill_value=0, **margins)


def pivot_of_means(log, **margins):
    counts = log.groupby(["now", "then"], as_index=False).sum()
    return counts.pivot_table("n", index="now", columns="then", fill_value=0, **margins)


TABLES = {
    "counts": crosstab(False),
    "by row": crosstab("index"),
    "by all": crosstab("all"),
    "pivot of sums": pivot_of_sums,
    "pivot of means": pivot_of_means,
}


@pytest.fixture(params=["memory", "csv", "xlsx"])
def chain_of(request, tmp_path):
    """Returns the chain of a table, and the notices."""

    def chain_of(table):
        path = tmp_path / f"table.{request.param}"
        with warnings.catch_warnings(record=True, action="always") as notices:
            if request.param == "memory":
                chain = jc.FiniteChain.from_counts(table, absorbing=True)
            else:
                (table.to_csv if request.param == "csv" else table.to_excel)(path)
                chain = jc.read_chain(path, kind="counts", absorbing=True)
        return chain, " ".join(str(one.message) for one in notices)

    return chain_of


@pytest.mark.parametrize("name", ["All", "Total", "Everything"])
@pytest.mark.parametrize(("states", "last"), [(["A", "B"], []), (["A", "B", "C"], ["D"]), ([1, 2, 10], [11])])
@pytest.mark.parametrize("table", TABLES)
def test_margins_are_left_out(chain_of, table, states, last, name):
    log, seen = moves(states, last)
    chain, notices = chain_of(TABLES[table](log, margins=True, margins_name=name))
    assert chain.labels == states + last
    np.testing.assert_allclose(chain.matrix, jc.FiniteChain.from_sequences(seen, absorbing=True).matrix)
    assert (name in notices) == (name == "Everything")


def test_margins_that_sorting_has_moved_are_left_out(chain_of):
    table = crosstab(False)(moves(["a", "b", "c"])[0], margins=True).sort_values("All", ascending=False)
    assert sorted(chain_of(table)[0].labels) == sorted(chain_of(table.sort_index(axis=1))[0].labels) == ["a", "b", "c"]


def test_totals_that_do_not_add_up_are_pointed_out(chain_of):
    table = crosstab(False)(moves(["a", "b", "c"])[0], margins=True).drop(index="c", columns="c")
    assert "'All' is taken as a state" in chain_of(table)[1]


def test_rounded_margins_are_left_out(chain_of):
    table = crosstab("all")(moves(list("abcdef"))[0], margins=True).round(2)
    assert chain_of(table)[0].labels == list("abcdef")


@pytest.mark.parametrize("table", TABLES)
def test_a_state_named_all_stays(chain_of, table):
    log, seen = moves(["Ace", "Air", "All"])
    for margins in ({}, {"margins": True, "margins_name": "Sum"}):
        chain, _ = chain_of(TABLES[table](log, **margins))
        assert chain.labels == ["Ace", "Air", "All"]
        np.testing.assert_allclose(chain.matrix, jc.FiniteChain.from_sequences(seen).matrix)


@pytest.mark.parametrize("table", TABLES)
def test_a_state_named_total_stays(chain_of, table):
    log, seen = moves(["light", "partial", "total"])
    chain, _ = chain_of(TABLES[table](log))
    np.testing.assert_allclose(chain.matrix, jc.FiniteChain.from_sequences(seen).matrix)


@pytest.mark.parametrize("dtype", ["uint8", "Int64", "float32", object])
def test_margins_of_any_type_of_number(dtype):
    table = crosstab(False)(moves(["a", "b", "c"])[0], margins=True).astype(dtype)
    assert jc.FiniteChain.from_counts(table).labels == ["a", "b", "c"]


def test_a_starting_state_is_no_margin():
    table = pd.DataFrame([[83 / 97, 14 / 97], [11 / 59, 48 / 59], [5 / 13, 8 / 13]], ["a", "b", "start"], ["a", "b"])
    with pytest.warns(jc.Notice, match="'start' is taken as a state"):
        assert jc.FiniteChain(table).labels == ["a", "b", "start"]


def test_a_melted_table_loses_its_margins(tmp_path):
    table = crosstab(False)(moves(["a", "b", "c"])[0], margins=True, margins_name="Everything")
    table.stack().rename("count").to_csv(tmp_path / "long.csv")
    with pytest.warns(jc.Notice, match="'Everything' adds up"):
        assert jc.read_chain(tmp_path / "long.csv").labels == ["a", "b", "c"]


def test_numbered_states_are_not_mistaken_for_counts(tmp_path):
    (tmp_path / "table.csv").write_text("now,1,2,3,9\n1,7,1,8,3\n2,4,2,1,3\n3,4,5,2,3\n5,0,0,1,0\n9,6,2,2,7\n")
    with pytest.raises(ValueError, match="'5', is a row with no column"):
        jc.read_chain(tmp_path / "table.csv")
