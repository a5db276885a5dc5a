//! A [`Store`] for any [`Driver`].

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use chrono::Utc;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    catalog::SqlCatalog,
    driver::{AccessMode, AtOnce, Driver, IdentifiedBy},
    expiry_note::ExpiryNote,
    group,
    sets::SqlRehearsal,
    transaction::SqlTransaction,
};
use crate::{
    error::{ErrorKind, Result},
    schema::{Column, TableName},
    spec::{Maintenance, Receipt},
    store::{
        Abilities, Capabilities, Catalog, CheckpointName, Checkpoints, Encoded, GroupMember,
        GroupOutcome, Position, Rehearsal, Reshape, Store, StoredColumn, TableWrite, Transaction,
        WritePlan, identity, migrations::Migration, settled,
    },
};

/// How much SQL a database has. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) enum SqlLevel {
    Inserts,
    /// Unique keys, updates and deletes.
    Keys,
    Savepoints,
}

impl SqlLevel {
    pub fn abilities(self) -> Abilities {
        let mut abilities = Abilities::NONE.with_tables::<SqlTransaction>();
        if self >= Self::Keys {
            abilities = abilities
                .with_merges::<SqlTransaction>()
                .with_sets::<SqlTransaction>()
                .with_key_lookups::<SqlTransaction>()
                .with_graphs::<SqlTransaction>();
        }
        if self >= Self::Savepoints {
            abilities = abilities.with_savepoints::<SqlTransaction>();
        }
        abilities
    }
}

/// One look finds the expired keys of all tables, so it is not repeated sooner than this.
const EXPIRY_PERIOD: Duration = Duration::from_secs(1);

pub(in crate::store) struct SqlStore {
    driver: Arc<dyn Driver>,
    /// When expired keys were last looked for. It is locked while they are removed.
    last_expiry: Mutex<Option<Instant>>,
}

impl SqlStore {
    pub fn new(driver: impl Driver) -> Self {
        Self {
            driver: Arc::new(driver),
            last_expiry: Mutex::default(),
        }
    }

    /// Whether the job of a statement that was not answered has committed. The statement may still
    /// be on its way, so it is barred first.
    async fn has_committed(&self, job: &str, bar: &ExpiryNote) -> Result<bool> {
        let mut catalog = SqlCatalog::open(&*self.driver, AccessMode::Write).await?;
        let outcome = async {
            catalog.add_expiry_note(bar).await?;
            let receipts = catalog.latest_receipts(Some(job), 1).await?;
            catalog.session.commit().await?;
            Ok(!receipts.is_empty())
        };
        let outcome = outcome.await;
        catalog.session.close().await;
        outcome
    }

    async fn forget_all_expired(&self) -> Result<()> {
        let now = Utc::now();
        loop {
            let mut reader = SqlCatalog::open(&*self.driver, AccessMode::Read).await?;
            let notes = reader.due_notes(now).await?;
            reader.session.close().await;
            if notes.is_empty() {
                return Ok(());
            }
            let mut catalog = SqlCatalog::open(&*self.driver, AccessMode::Write).await?;
            catalog.forget(&notes, now).await?;
            catalog.session.commit().await?;
            catalog.session.close().await;
        }
    }
}

#[async_trait]
impl Store for SqlStore {
    fn name(&self) -> &str {
        self.driver.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.driver.capabilities()
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        StoredColumn {
            not_null: column.required,
            inferred: !column.declared,
            ..self.driver.column_for(column)
        }
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        self.driver.encode(columns, batch)
    }

    async fn catalog(&self) -> Result<Box<dyn Catalog>> {
        Ok(Box::new(
            SqlCatalog::open(&*self.driver, AccessMode::Read).await?,
        ))
    }

    async fn begin(&self, plan: Arc<WritePlan>) -> Result<Option<Box<dyn Transaction>>> {
        Ok(SqlTransaction::begin(self.driver.clone(), plan)
            .await?
            .map(|transaction| Box::new(transaction) as _))
    }

    async fn rehearse(&self, tables: &[TableWrite]) -> Result<Box<dyn Rehearsal>> {
        Ok(Box::new(
            SqlRehearsal::begin(self.driver.clone(), tables).await?,
        ))
    }

    async fn commit_group(
        &self,
        members: &mut [GroupMember],
        stop: &CancellationToken,
    ) -> Result<GroupOutcome> {
        match self.driver.commit_at_once(members, stop).await? {
            AtOnce::Committed => return Ok(GroupOutcome::Committed),
            AtOnce::NotStored => {}
            AtOnce::Unanswered { cause, bar } => {
                let job = members[0].job();
                match settled(Err(cause), job, || self.has_committed(job, &bar)).await {
                    Ok(()) => return Ok(GroupOutcome::Committed),
                    // Nothing was stored, and the store answers again.
                    Err(cause) if cause.kind() == ErrorKind::StoreUnavailable => {}
                    Err(cause) => return Err(cause),
                }
            }
        }
        group::commit(&self.driver, members, stop).await
    }

    async fn forget_expired(&self, _: &TableName) -> Result<()> {
        let mut last = self.last_expiry.lock().await;
        if last.is_some_and(|last| last.elapsed() < EXPIRY_PERIOD) {
            return Ok(());
        }
        self.forget_all_expired().await?;
        *last = Some(Instant::now());
        Ok(())
    }

    async fn maintain(&self, _: &[TableName], done: &mut Maintenance) -> Result<()> {
        let mut reader = SqlCatalog::open(&*self.driver, AccessMode::Read).await?;
        done.dropped_staging_tables += reader.session.drop_left_over().await?;
        reader.session.close().await;
        self.forget_all_expired().await
    }

    async fn undo(&self, undone: &Receipt, mut receipt: Receipt) -> Result<Receipt> {
        let catalog = SqlCatalog::open(&*self.driver, AccessMode::Write).await?;
        let mut transaction = SqlTransaction::over(self.driver.clone(), catalog, Arc::default());
        if let Err(cause) = transaction.catalog.undo(undone, &mut receipt).await {
            transaction.catalog.session.close().await;
            return Err(cause);
        }
        transaction
            .commit_durably(&receipt, &CancellationToken::new())
            .await?;
        Ok(receipt)
    }

    async fn migrate(&self, migration: &Migration) -> Result<bool> {
        let mut catalog = SqlCatalog::open(&*self.driver, AccessMode::Write).await?;
        let applied = catalog.apply_migration(migration).await;
        catalog.session.close().await;
        applied
    }

    async fn reshape(&self, table: &TableName, step: &Reshape) -> Result<bool> {
        let mut catalog = SqlCatalog::open(&*self.driver, AccessMode::Write).await?;
        let reshaped = catalog.reshape(table, step).await;
        catalog.session.close().await;
        reshaped.map_err(|cause| cause.within(format!("changing table {table}")))
    }

    async fn evict(&self, job: &str) -> Result<()> {
        self.driver.evict(job).await
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }

    async fn identity(&self) -> Result<String> {
        match self.driver.identified_by() {
            IdentifiedBy::Address => Ok(identity::after_scheme(self.name()).to_owned()),
            IdentifiedBy::File(path) => identity::of_place(path).await,
            IdentifiedBy::PostgresServer => {
                identity::of_postgres(self.name(), &mut *self.catalog().await?).await
            }
        }
    }
}

#[async_trait]
impl Checkpoints for SqlStore {
    async fn positions(
        &self,
        checkpoint: &CheckpointName,
        _: &[i32],
    ) -> Result<BTreeMap<i32, Position>> {
        let mut catalog = SqlCatalog::open(&*self.driver, AccessMode::Read).await?;
        catalog.session.check_durable(&checkpoint.table).await?;
        catalog.stored_positions(checkpoint).await
    }
}
