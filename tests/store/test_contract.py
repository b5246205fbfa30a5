"""What every back end of the store must do."""

import threading
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

FIRST = Record("setup", None, {"time": 0, "seed": "1"})


@pytest.fixture(scope="module", params=["memory", "sqlite", "postgres"])
def fresh(request, tmp_path_factory):
    """Makes a store that holds only `FIRST`."""

    if request.param == "postgres":
        url, names = request.getfixturevalue("postgres").database(), count()
        return lambda: open_store(url, first=FIRST, name=f"'; -- {next(names)}")

    def place():
        return None if request.param == "memory" else tmp_path_factory.mktemp("store") / "s.db"

    return lambda: open_store(place(), first=FIRST)


def write(store, *records):
    with store.writing():
        store.append(records)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.text()), max_size=30))
def test_every_question_is_answered_as_by_a_list(fresh, steps):
    log, waiting = [FIRST], {}
    with fresh() as store:
        for settle, time, text in steps:
            body = {"time": time, "text": text}
            if settle and waiting:
                log.append(Record("outcome", waiting.pop([*waiting][time % len(waiting)]).id, body))
            else:
                log.append(waiting.setdefault(len(log), Record("decision", len(log), body)))
            write(store, log[-1])
        assert store.length() == store.verify() == len(log)
        for seq in range(len(log) + 1):
            assert [*store.since(seq)] == log[seq:]
            assert [*store.since(seq, 2)] == log[seq : seq + 2]
        assert [store.body(seq) for seq in range(1, len(log) + 1)] == [x.body for x in log]
        assert all(store.find(*record[:2]) == record for record in log)
        assert all(store.find("outcome", id) is None for id in waiting)
        assert store.pending() == [*waiting.values()]
        assert store.pending(4) == [x for x in waiting.values() if x.body["time"] <= 4]
        assert store.places("outcome") == [i for i, x in enumerate(log, 1) if x.kind == "outcome"]


def test_the_latest_of_a_kind_is_found(fresh):
    store, later = fresh(), Record("setup", None, {"time": 1, "seed": "2"})
    write(store, later, Record("note", None, {"time": 2}))
    assert store.find("setup") == later and store.find("window") is None


def test_the_latest_amendment_is_found(fresh):
    store, records = (
        fresh(),
        [Record("amendment", id, {"time": t}) for t, id in enumerate([3, 4, 3])],
    )
    write(store, *records)
    assert store.find("amendment", 3) == records[2]
    assert store.find_all("amendment", [3, 4, 5]) == {3: records[2], 4: records[1]}
    assert store.ids("amendment", 2) == [(3, 4), (4, 3)]


def test_units_are_found_by_their_exact_text(fresh):
    units = ["a", "A", "a ", "1", "1.0", "'); --", '"\\', "größe 🙂", "null", "{a,b}", "%s"]
    store = fresh()
    records = [Record("decision", id, {"time": 0, "unit": x}) for id, x in enumerate(units)]
    write(store, *records, Record("decision", 99, {"time": 0}))
    assert [store.of_units([x, "other"]) for x in units] == [[x] for x in records]


@pytest.mark.parametrize("size", [1, 1500])
def test_a_write_that_comes_too_late_is_declined(fresh, size):
    store, records = fresh(), [Record("decision", id, {"time": 0}) for id in range(size)]
    records.append(Record("outcome", 0, {"time": 0}))
    assert [store.append_after(seq, records) for seq in (0, 2, 1, 1)] == [False, False, True, False]
    assert [*store.since(1)] == records and store.pending() == records[1:-1]


def test_a_long_log_is_read_whole(fresh):
    store, records = fresh(), [Record("decision", id, {"time": id}) for id in range(2500)]
    write(store, *records)
    assert [*store.since(1)] == store.pending() == records
    assert [*store.since(1, 2000)] == records[:2000]


def test_a_failed_transaction_leaves_nothing(fresh):
    store = fresh()
    with pytest.raises(KeyboardInterrupt), store.writing():
        store.append([Record("decision", 0, {"time": 0})])
        raise KeyboardInterrupt
    write(store, kept := Record("decision", 1, {"time": 0}))
    assert [*store.since(0)] == [FIRST, kept] and store.pending() == [kept]


def test_writers_take_turns(fresh):
    store = fresh()

    def take_turns():
        for _ in range(25):
            with store.writing():
                id = store.length()
                threading.Event().wait(1e-4)
                store.append([Record("decision", id, {"time": 0})])

    threads = [threading.Thread(target=take_turns) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [record.id for record in store.pending()] == [*range(1, 101)]


def test_a_snapshot_comes_back_as_it_was_saved_or_is_declined(fresh):
    store = fresh()
    assert store.snapshot("key") is None
    for data in (b"\0old", b"\xffnew"):
        assert store.save_snapshot("key", 1, data) == store.durable
        assert store.snapshot("key") == (data if store.durable else None)
    assert store.snapshot("other") is None
