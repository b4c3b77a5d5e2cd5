"""The engine, on rows that are not images."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dfunnel.files.location import Location
from dfunnel.rows import Array, Table, join, put, spread
from dfunnel.runtime.cluster import Resources, connect
from dfunnel.runtime.dask_engine import Resumable, start_engine
from dfunnel.runtime.engine import Checkpoint
from dfunnel.runtime.progress import Progress


@dataclass(frozen=True)
class Powers(Table):
    values: Array
    words: Array
    exponent: int = 2


@contextmanager
def started(folder=None):
    resumable = folder and Resumable(Location.of(folder), lambda: None)
    with connect(Resources(workers=3)) as connection, start_engine(connection, [], Progress(), resumable) as engine:
        yield engine


def squares(batch, offsets):
    assert len(set(batch.rows // batch.chunk_size)) == 1
    return Powers(batch.items**2 + offsets, batch.items.astype(str).astype(object))


def squares_and_sum(batch, offsets):
    return squares(batch, offsets), np.array([batch.items.sum(), len(batch)])


@settings(max_examples=8)
@given(st.sets(st.integers(0, 999), min_size=1, max_size=200), st.integers(1, 40))
def test_any_rows_in_any_chunks_keep_their_order_and_their_sum(chosen, chunk_size):
    rows = np.array(sorted(chosen))
    with started() as engine:
        batch = engine.batch(np.arange(1000), chunk_size)[rows]
        mapped = engine.map("squares", squares, batch, -rows)
        reduced, total = engine.map_reduce("sum", squares_and_sum, batch, -rows)
    assert mapped.values.tolist() == reduced.values.tolist() == (rows**2 - rows).tolist()
    assert total.tolist() == [rows.sum(), len(rows)]


def test_a_tree_of_several_tiers_adds_every_chunk_once(monkeypatch):
    monkeypatch.setattr("dfunnel.runtime.dask_engine.DaskEngine._chunks_a_task", lambda *_: 1)
    with started() as engine:
        _, total = engine.map_reduce("sum", squares_and_sum, engine.batch(np.arange(200), 1), np.zeros(200))
    assert total.tolist() == [19_900, 200]


def fail(*_):
    raise ZeroDivisionError


def test_a_checkpoint_is_used_only_while_what_it_depends_on_is_the_same(tmp_path):
    def run(function, depends_on):
        with started(tmp_path) as engine:
            batch, checkpoint = engine.batch(np.arange(100)), Checkpoint(Powers, depends_on)
            return engine.map("squares", function, batch, np.zeros(100, int), checkpoint=checkpoint)

    first, again = run(squares, np.arange(50)), run(fail, np.arange(50))
    assert (again.values.tolist(), again.words.tolist()) == (first.values.tolist(), first.words.tolist())
    with pytest.raises(ZeroDivisionError):
        run(fail, np.arange(50)[::-1])


def test_tables():
    table = Powers(np.array([1.0, 8]), np.array(["one", "two"], object), 3)
    assert put(join([table, table]), np.array([0]), table[1:]).words.tolist() == ["two", "two", "one", "two"]
    wider = spread(table, np.array([True, False, True]))
    np.testing.assert_array_equal(wider.values, [1, np.nan, 8])
    assert (wider.words.tolist(), wider.exponent, len(wider)) == (["one", "", "two"], 3, 3)
