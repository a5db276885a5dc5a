//! A store in memory, written against the traits alone. It shows that they say all that a store
//! must do.
//!
//! A transaction holds the one write lock, works on a copy of the contents, and swaps the copy in
//! at its commit.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
};

use arrow::{
    array::{ArrayRef, RecordBatch, new_null_array},
    datatypes::{Schema, SchemaRef},
};
use async_trait::async_trait;
use futures::StreamExt;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::{Fixture, suite};
use crate::{
    Change, Column, Receipt, TableName,
    error::{Result, fail},
    store::{
        Abilities, Batches, Capabilities, Catalog, Changes, CheckpointName, Checkpoints, Commit,
        Encoded, GroupMember, GroupOutcome, KeyUse, Merges, PendingRows, Position, RowChanges,
        Selection, Store, StoreHandle, StoredColumn, StoredTable, Tables, Transaction, WritePlan,
        group::is_group_stale,
        migrations::{Applied, Migration},
        staleness::is_stale,
    },
};

suite!(
    in_memory,
    Fixture::of(StoreHandle::of(MemoryStore::default())),
    [changes, checkpoints]
);

/// By a column's name, its value as an array of one.
type Row = HashMap<String, ArrayRef>;

#[derive(Clone)]
struct MemoryTable {
    definition: StoredTable,
    rows: Vec<Row>,
    marks: HashSet<String>,
    /// By the source's name.
    checkpoints: HashMap<String, BTreeMap<i32, Position>>,
}

#[derive(Clone, Default)]
struct Contents {
    tables: BTreeMap<TableName, MemoryTable>,
    keys: HashMap<(TableName, String), KeyUse>,
    receipts: Vec<Receipt>,
}

#[derive(Default)]
struct MemoryStore {
    committed: Arc<Mutex<Contents>>,
    write_lock: Arc<tokio::sync::Mutex<()>>,
}

struct MemoryTransaction {
    plan: Arc<WritePlan>,
    contents: Contents,
    committed: Arc<Mutex<Contents>>,
    counts: HashMap<usize, RowChanges>,
    _write_lock: OwnedMutexGuard<()>,
}

fn column_for(column: &Column) -> StoredColumn {
    StoredColumn::new(&column.name, column.ty, column.ty)
}

impl MemoryStore {
    async fn open(&self, plan: Arc<WritePlan>) -> Result<Option<Box<MemoryTransaction>>> {
        let write_lock = self.write_lock.clone().lock_owned().await;
        let mut contents = self.snapshot();
        for claim in &plan.claims {
            if contents.key_use(&claim.table, &claim.key).await?.is_some() {
                return Ok(None);
            }
        }
        for table in &plan.tables {
            if is_stale(table, &mut contents).await? {
                return Ok(None);
            }
            for change in &table.changes {
                contents.change(&table.name, change);
            }
            if table.apply.clears() {
                contents.table(&table.name).rows.clear();
                contents.table(&table.name).marks.clear();
            }
        }
        if let Some(advance) = &plan.advance {
            let CheckpointName { table, source } = &advance.checkpoint;
            let positions = contents
                .table(table)
                .checkpoints
                .entry(source.clone())
                .or_default();
            for step in &advance.steps {
                if positions.insert(step.part, step.to) != step.from {
                    return Err(advance.overtaken(step.part));
                }
            }
        }
        Ok(Some(Box::new(MemoryTransaction {
            plan,
            contents,
            committed: self.committed.clone(),
            counts: HashMap::new(),
            _write_lock: write_lock,
        })))
    }

    fn snapshot(&self) -> Contents {
        self.committed.lock().unwrap().clone()
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn name(&self) -> &str {
        "memory:"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            abilities: Abilities::NONE
                .with_tables::<MemoryTransaction>()
                .with_merges::<MemoryTransaction>(),
            several_tables: true,
            transactional_ddl: true,
            atomic_receipt: true,
            ..Capabilities::LEAST
        }
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        column_for(column)
    }

    fn encode(&self, _: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        Ok(Encoded::Batch(batch.clone()))
    }

    async fn catalog(&self) -> Result<Box<dyn Catalog>> {
        Ok(Box::new(self.snapshot()))
    }

    async fn begin(&self, plan: Arc<WritePlan>) -> Result<Option<Box<dyn Transaction>>> {
        Ok(self.open(plan).await?.map(|open| open as _))
    }

    async fn commit_group(
        &self,
        members: &mut [GroupMember],
        _: &CancellationToken,
    ) -> Result<GroupOutcome> {
        let _write_lock = self.write_lock.lock().await;
        let mut contents = self.snapshot();
        if is_group_stale(members, &mut contents).await? {
            return Ok(GroupOutcome::Stale);
        }
        // Each member is a transaction of its own on a copy of the store.
        let copy = Self::default();
        *copy.committed.lock().unwrap() = contents;
        let mut overtaken = Vec::new();
        for (position, member) in members.iter_mut().enumerate() {
            match copy.open(Arc::new(member.plan.clone())).await {
                Ok(Some(transaction)) => transaction.run(member).await?,
                Ok(None) | Err(_) => overtaken.push(position),
            }
        }
        if !overtaken.is_empty() {
            return Ok(GroupOutcome::Overtaken(overtaken));
        }
        *self.committed.lock().unwrap() = copy.snapshot();
        Ok(GroupOutcome::Committed)
    }

    async fn forget_expired(&self, _: &TableName) -> Result<()> {
        let _write_lock = self.write_lock.lock().await;
        let lives = |receipt: &Receipt| {
            receipt
                .expires_at
                .is_none_or(|end| end > chrono::Utc::now())
        };
        let mut contents = self.committed.lock().unwrap();
        contents.keys.retain(|_, used| lives(&used.receipt));
        contents.receipts.retain(lives);
        Ok(())
    }

    async fn migrate(&self, _: &Migration) -> Result<bool> {
        fail!(Usage, "a store in memory takes no migration files")
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}

#[async_trait]
impl Checkpoints for MemoryStore {
    async fn positions(
        &self,
        checkpoint: &CheckpointName,
        _: &[i32],
    ) -> Result<BTreeMap<i32, Position>> {
        let table = self.snapshot().tables.remove(&checkpoint.table);
        Ok(table
            .and_then(|mut table| table.checkpoints.remove(&checkpoint.source))
            .unwrap_or_default())
    }
}

impl Contents {
    fn table(&mut self, name: &TableName) -> &mut MemoryTable {
        self.tables.get_mut(name).unwrap()
    }

    fn change(&mut self, name: &TableName, change: &Change) {
        match change {
            Change::DropTable => drop(self.tables.remove(name)),
            Change::CreateTable { columns, .. } => {
                let definition = StoredTable {
                    columns: columns.iter().map(column_for).collect(),
                    ours: true,
                    ..StoredTable::new(name.clone())
                };
                let table = MemoryTable {
                    definition,
                    rows: Vec::new(),
                    marks: HashSet::new(),
                    checkpoints: HashMap::new(),
                };
                self.tables.insert(name.clone(), table);
            }
            Change::AddColumn { column } => {
                self.table(name).definition.columns.push(column_for(column))
            }
            Change::WidenColumn { .. } | Change::AddIndex { .. } => {
                panic!("the capabilities rule out {change:?}")
            }
        }
    }
}

#[async_trait]
impl Catalog for Contents {
    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        Ok(table.clone())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<StoredTable>> {
        Ok(self.tables.get(table).map(|table| table.definition.clone()))
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        Ok(self
            .tables
            .keys()
            .map(|name| (name.clone(), false))
            .collect())
    }

    async fn statements(&mut self, _: &TableName, changes: &[Change]) -> Result<Vec<String>> {
        Ok(changes.iter().map(|change| format!("{change:?}")).collect())
    }

    async fn key_use(&mut self, table: &TableName, key: &str) -> Result<Option<KeyUse>> {
        Ok(self.keys.get(&(table.clone(), key.to_owned())).cloned())
    }

    async fn known_marks(
        &mut self,
        table: &TableName,
        marks: &[String],
    ) -> Result<HashSet<String>> {
        let known = &self.table(table).marks;
        Ok(marks
            .iter()
            .filter(|mark| known.contains(*mark))
            .cloned()
            .collect())
    }

    async fn receipts(&mut self, job: Option<&str>, limit: usize) -> Result<Vec<Receipt>> {
        let of_job = self
            .receipts
            .iter()
            .filter(|receipt| job.is_none_or(|job| receipt.report.job == job));
        Ok(of_job.rev().take(limit).cloned().collect())
    }

    async fn migrations(&mut self) -> Result<Vec<Applied>> {
        Ok(Vec::new())
    }

    async fn read(&mut self, selection: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        let Selection::Table(table) = selection else {
            fail!(Usage, "a store in memory runs no queries")
        };
        let fields = table
            .columns
            .iter()
            .map(|column| column.ty.field(&column.name));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let mut batches = Vec::new();
        for row in &self.table(&table.name).rows {
            let values = schema.fields().iter().map(|field| {
                row.get(field.name())
                    .cloned()
                    .unwrap_or_else(|| new_null_array(field.data_type(), 1))
            });
            batches.push(Ok(RecordBatch::try_new(schema.clone(), values.collect())?));
        }
        Ok((schema, futures::stream::iter(batches).boxed()))
    }
}

impl MemoryTransaction {
    async fn run(mut self: Box<Self>, member: &mut GroupMember) -> Result<()> {
        for write in &member.writes {
            match write.rows.clone() {
                PendingRows::Whole(rows) => self.write(write.table, rows).await?,
                PendingRows::Changed(changes) => self.change(write.table, changes).await?,
            }
        }
        for (table, counts) in &self.counts {
            member.count_merged(*table, *counts);
        }
        let commit = member.commit.clone();
        member.commit.receipt = self.commit(commit, CancellationToken::new()).await?;
        Ok(())
    }
}

#[async_trait]
impl Tables for MemoryTransaction {
    async fn write(&mut self, table: usize, rows: Encoded) -> Result<()> {
        let changes = Changes {
            rows: rows.into_batch()?,
            deleted: None,
            absent: Vec::new(),
            identities: Vec::new(),
        };
        self.change(table, changes).await
    }
}

#[async_trait]
impl Merges for MemoryTransaction {
    async fn change(&mut self, table: usize, changes: Changes) -> Result<()> {
        let write = &self.plan.tables[table];
        let stored = &mut self.contents.table(&write.name).rows;
        for at in 0..changes.rows.num_rows() {
            let mut row = Row::new();
            for (position, column) in write.columns.iter().enumerate() {
                let is_absent = changes
                    .absent
                    .iter()
                    .any(|(absent, rows)| *absent == position && rows.value(at));
                if !is_absent {
                    row.insert(
                        column.name.clone(),
                        changes.rows.column(position).slice(at, 1),
                    );
                }
            }
            let has_key = |other: &Row| {
                write
                    .key
                    .iter()
                    .map(|key| &write.columns[*key].name)
                    .all(|name| other.get(name) == row.get(name))
            };
            let found = if write.apply.merges() {
                stored.iter().position(has_key)
            } else {
                None
            };
            if write.apply.merges() && !changes.deletes(at) {
                let counts = self.counts.entry(table).or_default();
                let is_same =
                    |old: &Row| row.iter().all(|(name, value)| old.get(name) == Some(value));
                match found {
                    None => counts.inserted += 1,
                    Some(found) if is_same(&stored[found]) => counts.unchanged += 1,
                    Some(_) => counts.updated += 1,
                }
            }
            match (found, changes.deletes(at)) {
                (Some(found), true) => drop(stored.remove(found)),
                (Some(found), false) => stored[found].extend(row),
                (None, true) => {}
                (None, false) => stored.push(row),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Transaction for MemoryTransaction {
    async fn commit(mut self: Box<Self>, commit: Commit, _: CancellationToken) -> Result<Receipt> {
        let Commit {
            mut receipt,
            provenance,
        } = commit;
        self.plan.date(&mut receipt, chrono::Utc::now());
        for claim in &self.plan.claims {
            let fingerprint = provenance
                .get(&claim.table)
                .and_then(|from| from.fingerprint.clone());
            let used = KeyUse {
                mode: claim.mode.to_string(),
                fingerprint,
                receipt: receipt.clone(),
            };
            self.contents
                .keys
                .insert((claim.table.clone(), claim.key.clone()), used);
        }
        for (table, from) in provenance {
            self.contents.table(&table).marks.extend(from.contents);
        }
        self.contents.receipts.push(receipt.clone());
        *self.committed.lock().unwrap() = self.contents;
        Ok(receipt)
    }

    async fn abort(self: Box<Self>) {}
}
