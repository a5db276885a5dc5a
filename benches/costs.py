"""Times jobs at one and ten times their size, to show that the cost grows no faster than the job.

    pip install -r benches/requirements.txt
    python benches/costs.py --bin target/release/weirgate --postgres URL

Another client checks what each import stored. It needs Linux and GNU time, and makes and drops a database for each size.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import Command, Run, median, print_header, print_row, run
from shapes import DELTA, ORDER_COLUMNS, POSTGRES, SQLITE, TABLE, Bench, Input, Target

FILES, KEYS, SPARSE_ROWS, KEYS_A_ROW, CHECKED_ROWS, REFUSED_GAP = 500, 150, 50_000, 5, 20_000, 100
RECEIPTS, DELTA_COMMITS, LISTED = 10_000, 30, 20
# A Delta table's rows fill one file, since an upsert rewrites each file that it touches.
TABLE_ROWS, DELTA_TABLE_ROWS, UPSERTED_ROWS = 200_000, 3_000_000, 100


class Costs(Bench):
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        super().__init__(argparse.Namespace(**vars(options), size=0), folder)
        self.scale: float = options.scale

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def importing(self, path: Path, target: Target, *flags: str) -> Command:
        return self.command(Input(path, 0, 0), target, *flags)

    def repeated(self, command: Command) -> Run:
        return median([run(*command) for _ in range(self.rounds)])

    def into_new_tables(self, store: str, path: Path, rows: int, *flags: str, create: str = "") -> Run:
        runs = []
        for _ in range(self.rounds):
            with self.empty(store) as target:
                if create:
                    target.query(create)
                runs.append(run(*self.importing(path, target, *flags)))
                expect_rows(target, rows)
        return median(runs)

    def compare(self, title: str, store: str, size: int, unit: str, job: Callable[["Costs", str, int], Run]) -> None:
        one, ten = job(self, store, size), job(self, store, 10 * size)
        times = (f"{done.seconds * 1000:,.0f} ms" for done in (one, ten))
        print_row(title, store, f"{size:,} {unit}", *times, f"{ten.seconds / one.seconds:.1f}")


def expect_rows(target: Target, rows: int) -> None:
    ((found,),) = target.query(f"SELECT count(*) FROM {TABLE}")
    if found != rows:
        sys.exit(f"{target.address} has {found} rows, not {rows}")


def rerun(costs: Costs, store: str, files: int) -> Run:
    folder = costs.folder / f"{files}-files"
    folder.mkdir(exist_ok=True)
    for number in range(files):
        (folder / f"{number:06}.csv").write_text(f"id\n{number}\n")
    with costs.empty(store) as target:
        command = costs.importing(folder, target, "--once")
        run(*command)
        done = costs.repeated(command)
        expect_rows(target, files)
    return done


def sparse(costs: Costs, store: str, keys: int) -> Run:
    path, rows, chance = costs.folder / "sparse.jsonl", costs.scaled(SPARSE_ROWS), random.Random(keys)
    records = ({f"k{key}": row for key in chance.sample(range(keys), KEYS_A_ROW)} for row in range(rows))
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return costs.into_new_tables(store, path, rows)


def refused(costs: Costs, store: str, bad_rows: int) -> Run:
    path, rows = costs.folder / "checked.csv", bad_rows * REFUSED_GAP
    bad = set(random.Random(rows).sample(range(rows), bad_rows))
    path.write_text("id,quantity\n" + "".join(f"{row},{int(row not in bad)}\n" for row in range(rows)))
    create = f"CREATE TABLE {TABLE} (id bigint, quantity bigint CHECK (quantity > 0))"
    return costs.into_new_tables(store, path, rows - bad_rows, "--on-error", "skip", create=create)


def small_upsert(costs: Costs, store: str, rows: int) -> Run:
    """It changes rows with neighbouring keys, in the middle of the table."""
    path, by_id, runs = costs.folder / "changes.csv", ("--mode", "upsert", "--on", "id"), []
    with costs.empty(store) as target:
        run(*costs.command(costs.generate("orders.parquet", ORDER_COLUMNS, rows), target, *by_id))
        ids = range(rows // 2, rows)[:UPSERTED_ROWS]
        for quantity in range(-costs.rounds, 0):
            path.write_text("id,quantity\n" + "".join(f"{id},{quantity}\n" for id in ids))
            runs.append(run(*costs.importing(path, target, *by_id)))
        found = target.query(f"SELECT count(*), count(*) FILTER (WHERE quantity = -1) FROM {TABLE}")
        if found != [(rows, len(ids))]:
            sys.exit(f"{store} has {found} rows and changed rows, not {rows} and {len(ids)}")
    return median(runs)


def listing(costs: Costs, store: str, receipts: int) -> Run:
    """A SQL store gets copies of one import's receipt, since so many imports would take minutes."""
    path, imports = costs.folder / "row.csv", receipts if store == DELTA else 1
    path.write_text("id\n1\n")
    with costs.empty(store) as target:
        for _ in range(imports):
            run(*costs.importing(path, target))
        if store != DELTA:
            table = f"{'_weirgate.' if store == POSTGRES else ''}_weirgate_receipts"
            target.query(
                f"WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {receipts}) "
                f"INSERT INTO {table} SELECT job || n, part, committed_at || n, receipt FROM {table}, copies"
            )
        command: Command = [costs.binary, "jobs", "list", "--store", target.address, f"--limit={LISTED}", "--json"]
        if (found := len(json.loads(run(*command).output)["jobs"])) != min(LISTED, receipts):
            sys.exit(f"{store} lists {found} of its {receipts} jobs")
        return costs.repeated(command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="a release build of weirgate")
    parser.add_argument("--postgres", metavar="URL", required=True, help="a server, as a role that may make databases")
    parser.add_argument("--scale", type=float, default=1, help="of the files, rows and receipts (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the median of (%(default)s)")
    parser.add_argument("--only-upserts", action="store_true", help="skip the other jobs")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    print_header("Job", "Store", "Size", "Time", "At ten times the size", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        costs = Costs(options, Path(scratch))
        for store in costs.stores:
            rows = costs.scaled(DELTA_TABLE_ROWS if store == DELTA else TABLE_ROWS)
            costs.compare(f"An upsert of {UPSERTED_ROWS} rows", store, rows, "stored rows", small_upsert)
        if options.only_upserts:
            return
        for store in costs.stores:
            costs.compare("A rerun of `--once`", store, costs.scaled(FILES), "files", rerun)
        costs.compare(f"{costs.scaled(SPARSE_ROWS):,} rows of sparse JSON", POSTGRES, KEYS, "keys", sparse)
        for store in SQLITE, POSTGRES:
            title = f"A `CHECK` refuses one row in {REFUSED_GAP}"
            costs.compare(title, store, costs.scaled(CHECKED_ROWS // REFUSED_GAP), "refused rows", refused)
        for store in costs.stores:
            receipts = costs.scaled(DELTA_COMMITS if store == DELTA else RECEIPTS)
            costs.compare("`jobs list`", store, receipts, "receipts", listing)


if __name__ == "__main__":
    main()
