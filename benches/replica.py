"""Times a replica: its delay behind a quiet source, and its memory under one very large transaction.

    python benches/replica.py --bin target/release/weirgate --postgres URL

The server needs `wal_level = logical`. It needs Linux and GNU time, and makes and drops two databases.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psycopg
from measure import Command, print_header, print_row, run
from service import database

DIGEST = "SELECT count(*), sum(hashtext(t::text)) FROM readings t"
QUIET_CHANGES, QUIET_PAUSE, PATIENCE = 21, 0.3, 30


def delays(replicate: Command, source: psycopg.Connection, copy: psycopg.Connection) -> list[float]:
    """From each commit until a reader of the copy sees it. The first is left out, since it waits for the start."""
    seconds = []
    with subprocess.Popen(replicate, stdout=subprocess.DEVNULL) as replica:
        try:
            for number in range(-QUIET_CHANGES - 1, 0):
                source.execute("INSERT INTO readings (id) VALUES (%s)", [number])
                committed = time.perf_counter()
                while not copy.execute("SELECT 1 FROM readings WHERE id = %s", [number]).fetchone():
                    if time.perf_counter() - committed > PATIENCE:
                        sys.exit(f"row {number} never reached the copy")
                    time.sleep(0.002)
                seconds.append(time.perf_counter() - committed)
                time.sleep(QUIET_PAUSE)
        finally:
            replica.terminate()
    return seconds[1:]


def measure(replicate: Command, source: psycopg.Connection, copy: psycopg.Connection, rows: int) -> None:
    run(*replicate, "--until-end")
    quiet = delays(replicate, source, copy)
    print(f"A quiet source's change shows after {statistics.median(quiet):.3f} s, and at most {max(quiet):.3f} s.\n")
    print_header("One transaction", "Time", "CPU", "Peak memory")
    source.execute("INSERT INTO readings SELECT n, mod(n, 1000), md5(n::text) FROM generate_series(1, %s) n", [rows])
    done = run(*replicate, "--until-end")
    if copy.execute(DIGEST).fetchall() != source.execute(DIGEST).fetchall():
        sys.exit("the copy differs from the source")
    print_row(f"{rows:,} inserts", f"{done.seconds:.1f} s", f"{done.cpu_seconds:.1f} s", f"{done.megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="a release build of weirgate")
    parser.add_argument("--postgres", metavar="URL", required=True, help="a server, as a superuser")
    parser.add_argument("--rows", type=int, default=5_000_000, help="of the large transaction (%(default)s)")
    options = parser.parse_args()
    with (
        database(options.postgres) as source_url,
        database(options.postgres) as copy_url,
        psycopg.connect(source_url, autocommit=True) as source,
        psycopg.connect(copy_url, autocommit=True) as copy,
    ):
        source.execute("CREATE TABLE readings (id int PRIMARY KEY, device int, state text)")
        replicate: Command = [options.bin, "replicate", source_url, "--all-tables", "--store", copy_url]
        try:
            measure(replicate, source, copy, options.rows)
        finally:
            run(*replicate, "--drop")


if __name__ == "__main__":
    main()
