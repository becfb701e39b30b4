"""One worker at a time summarises a thread, and a dead one holds nobody up for long."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from langmem_rolling._internal.flow import Call, call, plain, run
from langmem_rolling.storage import leases
from langmem_rolling.storage.connect import connect

FOREVER = 600


@pytest.fixture
def opened(database):
    with closing(connect(database)) as opened:
        yield opened


def start(opened, thread=1):
    """Return a flow that has run up to its first call, and whether that call is the work's."""
    work = Call(lambda: None, None)
    flow = leases.alone(opened, thread, FOREVER, lambda: call(work))
    return flow, next(flow) == [work]


def test_work_on_one_thread_never_overlaps(opened):
    def work():
        steps.append("in")
        time.sleep(0.01)
        steps.append("out")

    steps = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [leases.alone(opened, 1, FOREVER, lambda: plain(work)) for _ in "1234"]))
    assert steps == ["in", "out"] * 4


def test_a_lease_is_renewed_and_covers_only_its_thread(opened, monkeypatch):
    monkeypatch.setattr(leases, "_TERM_SECONDS", 0.8)
    holder, held = start(opened)
    time.sleep(0.9)
    assert (held, start(opened)[1], start(opened, thread=2)[1]) == (True, False, True)
    holder.close()


def test_a_dead_workers_lease_runs_out(opened):
    with opened.write() as session:
        session.execute("INSERT INTO memory_leases VALUES (1, 7, ?)", [int(time.time() * 1000) - 1])
    assert start(opened)[1]


def test_a_cancelled_holder_lets_go_and_a_stuck_one_is_passed_by(opened):
    holder, _ = start(opened)
    assert run(leases.alone(opened, 1, 0.01, lambda: plain(lambda: "passed"))) == "passed"
    holder.close()
    assert run(leases.alone(opened, 1, FOREVER, lambda: plain(lambda: "next"))) == "next"
    with opened.read() as session:
        assert session.execute("SELECT * FROM memory_leases") == []
