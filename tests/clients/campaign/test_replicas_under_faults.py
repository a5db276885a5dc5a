"""`weirgate replicate` under pgbench, while it is killed, its connections are cut, and both servers restart.

WEIRGATE_TEST_FAULTS and WEIRGATE_TEST_SEED choose how many faults there are, and which.
"""

import os
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest
from conftest import environment
from support.clusters import cluster
from support.replicating import LOGICAL, programs_of
from support.serving import wait_for

pytest_plugins = ["support.replicating"]

FAULTS, SEED = int(os.environ.get("WEIRGATE_TEST_FAULTS", "12")), os.environ.get("WEIRGATE_TEST_SEED", "1")
TABLES = "pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"
# Each of pgbench's transactions adds one amount to all four.
BALANCES = """
    select (select sum(abalance) from pgbench_accounts), (select sum(bbalance) from pgbench_branches),
           (select sum(tbalance) from pgbench_tellers), (select coalesce(sum(delta), 0) from pgbench_history)"""
CUT = """select pg_terminate_backend(pid) from pg_stat_activity
         where application_name = 'weirgate' and (random() < 0.7 or backend_type = 'walsender')"""


@contextmanager
def repeatedly(step):
    done = threading.Event()

    def repeat():
        while not done.wait(0.05):
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("version", ["usual", "18"])
def test_the_copy_ends_equal_and_its_balances_never_disagree(replicate, version):
    draw, struck, seen = random.Random(f"{SEED} {version}"), Counter(), set()
    with ExitStack() as servers:
        source, store = (servers.enter_context(cluster(programs=programs_of(version))) for _ in range(2))
        source.start(**LOGICAL).run("pgbench", "-iq", source.url)
        store.start(**LOGICAL)
        source.sql("delete from pgbench_accounts where aid > 5000; alter table pgbench_history replica identity full")
        script = source.run("sh", "-c", f"{source.programs}/pgbench --show-script tpcb-like 2>&1")
        (source.folder / "script").write_text(script.replace("100000 * :scale", "5000"))

        def write():
            command = [source.programs / "pgbench", "-n", "-c2", "-R200", "-T2", "-f", "script", source.url]
            subprocess.run(command, cwd=source.folder, env=environment(), capture_output=True, check=False)

        def read():
            with suppress(psycopg.OperationalError, psycopg.errors.UndefinedTable):
                seen.add(store.sql(BALANCES)[0])

        def restart(server):
            server.run("pg_ctl", "-D", "data", "-m", draw.choice(["fast", "immediate"]), "stop")
            server.start(**LOGICAL)

        def end(how):
            nonlocal running
            how(running)
            running = replicate.start(source, store, "--batch-time", "100ms")

        running = replicate.start(source, store, "--batch-time", "100ms")
        faults = {
            "kill": lambda: end(lambda own: own.kill()),
            "cut from the source": lambda: source.sql(CUT),
            "cut from the store": lambda: store.sql(CUT),
            "restart of the source": lambda: restart(source),
            "restart of the store": lambda: restart(store),
        }
        with repeatedly(write), repeatedly(read):
            for _ in range(FAULTS):
                # Most faults come once the replica has recovered from the last, and some before.
                if draw.random() < 0.6:
                    before = len(seen)
                    wait_for(lambda: running.check() or len(seen) > before)  # noqa: B023
                time.sleep(draw.random() * 0.3)
                running.check()
                (fault,) = draw.choices(list(faults), [3, 2, 2, 1, 1])
                faults[fault]()
                struck[fault] += 1
        running.kill()
        report = replicate(source, store)

        digests = [f"select count(*), sum(hashtext(t::text)) from {table} t" for table in TABLES]
        assert list(map(store.sql, digests)) == list(map(source.sql, digests))
        assert len(seen) > 1 and [sums for sums in seen if len(set(sums)) > 1] == []
        assert not any("copied again" in own.log() for own in replicate.started) and report["notices"] == []
        ((transactions, _),) = source.sql(digests[-1])
        print(f"\n{dict(struck)}; {transactions} transactions, and {len(seen)} states of the copy were read")
