//! Delta tables as the planner sees them, and the receipts in their logs.
//!
//! A lasting key, a loaded file and the last overwrite are each a `txn` action whose version is
//! that of its commit. A `txn` outlives its log entry, since the log's checkpoints keep it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::{
    client::{DeltaClient, LOG},
    keys,
    ledger::{
        CLEARED, CREATED, FORGOTTEN, HISTORY_KEY, MIGRATION, application, file_applications,
        position_applications, records_in,
    },
    read, rewrite, statements,
    table::TableVersion,
    types, values,
};
use crate::{
    error::{Result, error, fail},
    phrase::option,
    schema::{Change, TableName, names},
    spec::{Mode, Receipt},
    store::{
        Advance, Batches, Catalog, CheckpointName, KeyUse, OWN_PREFIX, Position, Selection,
        StoredTable, TableWrite,
        by_table::{self, CommitRecord},
        loaded::{FilePlace, LoadedFile},
        migrations::Applied,
    },
};

/// How far a commit's time may lie before its job's id was made, on another clock.
const CLOCK_SKEW_MILLIS: u64 = 3_600_000;

/// Each table is read once, and stays as it was then.
pub(super) struct DeltaCatalog {
    client: Arc<DeltaClient>,
    tables: HashMap<String, Option<Arc<TableVersion>>>,
}

impl DeltaCatalog {
    pub fn new(client: Arc<DeltaClient>) -> Self {
        Self {
            client,
            tables: HashMap::new(),
        }
    }

    pub async fn table(&mut self, name: &str) -> Result<Option<Arc<TableVersion>>> {
        if !self.tables.contains_key(name) {
            let table = TableVersion::open(self.client.clone(), name).await?;
            self.tables.insert(name.to_owned(), table.map(Arc::new));
        }
        Ok(self.tables[name].clone())
    }

    pub async fn existing(&mut self, name: &TableName) -> Result<Arc<TableVersion>> {
        let table = self.table(&name.name).await?;
        table.ok_or_else(|| error!(NotFound, "there is no table {name}"))
    }

    /// Refuses a write that would change some rows of a table which allows no such thing.
    pub async fn check_may_rewrite(&mut self, write: &TableWrite) -> Result<()> {
        if rewrite::is_needed(write)
            && !write.replaces_rows()
            && let Some(table) = self.table(&write.name.name).await?
            && let Some(why) = table.why_rows_are_fixed()
        {
            let name = &write.name;
            fail!(
                StoreRefused,
                "rows of table {name} cannot be changed or deleted: {why}"
            );
        }
        Ok(())
    }

    /// Users' tables, in order of name.
    async fn all(&mut self) -> Result<Vec<Arc<TableVersion>>> {
        let mut folders = self.client.folders().await?;
        folders.retain(|name| !name.starts_with(OWN_PREFIX));
        folders.sort();
        let mut all = Vec::new();
        for name in folders {
            if let Some(table) = self.table(&name).await? {
                all.push(table);
            }
        }
        Ok(all)
    }

    async fn version_of(&mut self, table: &str, application: &str) -> Result<Option<i64>> {
        let Some(table) = self.table(table).await? else {
            return Ok(None);
        };
        table.version_of(application).await
    }

    /// Whether the mark was committed since the table's rows were last replaced.
    async fn has_mark(&mut self, table: &TableName, mark: &str) -> Result<bool> {
        let loaded = self
            .version_of(&table.name, &application("content", mark))
            .await?;
        Ok(loaded > Some(FORGOTTEN) && loaded >= self.version_of(&table.name, CLEARED).await?)
    }

    pub async fn positions(
        &mut self,
        checkpoint: &CheckpointName,
        parts: &[i32],
    ) -> Result<BTreeMap<i32, Position>> {
        let table = &checkpoint.table.name;
        let mut positions = BTreeMap::new();
        for part in parts {
            let [first, second] = position_applications(&checkpoint.source, *part);
            if let Some(first) = self.version_of(table, &first).await? {
                let second = self.version_of(table, &second).await?.unwrap_or_default();
                positions.insert(*part, Position([first, second]));
            }
        }
        Ok(positions)
    }

    /// The first part that does not stand where its step begins.
    pub async fn moved_part(&mut self, advance: &Advance) -> Result<Option<i32>> {
        let parts = Vec::from_iter(advance.steps.iter().map(|step| step.part));
        let stored = self.positions(&advance.checkpoint, &parts).await?;
        let mut steps = advance.steps.iter();
        let moved = steps.find(|step| stored.get(&step.part) != step.from.as_ref());
        Ok(moved.map(|step| step.part))
    }

    /// The comparison of a checkpoint's compare-and-set. A commit that relies on the comparison
    /// fails if the log has grown meanwhile.
    pub async fn check_steps(&mut self, advance: &Advance) -> Result<()> {
        match self.moved_part(advance).await? {
            Some(part) => Err(advance.overtaken(part)),
            None => Ok(()),
        }
    }

    /// Other tools take a folder that holds a log for one table, and `VACUUM` deletes all else
    /// in that folder.
    async fn check_new_table(&mut self, name: &str) -> Result<()> {
        if name.eq_ignore_ascii_case(LOG) {
            fail!(
                Usage,
                [
                    "a table named {LOG} would make the whole lake look like one table; ",
                    "choose another name with ",
                    option("table")
                ]
            );
        }
        if self.table(name).await?.is_none() && self.client.is_a_table().await? {
            fail!(
                Usage,
                [
                    "the store's folder is itself a Delta table; give the folder above it to ",
                    option("store"),
                    ", and its name to ",
                    option("table")
                ]
            );
        }
        Ok(())
    }
}

/// Where a commit stands among those of all tables. The order of the fields is the sort order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CommitOrder {
    millis: u64,
    committed_at: Option<DateTime<Utc>>,
    table: usize,
    version: u64,
}

/// Merges the tables' logs from their ends, so that a table with only old commits costs one read.
async fn latest_receipts(
    tables: &[Arc<TableVersion>],
    job: Option<&str>,
    limit: usize,
) -> Result<Vec<Receipt>> {
    let job_time = job.and_then(|job| uuid::Uuid::try_parse(job).ok()?.get_timestamp());
    let job_millis = job_time.map_or(0, |time| time.to_unix().0 * 1000);
    let now = Utc::now();
    let is_wanted = |receipt: &Receipt| {
        job.is_none_or(|job| receipt.report.job == job)
            && receipt.expires_at.is_none_or(|end| end > now)
    };
    let latest_versions = tables.iter().map(|table| table.version);
    let mut unread = Vec::from_iter(latest_versions.enumerate());
    // For each table, the latest commit that is not yet merged.
    let mut heads = BTreeMap::new();
    let mut receipts = Vec::new();
    let mut distinct = HashSet::new();
    while distinct.len() < limit {
        for (table, version) in std::mem::take(&mut unread) {
            let Some(mut info) = tables[table].commit_info(version).await? else {
                continue;
            };
            let records = records_in(&mut info)?.into_iter();
            let of_commit = Vec::from_iter(records.filter_map(|record| record.receipt));
            let order = CommitOrder {
                millis: info["timestamp"].as_u64().unwrap_or(u64::MAX),
                committed_at: of_commit.first().map(|receipt| receipt.committed_at),
                table,
                version,
            };
            heads.insert(order, of_commit);
        }
        let Some((latest, of_commit)) = heads.pop_last() else {
            break;
        };
        for receipt in of_commit.into_iter().rev().filter(is_wanted) {
            distinct.insert((receipt.report.job.clone(), receipt.part));
            receipts.push(receipt);
        }
        if latest.version > 0 && latest.millis.saturating_add(CLOCK_SKEW_MILLIS) >= job_millis {
            unread.push((latest.table, latest.version - 1));
        }
    }
    Ok(by_table::latest(receipts, limit))
}

#[async_trait]
impl Catalog for DeltaCatalog {
    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        let name = table.plain();
        let folders = self.client.folders().await?;
        let existing = names::position(folders.iter().map(String::as_str), &name)
            .map(|at| folders[at].clone());
        let is_unsafe = name.starts_with('.')
            || name.len() > 255
            || name.contains(|c: char| c.is_control() || "/\\".contains(c));
        if is_unsafe || (existing.is_none() && name.contains('%')) {
            fail!(
                Usage,
                [
                    "{name:?} cannot be a Delta table's folder; ",
                    "choose a name without /, \\, % or a leading dot with ",
                    option("table")
                ]
            );
        }
        Ok(TableName::bare(existing.unwrap_or(name)))
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<StoredTable>> {
        let Some(table) = self.table(&name.name).await? else {
            return Ok(None);
        };
        let mut columns = Vec::from_iter(table.fields()?.iter().map(types::stored));
        let partition_by = table.metadata().partition_columns().to_vec();
        let mut refusals = Vec::new();
        if let Some(why) = table.protocol.why_unwritable(&table.usage) {
            refusals.push((None, why.into()));
        }
        if table.usage.is_on("delta.appendOnly") {
            refusals.push((Some(Mode::Overwrite), "it is append-only".into()));
        }
        for column in &columns {
            if partition_by.contains(&column.name)
                && let Err(cause) = statements::check_partition(&column.name, column.ty)
            {
                refusals.push((None, cause.into()));
            }
        }
        let ours = table.property(CREATED).is_some();
        let can_rewrite = table.why_rows_are_fixed().is_none()
            && columns
                .iter()
                .all(|column| types::in_files(column).is_some());
        for column in &mut columns {
            // Format version 1 marks no column as inferred, and so any of its tables' may be.
            column.is_fixed =
                !column.inferred || !can_rewrite || partition_by.contains(&column.name);
            column.inferred |= ours;
        }
        Ok(Some(StoredTable {
            columns,
            ours,
            history_key: table
                .property(HISTORY_KEY)
                .and_then(|names| serde_json::from_str(names).ok()),
            partition_by,
            refusals,
            ..StoredTable::new(name.clone())
        }))
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        let tables = self.all().await?;
        let names = tables
            .iter()
            .map(|table| TableName::bare(table.name.clone()));
        Ok(names.map(|name| (name, false)).collect())
    }

    async fn statements(&mut self, table: &TableName, changes: &[Change]) -> Result<Vec<String>> {
        if changes
            .iter()
            .any(|change| matches!(change, Change::CreateTable { .. }))
        {
            self.check_new_table(&table.name).await?;
        }
        changes
            .iter()
            .map(|change| statements::statement(&table.name, change))
            .collect()
    }

    async fn key_use(&mut self, name: &TableName, key: &str) -> Result<Option<KeyUse>> {
        let Some(table) = self.table(&name.name).await? else {
            return Ok(None);
        };
        let Some(version) = keys::versions(table.clone(), &[key]).await?.pop().flatten() else {
            return Ok(None);
        };
        let info = table.commit_info(version).await?;
        let mut records = records_in(&mut info.unwrap_or_default())?.into_iter();
        let record = records.find(|record| record.key.as_deref() == Some(key));
        match record.and_then(CommitRecord::into_key_use) {
            Some(used) => Ok(Some(used)),
            None => fail!(
                KeyConflict,
                "the key {key:?} was used on table {name} in version {version}, whose receipt has \
                 left the log, so the content cannot be compared; nothing was stored"
            ),
        }
    }

    async fn known_marks(
        &mut self,
        table: &TableName,
        marks: &[String],
    ) -> Result<HashSet<String>> {
        let mut known = HashSet::new();
        for mark in marks {
            if self.has_mark(table, mark).await? {
                known.insert(mark.clone());
            }
        }
        Ok(known)
    }

    async fn loaded_files(
        &mut self,
        table: &TableName,
        places: &[FilePlace],
    ) -> Result<HashMap<FilePlace, LoadedFile>> {
        let mut files = HashMap::new();
        for place in places {
            if self.has_mark(table, place.prefix()).await? {
                let [size, digest] = file_applications(place);
                if let Some(size) = self.version_of(&table.name, &size).await?
                    && let Some(digest) = self.version_of(&table.name, &digest).await?
                {
                    files.insert(place.clone(), LoadedFile { size, digest });
                }
            }
        }
        Ok(files)
    }

    async fn receipts(&mut self, job: Option<&str>, limit: usize) -> Result<Vec<Receipt>> {
        latest_receipts(&self.all().await?, job, limit).await
    }

    async fn migrations(&mut self) -> Result<Vec<Applied>> {
        let mut applied: Vec<Applied> = Vec::new();
        for table in self.all().await? {
            let name = &table.name;
            let unreadable = |cause| {
                error!(
                    StoreRefused,
                    "table {name}: its note of a migration cannot be read ({cause})"
                )
            };
            for (property, note) in table.metadata().configuration() {
                if property.starts_with(MIGRATION) {
                    applied.push(serde_json::from_str(note).map_err(unreadable)?);
                }
            }
        }
        applied.sort_by_key(|applied| applied.number);
        Ok(applied)
    }

    async fn read(&mut self, selection: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        let Selection::Table(stored) = selection else {
            fail!(Usage, "Delta has no SQL of its own; name a table")
        };
        read::read(stored, &self.existing(&stored.name).await?).await
    }

    async fn exceeds_float(&mut self, table: &TableName, column: &str) -> Result<bool> {
        values::exceeds_float(&self.existing(table).await?, column).await
    }

    async fn has_values(&mut self, table: &TableName, column: &str) -> Result<bool> {
        values::has_values(&self.existing(table).await?, column).await
    }
}
