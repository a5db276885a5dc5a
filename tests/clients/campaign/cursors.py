"""A trial of `--cursor`. It has no key, so only the checkpoint keeps a rerun from doubling rows."""

from conftest import Sqlite

from .commands import CommandTrial


class CursorTrial(CommandTrial):
    def fill_source(self, rows):
        """PostgreSQL is its own source, so that faults strike the reading too."""
        if self.store == "postgres":
            source, self.source_url = self.site.client, self.site.url
        else:
            source = Sqlite(self.folder / "source.db")
            self.source_url = source.url
        source.sql("create table if not exists arrivals (id bigint primary key, zip text, item text)")
        changes = "on conflict (id) do update set zip = excluded.zip, item = excluded.item"
        source.sql(f"insert into arrivals values {', '.join(map(repr, rows))} {changes}")

    def load_before(self, table):
        self.fill_source(self.before)
        self.undisturbed(self.attempt)

    def prepare(self):
        super().prepare()
        self.fill_source(self.rows)

    def attempt(self):
        source = self.source_url, "--source-table", "arrivals", "--cursor", "id"
        target = "--store", self.site.url, "--table", "orders", "--mode", self.work.mode
        return self.launch("import", *source, *target, "--batch-rows", 100, *self.work.flags)

    def report(self, process):
        """A run that found nothing new counts as skipped."""
        report = super().report(process)
        if report["status"] == "committed":
            (table,) = report["tables"]
            if table["rows"] == table["unchanged"]:
                return report | {"status": "skipped"}
        return report
