//! The counts, bad rows and notices of one attempt, which become its report.

use std::{collections::BTreeSet, ops::Range, path::PathBuf, sync::Arc};

use indexmap::IndexMap;

use super::{
    Load, RefusedRow,
    converted::{ConvertedChunk, Fate, Standing, TableRows},
    notices::Notices,
    plan::{Plan, Purpose},
    rejects::{Publishing, Rejects},
};
use crate::{
    error::{BadRow, Error, ErrorKind, Result, excerpt},
    format::batches::raw_record,
    phrase::{Spelling, option, phrase},
    planner::{BadRowOptions, Layout},
    spec::{Failure, Report, TableReport},
    store::RowChanges,
    text::cells::Fault,
};

const KEPT_BAD_ROWS: usize = 1000;
const KEPT_RAW_BYTES: usize = 2000;
/// A store's reasons quote values, so there can be any number of different ones.
const KEPT_FAILURES: usize = 200;
/// Bad rows wait in memory until there are this many bytes of them.
const REJECTS_BUFFER_BYTES: usize = 64 << 10;

/// Where one entry is counted.
struct EntrySlot {
    /// Its tables' positions in the report.
    tables: Range<usize>,
    /// Its file's position among the rejects files, which entries may share.
    rejects: Option<usize>,
}

pub(super) struct Tally {
    plan: Arc<Plan>,
    spelling: Spelling,
    /// It has a table for each layout of each entry, in order.
    report: Report,
    entries: Vec<EntrySlot>,
    rejects: IndexMap<PathBuf, Rejects>,
    /// The positions of a graph's two tables, which bring notices of their own.
    graph_tables: Range<usize>,
    pub notices: Notices,
    /// The notices of NaNs that the store keeps as null. They are sorted, since their order depends
    /// on how chunks fall.
    pub lost_nan: BTreeSet<String>,
    /// The bad rows that go back to a followed source.
    pub refused: Vec<RefusedRow>,
    /// The skipped rows that are still to be stored as dead letters.
    pub letters: Vec<BadRow>,
}

/// The report that counting starts from. A resumed import goes on from that of its earlier commits.
fn first_report(job: uuid::Uuid, plan: &Plan) -> Report {
    let mut tables = Vec::from_iter(plan.tables().map(Layout::report));
    for table in &mut tables {
        if let Some(migrated) = plan.migrated.get(&table.name) {
            table.migration = Some(migrated.number);
            table.changes = migrated.changes.clone();
        }
    }
    let report = match &plan.resumes {
        Some(earlier) if earlier.report.tables.len() == tables.len() => earlier.report.clone(),
        _ => Report {
            tables,
            ..Report::default()
        },
    };
    Report {
        job: job.to_string(),
        notices: Vec::new(),
        ..report
    }
}

fn count_fates(
    table: &mut TableReport,
    chunk: &ConvertedChunk,
    rows: &TableRows,
    records: &Range<usize>,
) {
    for row in rows.rows_of(records) {
        let record = rows.record_of(row);
        match (chunk.fates[record], rows.standings.get(row)) {
            (Fate::Kept, _) if chunk.deletes(record) => table.deleted += 1,
            (Fate::Kept, None | Some(Standing::First)) => table.rows += 1,
            (Fate::Kept | Fate::Duplicate, _) => table.duplicates += 1,
            (Fate::Filtered, _) => table.filtered += 1,
            (Fate::Bad, _) => {}
        }
    }
}

impl Tally {
    pub fn new(job: uuid::Uuid, spelling: Spelling, plan: Arc<Plan>, loads: &[Load]) -> Self {
        let mut tally = Self {
            plan: plan.clone(),
            spelling,
            report: first_report(job, &plan),
            entries: Vec::new(),
            rejects: IndexMap::new(),
            graph_tables: 0..0,
            notices: Notices::default(),
            lost_nan: BTreeSet::new(),
            refused: Vec::new(),
            letters: Vec::new(),
        };
        for (load, layouts) in loads.iter().zip(&plan.layouts) {
            let first = tally.entries.last().map_or(0, |entry| entry.tables.end);

            tally.entries.push(EntrySlot {
                tables: first..first + layouts.len(),
                rejects: None,
            });
            tally.notices.extend(&load.notices);
            tally
                .notices
                .extend(layouts.iter().flat_map(|layout| &layout.notices));
        }
        tally
    }

    pub async fn open_rejects(&mut self, loads: &[Load]) -> Result<()> {
        for (at, load) in loads.iter().enumerate() {
            self.entries[at].rejects = self.rejects_of(load).await?;
        }
        Ok(())
    }

    async fn rejects_of(&mut self, load: &Load) -> Result<Option<usize>> {
        let options = &load.intent.bad_rows;
        let Some(path) = &options.rejects else {
            return Ok(None);
        };
        if self.plan.purpose.writes_nothing() {
            return Ok(None);
        }
        if !self.rejects.contains_key(path) {
            let publishing = match (load.intent.writing.transaction_rows, &self.plan.resumes) {
                (None, _) => Publishing::AtTheEnd,
                (Some(_), None) => Publishing::AsItGoes,
                (Some(_), Some(_)) => Publishing::Appending,
            };
            let rejects = Rejects::create(path, publishing, options.verbatim).await?;
            self.rejects.insert(path.clone(), rejects);
        }
        Ok(self.rejects.get_index_of(path))
    }

    pub fn table(&mut self, load: usize, layout: usize) -> Option<&mut TableReport> {
        self.report
            .tables
            .get_mut(self.entries[load].tables.start + layout)
    }

    /// Adds what the store has counted. Rows that are only inserted are counted as they pass.
    pub fn add_changes(&mut self, load: usize, layout: usize, counts: RowChanges) {
        let only_inserts = self.plan.layouts[load][layout].only_inserts();
        let Some(table) = self.table(load, layout) else {
            return;
        };
        table.deleted += counts.deleted;
        if !only_inserts {
            table.inserted += counts.inserted;
            table.updated += counts.updated;
            table.unchanged += counts.unchanged;
        }
    }

    pub fn bad_row(&self, chunk: &ConvertedChunk, record: usize, fault: &Fault) -> BadRow {
        let layout = self.plan.layouts[chunk.load].get(fault.table.unwrap_or(0));
        BadRow {
            source: chunk.origin.name.to_string(),
            line: chunk.records.line(record),
            table: layout
                .map(|layout| layout.shown.clone())
                .unwrap_or_default(),
            column: fault.column.as_ref().map(|(name, _)| name.clone()),
            value: fault.value.clone(),
            reason: fault.reason.spelt(self.spelling),
            raw: raw_record(&chunk.records, record),
        }
    }

    /// Counts records whose fates are final, and fails on a bad one that may not be skipped.
    pub fn count(
        &mut self,
        chunk: &ConvertedChunk,
        records: &Range<usize>,
        load: &Load,
    ) -> Result<()> {
        for (record, fault) in chunk.faults.range(records.clone()) {
            let row = self.bad_row(chunk, *record, fault);
            if load.takes_back_bad_rows() {
                // A batch of messages numbers its rows from 1.
                self.refused.push(RefusedRow {
                    row: row.line as usize - 1,
                    reason: row.fault(),
                });
                continue;
            }
            if let Some(file) = self.entries[chunk.load].rejects {
                self.rejects[file].add(&row, chunk.origin.header.as_deref())?;
            }
            if load.intent.bad_rows.dead_letters.is_some() && self.plan.purpose == Purpose::Import {
                self.letters.push(row.clone());
            }
            self.skip_or_fail(chunk.load, row, fault, &load.intent.bad_rows)?;
        }
        self.count_rows(chunk, records);
        Ok(())
    }

    fn skip_or_fail(
        &mut self,
        load: usize,
        mut row: BadRow,
        fault: &Fault,
        options: &BadRowOptions,
    ) -> Result<()> {
        row.raw = excerpt(row.raw.as_bytes(), KEPT_RAW_BYTES);
        if self.plan.purpose != Purpose::Preview {
            if !options.skips {
                // No other plan can make an unreadable row good, so it is not the kind that the
                // supervisor rechecks.
                let kind = if fault.table.is_some() {
                    ErrorKind::BadRow
                } else {
                    ErrorKind::Malformed
                };
                let remedy = phrase!["fix it or pass ", option("on_error").set_to("skip")];
                return Err(Error::for_row(kind, row, remedy));
            }
            if let Some(most) = options.max_errors
                && self.rejected(load) >= most
            {
                let remedy = phrase![
                    "that is more than {most} bad row(s); fix them or raise ",
                    option("max_errors")
                ];
                return Err(Error::for_row(ErrorKind::BadRow, row, remedy));
            }
        }
        if let Some(table) = self.table(load, fault.table.unwrap_or(0)) {
            table.rejected += 1;
        }
        self.add_failure(fault, &row);
        if self.report.bad_rows.len() < KEPT_BAD_ROWS {
            self.report.bad_rows.push(row);
        }
        Ok(())
    }

    /// An entry's bad rows so far. The tables of a graph count together.
    fn rejected(&self, load: usize) -> u64 {
        let tables = match self.plan.purpose {
            Purpose::Graph => &self.report.tables,
            _ => &self.report.tables[self.entries[load].tables.clone()],
        };
        tables.iter().map(|table| table.rejected).sum()
    }

    fn count_rows(&mut self, chunk: &ConvertedChunk, records: &Range<usize>) {
        let keeps_all = chunk.keeps_all(records);
        for rows in &chunk.tables {
            let only_inserts = self.plan.layouts[chunk.load][rows.layout].only_inserts();
            let Some(table) = self.table(chunk.load, rows.layout) else {
                continue;
            };
            if keeps_all {
                table.rows += rows.rows_of(records).len() as u64;
            } else {
                count_fates(table, chunk, rows, records);
            }
            if only_inserts {
                table.inserted = table.rows;
            }
        }
    }

    fn add_failure(&mut self, fault: &Fault, row: &BadRow) {
        let failures = &mut self.report.failures;
        let mut failure = Failure {
            table: row.table.clone(),
            column: row.column.clone(),
            ty: fault.column.as_ref().map(|(_, ty)| ty.to_string()),
            reason: row.reason.clone(),
            count: 1,
        };
        let are_alike = |a: &Failure, b: &Failure| {
            a.table == b.table && a.column == b.column && a.reason == b.reason
        };
        if failures.len() >= KEPT_FAILURES
            && !failures.iter().any(|known| are_alike(known, &failure))
        {
            failure = Failure {
                table: failure.table,
                reason: "other reasons".to_owned(),
                count: 1,
                ..Failure::default()
            };
        }
        match failures.iter_mut().find(|known| are_alike(known, &failure)) {
            Some(known) => known.count += 1,
            None => failures.push(failure),
        }
    }

    /// Takes over the counts of a graph's nodes and edges. `nodes` is the first of the graph's two
    /// entries.
    pub fn add_graph(&mut self, nodes: usize, written: Report) {
        let first = self.entries[nodes].tables.start;
        for (table, counted) in self
            .report
            .tables
            .iter_mut()
            .skip(first)
            .zip(written.tables)
        {
            table.rows = counted.rows;
            table.rejected = counted.rejected;
            table.filtered = counted.filtered;
            table.duplicates = counted.duplicates;
        }
        self.graph_tables = first..first + 2;
        self.notices.extend(written.notices);
        self.report.failures.extend(written.failures);
        self.report.bad_rows.extend(written.bad_rows);
        self.report.bad_rows.truncate(KEPT_BAD_ROWS);
        self.report.graph = written.graph;
    }

    pub async fn flush_full_rejects(&mut self) -> Result<()> {
        for rejects in self.rejects.values_mut() {
            if rejects.unwritten_bytes() >= REJECTS_BUFFER_BYTES {
                rejects.flush().await?;
            }
        }
        Ok(())
    }

    pub async fn flush_rejects(&mut self) -> Result<()> {
        for rejects in self.rejects.values_mut() {
            rejects.flush().await?;
        }
        Ok(())
    }

    pub async fn publish_rejects(&mut self) -> Result<()> {
        for rejects in std::mem::take(&mut self.rejects).into_values() {
            self.notices.extend(rejects.notice());
            rejects.publish().await?;
        }
        Ok(())
    }

    /// The report so far.
    pub fn report(&self) -> Report {
        Report {
            notices: self.all_notices(),
            ..self.report.clone()
        }
    }

    pub fn into_report(self) -> Report {
        Report {
            notices: self.all_notices(),
            ..self.report
        }
    }

    fn all_notices(&self) -> Vec<String> {
        let mut notices = self.notices.clone();
        notices.extend(&self.lost_nan);
        for (position, table) in self.report.tables.iter().enumerate() {
            if !self.graph_tables.contains(&position) {
                self.add_count_notices(table, &mut notices);
            }
        }
        self.spelling.of_all(notices.into_vec())
    }

    fn add_count_notices(&self, table: &TableReport, notices: &mut Notices) {
        let TableReport {
            name,
            rejected,
            duplicates,
            ..
        } = table;
        let is_foreseen = self.plan.purpose.writes_nothing();
        if *rejected > 0 {
            let fate = if is_foreseen { "due" } else { "left out" };
            let first = self.report.bad_rows.iter().find(|row| row.table == *name);
            let first = first
                .map(|row| format!(", the first at {row}"))
                .unwrap_or_default();
            notices.add(format!(
                "{rejected} bad row(s) of table {name} are {fate}{first}"
            ));
        }
        if *duplicates > 0 {
            let are = if is_foreseen { "would be" } else { "are" };
            notices.add(phrase![
                "{duplicates} row(s) of table {name} {are} left out or replaced, as ",
                option("on_duplicate"),
                " says"
            ]);
        }
    }
}
