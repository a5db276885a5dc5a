//! What the store's records say has been done already: under a key, for `--once`, or by a cursor.

use super::{Preflight, once};
use crate::{
    error::{Result, fail},
    phrase::{option, phrase},
    pipeline::{CursorMove, RowSource, fingerprint::Fingerprint},
    planner::Snapshot,
    schema::TableName,
    spec::{ColumnReport, Mode, Report, Status, TableReport},
    store::{Catalog, KeyUse, StoredTable},
};

/// One of an entry's tables.
struct EntryTable<'a> {
    asked: TableName,
    /// The store's own name for it.
    name: &'a TableName,
    stored: Option<&'a StoredTable>,
}

impl EntryTable<'_> {
    fn report(&self) -> TableReport {
        let columns = self.stored.iter().flat_map(|table| &table.columns);
        let columns = columns.map(|column| ColumnReport::new(&column.name, column.ty));
        TableReport {
            name: self.asked.plain(),
            columns: columns.collect(),
            ..TableReport::default()
        }
    }
}

/// Refuses a key that was used for another import, so that a corrected file or option is never
/// waved through as done.
fn check_same_import(
    key: &str,
    table: &TableName,
    used: &KeyUse,
    mode: Mode,
    now: &Fingerprint,
) -> Result<()> {
    let difference = used
        .fingerprint
        .as_deref()
        .and_then(|then| now.difference_from(then));
    let how = match difference {
        _ if used.mode != mode.to_string() => phrase!["with ", option("mode").set_to(&used.mode)],
        Some(difference) => difference.into(),
        None => return Ok(()),
    };
    let job = &used.receipt.report.job;
    let time = used.receipt.committed_at.format("%FT%TZ");
    fail!(
        KeyConflict,
        [
            "the key {key:?} was used on table {table} ",
            how,
            ", by job {job} at {time}; nothing was stored, so pass a new ",
            option("key")
        ]
    )
}

/// The source was read from the checkpoint as it was then, so no new plan could mend these.
async fn check_cursor(
    cursor: &CursorMove,
    catalog: &mut dyn Catalog,
    tables: &[EntryTable<'_>],
) -> Result<()> {
    let name = &cursor.table;
    if tables.first().is_some_and(|table| table.name != name) {
        fail!(
            Usage,
            [
                "with a ",
                option("cursor"),
                ", name the table with ",
                option("table"),
                " and not in the schema"
            ]
        );
    }
    if cursor.is_overtaken(catalog).await? {
        fail!(
            Conflict,
            "another import moved the checkpoint of table {name} meanwhile; nothing was stored, so run this one again"
        );
    }
    Ok(())
}

impl Preflight {
    /// Drops the entries and files that are done. True if any were, since the evidence then covers
    /// too much.
    pub async fn drop_finished_loads(
        &mut self,
        catalog: &mut dyn Catalog,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let mut dropped_any = false;
        for index in (0..self.loads.len()).rev() {
            let found = |asked: TableName| {
                let (name, stored) = snapshot.tables.get(&asked)?;
                Some(EntryTable {
                    asked,
                    name,
                    stored: stored.as_ref(),
                })
            };
            let tables = Vec::from_iter(
                self.tables_of(index, snapshot)?
                    .into_iter()
                    .filter_map(found),
            );
            let mut is_done = self.is_committed(index, catalog, &tables).await?;
            if is_done && tables.iter().all(|table| table.stored.is_none()) {
                self.notices.push(phrase![
                    "the table was dropped after this key was committed; a new ",
                    option("key"),
                    " loads it again"
                ]);
            }
            if !is_done && let Some(cursor) = &self.loads[index].cursor {
                check_cursor(cursor, catalog, &tables).await?;
            }
            if !is_done && self.loads[index].intent.writing.once {
                dropped_any |= self.drop_loaded_files(index, catalog, &tables).await?;
            }
            if !is_done && self.loads[index].intent.writing.may_have_no_files {
                is_done = matches!(&self.loads[index].row_source, RowSource::Inputs(inputs) if inputs.is_empty());
                if is_done {
                    self.note_all_files_loaded(index, &tables);
                }
            }
            if is_done {
                self.loads[index].row_source.drain(&self.job).await?;
                self.loads.remove(index);
                self.profiles.remove(index);
                dropped_any = true;
            }
        }
        self.drop_unused_letters();
        Ok(dropped_any)
    }

    fn drop_unused_letters(&mut self) {
        for index in (0..self.loads.len()).rev() {
            let letters = &self.loads[index];
            let is_used = self.loads.iter().any(|load| letters.holds_letters_of(load));
            if letters.holds_letters && !is_used {
                self.loads.remove(index);
                self.profiles.remove(index);
            }
        }
    }

    /// True if less is left to load.
    async fn drop_loaded_files(
        &mut self,
        index: usize,
        catalog: &mut dyn Catalog,
        tables: &[EntryTable<'_>],
    ) -> Result<bool> {
        let existing = tables.iter().filter(|table| table.stored.is_some());
        let existing = Vec::from_iter(existing.map(|table| table.name));
        let dropped =
            once::drop_loaded(&self.job, &mut self.loads[index], catalog, &existing).await?;
        for notice in dropped.notices {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        Ok(dropped.is_less)
    }

    fn note_all_files_loaded(&mut self, index: usize, tables: &[EntryTable<'_>]) {
        self.notices.extend_from_slice(&self.loads[index].notices);
        self.earlier_reports.push(Report {
            job: self.job.id.to_string(),
            status: Status::Skipped,
            tables: tables.iter().map(EntryTable::report).collect(),
            ..Report::default()
        });
    }

    /// Whether the entry's key is committed. If only its first commits or tables are, the plan will
    /// resume after them.
    async fn is_committed(
        &mut self,
        index: usize,
        catalog: &mut dyn Catalog,
        tables: &[EntryTable<'_>],
    ) -> Result<bool> {
        let intent = self.loads[index].intent.clone();
        let Some(key) = &intent.writing.key else {
            return Ok(false);
        };
        let mut uses = Vec::new();
        for table in tables {
            if let Some(used) = catalog.key_use(table.name, key).await? {
                uses.push((table.name, used));
            }
        }
        if uses.is_empty() {
            return Ok(false);
        }
        // The rows are compared now, and may be needed again for the rest of the import.
        self.loads[index].spool(&self.job).await?;
        let fingerprint = self.loads[index].fingerprint(&self.job).await?;
        let commits_each_table = self
            .store
            .as_ref()
            .is_some_and(|store| !store.capabilities().several_tables);
        let lacks_tables = commits_each_table && uses.len() < tables.len();
        for (table, used) in uses {
            check_same_import(key, table, &used, intent.writing.mode, &fingerprint)?;
            if used.receipt.resume_after.is_some() {
                if intent.writing.transaction_rows.is_none() {
                    fail!(
                        KeyConflict,
                        [
                            "the import with the key {key:?} into {table} committed only a part; pass ",
                            option("transaction_rows"),
                            " to resume it"
                        ]
                    );
                }
                self.begun
                    .extend(tables.iter().map(|table| table.name.clone()));
                self.resumes = Some(used.receipt);
                return Ok(false);
            }
            if !lacks_tables {
                let entries = self.loads.iter().filter(|load| !load.holds_letters).count();
                if entries + self.queries.len() > 1 && self.loads[index].graph.is_none() {
                    self.notices.push(phrase!["the key {key:?} is committed for table {table}, so that entry stores nothing"]);
                }
                self.earlier_reports.push(used.receipt.report);
                return Ok(true);
            }
            self.begun.insert(table.clone());
            if self.committed_tables.insert(table.clone()) {
                self.notices.push(phrase!["the key {key:?} is committed for table {table}, so only the other tables are loaded"]);
            }
        }
        Ok(false)
    }

    /// Gives each query the store's name for its table, and drops those whose key is committed.
    pub async fn drop_finished_queries(
        &mut self,
        catalog: &mut dyn Catalog,
        snapshot: &Snapshot,
    ) -> Result<()> {
        for mut query in std::mem::take(&mut self.queries) {
            query.write.name = catalog.resolve(&snapshot.storable(&query.asked)?).await?;
            if let Some(key) = &query.key
                && let Some(used) = catalog.key_use(&query.write.name, key).await?
            {
                check_same_import(
                    key,
                    &query.write.name,
                    &used,
                    query.mode,
                    &query.fingerprint,
                )?;
                self.earlier_reports.push(used.receipt.report);
            } else {
                self.queries.push(query);
            }
        }
        Ok(())
    }

    /// The report of a job all of whose entries were done before.
    pub fn nothing_new(&mut self) -> Report {
        let reports = std::mem::take(&mut self.earlier_reports);
        let any_committed = reports
            .iter()
            .any(|report| report.status == Status::Committed);
        let mut reports = reports.into_iter().rev();
        let mut report = reports.next().unwrap_or_default();
        for table in reports.flat_map(|other| other.tables) {
            if report.tables.iter().all(|known| known.name != table.name) {
                report.tables.push(table);
            }
        }
        report.status = if any_committed {
            Status::AlreadyCommitted
        } else {
            Status::Skipped
        };
        report
    }
}
