//! One import in a SQL store, as one transaction: `begin` gets it ready, the store's `Session`
//! takes the rows, and `finish` adds the receipt.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{
    begin::{Preparation, RowDestination},
    catalog::SqlCatalog,
    changes,
    driver::{AccessMode, Driver},
    graph::{SqlGraph, Writing},
    keys::LooseKeys,
    sets::StagedSets,
    statement::RowStatement,
};
use crate::{
    blocking,
    error::{Error, ErrorKind, Result, error},
    schema::TableName,
    spec::Receipt,
    store::{
        Catalog, Changes, Commit, Encoded, Graphs, KeyLookups, Merges, Probe, RowChanges,
        Savepoints, Sets, Spared, TableWrite, Tables, Transaction, WritePlan, graph::GraphWriter,
        settled, unless_stalled,
    },
};

const SAVEPOINT: &str = "weirgate_rows";
/// A driver that is stuck in its commit does not close.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(super) struct SqlTransaction {
    driver: Arc<dyn Driver>,
    pub catalog: SqlCatalog,
    pub plan: Arc<WritePlan>,
    /// One for each of the plan's tables.
    destinations: Vec<RowDestination>,
    sets: StagedSets,
    /// For each of the plan's tables, as [`Transaction::row_changes`].
    pub counts: Vec<RowChanges>,
    counts_at_savepoint: Vec<RowChanges>,
}

impl SqlTransaction {
    /// None if the plan is stale.
    pub async fn begin(driver: Arc<dyn Driver>, plan: Arc<WritePlan>) -> Result<Option<Self>> {
        let has_changes = plan.tables.iter().any(|table| !table.changes.is_empty());
        if driver.capabilities().transactional_ddl || !has_changes {
            return Self::open(driver, plan).await;
        }
        // In this database a schema change would commit the idempotency keys and end the
        // transaction, so it gets a transaction of its own.
        match Self::commit_changes(driver.clone(), &plan).await? {
            Some(rest) => Self::open(driver, Arc::new(rest)).await,
            None => Ok(None),
        }
    }

    /// For a caller that takes the locks itself, and changes no table's definition.
    pub fn over(driver: Arc<dyn Driver>, catalog: SqlCatalog, plan: Arc<WritePlan>) -> Self {
        let in_place = |table: &TableWrite| RowDestination {
            name: table.name.clone(),
            is_unlogged: false,
            late_changes: Vec::new(),
            cleared_rows: 0,
            restored_keys: Vec::new(),
        };
        let destinations = plan.tables.iter().map(in_place).collect();
        Self::new(driver, catalog, plan, destinations)
    }

    fn new(
        driver: Arc<dyn Driver>,
        catalog: SqlCatalog,
        plan: Arc<WritePlan>,
        destinations: Vec<RowDestination>,
    ) -> Self {
        let so_far = |destination: &RowDestination| RowChanges {
            deleted: destination.cleared_rows,
            ..RowChanges::default()
        };
        Self {
            driver,
            catalog,
            plan,
            sets: StagedSets::default(),
            counts: destinations.iter().map(so_far).collect(),
            counts_at_savepoint: Vec::new(),
            destinations,
        }
    }

    /// Commits only the plan's schema changes, and gives the plan for the rest. None if the plan is
    /// stale.
    async fn commit_changes(
        driver: Arc<dyn Driver>,
        plan: &WritePlan,
    ) -> Result<Option<WritePlan>> {
        let mut only_changes = WritePlan {
            claims: Vec::new(),
            advance: None,
            ..plan.clone()
        };
        for table in &mut only_changes.tables {
            table.apply = table.apply.without_clearing();
            table.set = None;
            if let Some(unloaded) = &mut table.unloaded {
                unloaded.replaced.clear();
            }
        }
        let Some(Self { mut catalog, .. }) = Self::open(driver, Arc::new(only_changes)).await?
        else {
            return Ok(None);
        };
        let mut rest = plan.clone();
        for table in &mut rest.tables {
            let changes = std::mem::take(&mut table.changes);
            let before = table.expected.as_ref();
            catalog
                .record_changes(&table.name, before, &changes)
                .await?;
            if before.is_none_or(|stored| stored.is_unfilled) {
                catalog.mark_unfilled(&table.name).await?;
            }
            table.expected = catalog.describe(&table.name).await?;
        }
        catalog.session.commit().await?;
        catalog.session.close().await;
        Ok(Some(rest))
    }

    async fn open(driver: Arc<dyn Driver>, plan: Arc<WritePlan>) -> Result<Option<Self>> {
        let mut catalog = SqlCatalog::open(&*driver, AccessMode::Write).await?;
        let preparation = Preparation {
            catalog: &mut catalog,
            plan: &plan,
            transactional_ddl: driver.capabilities().transactional_ddl,
        };
        let mut prepared = preparation.run().await;
        if let Ok(Some(destinations)) = prepared {
            match StagedSets::create(&mut *catalog.session, &plan.job, &plan.tables).await {
                Ok(sets) => {
                    let transaction = Self::new(driver, catalog, plan, destinations);
                    return Ok(Some(Self {
                        sets,
                        ..transaction
                    }));
                }
                Err(cause) => prepared = Err(cause),
            }
        }
        catalog.session.close().await;
        match prepared {
            Err(cause) if !cause.is_stale() => Err(cause),
            _ => Ok(None),
        }
    }

    async fn send(&mut self, table: usize, rows: Encoded, statement: &RowStatement) -> Result<()> {
        let write = &self.plan.tables[table];
        let into = &self.destinations[table].name;
        let fresh = write.creates() && !self.plan.tables.iter().any(|table| table.guarded);
        let session = &mut self.catalog.session;
        self.counts[table] += session.write(into, write, rows, statement, fresh).await?;
        Ok(())
    }

    /// Commits a transaction that has written `receipt`, by which a lost reply is settled.
    pub async fn commit_durably(
        mut self,
        receipt: &Receipt,
        stop: &CancellationToken,
    ) -> Result<()> {
        let cancelled = || {
            Err(error!(
                Cancelled,
                "the import was cancelled while it waited for its commit"
            ))
        };
        let answer = unless_stalled(stop, self.catalog.session.commit()).await;
        let committed = answer.unwrap_or_else(cancelled);
        let closing = self.catalog.session.close();
        if committed.is_ok() && !stop.is_cancelled() {
            closing.await;
        } else {
            tokio::time::timeout(CLOSING_TIME, closing).await.ok();
        }
        let has_receipt = || Self::has_receipt(&*self.driver, receipt);
        settled(committed, &receipt.report.job, has_receipt).await
    }

    /// Whether a commit whose reply was lost went through. This tries to insert the receipt, since
    /// a plain read could miss a commit that is still on its way.
    async fn has_receipt(driver: &dyn Driver, receipt: &Receipt) -> Result<bool> {
        let mut catalog = SqlCatalog::open(driver, AccessMode::Write).await?;
        let was_absent = catalog.add_receipt(receipt).await;
        catalog.session.close().await;
        Ok(!was_absent?)
    }
}

#[async_trait]
impl Tables for SqlTransaction {
    async fn write(&mut self, table: usize, rows: Encoded) -> Result<()> {
        let statement = RowStatement {
            upserts: self.plan.tables[table].apply.merges(),
            ..RowStatement::default()
        };
        self.send(table, rows, &statement).await
    }
}

#[async_trait]
impl Merges for SqlTransaction {
    async fn change(&mut self, table: usize, changes: Changes) -> Result<()> {
        let driver = self.driver.clone();
        let plan = self.plan.clone();
        let statements =
            blocking::run(move || changes::statements(&*driver, &plan.tables[table], &changes))
                .await?;
        if let Some(keys) = statements.deleted_keys {
            self.catalog.session.delete(keys).await?;
        }
        for (statement, rows) in statements.writes {
            self.send(table, rows, &statement).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sets for SqlTransaction {
    async fn stage(&mut self, table: usize, rows: Encoded) -> Result<()> {
        self.sets
            .stage(&mut *self.catalog.session, table, rows)
            .await
    }

    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()> {
        self.sets
            .spare(&mut *self.catalog.session, table, spared)
            .await
    }

    async fn apply(&mut self, tables: &[usize]) -> Result<()> {
        let has_savepoints = self.driver.capabilities().abilities.has_savepoints();
        self.sets
            .apply(
                &mut *self.catalog.session,
                tables,
                has_savepoints,
                &mut self.counts,
            )
            .await
    }

    async fn finish(&mut self) -> Result<()> {
        self.sets
            .finish(&mut *self.catalog.session, &mut self.counts)
            .await
    }
}

#[async_trait]
impl KeyLookups for SqlTransaction {
    async fn find(&mut self, probe: Probe) -> Result<Vec<Option<bool>>> {
        self.catalog.session.find(probe).await
    }

    async fn first_equal_keys(
        &mut self,
        table: usize,
        keys: Encoded,
        first: i64,
    ) -> Result<Vec<i64>> {
        LooseKeys::of(&self.plan, table)
            .first_equal(&mut *self.catalog.session, keys, first)
            .await
    }
}

#[async_trait]
impl Graphs for SqlTransaction {
    fn has_committed_a_part(&self) -> bool {
        false
    }

    async fn graph(&mut self) -> Result<Box<dyn GraphWriter + '_>> {
        let find = |name: &TableName| self.plan.tables.iter().find(|table| table.name == *name);
        let no_graph = || Error::internal("the plan has no graph");
        let tables = self
            .plan
            .graph
            .as_ref()
            .ok_or_else(no_graph)?
            .tables
            .clone();
        let nodes = find(&tables.nodes).ok_or_else(no_graph)?;
        let edges = find(&tables.edges).ok_or_else(no_graph)?;
        Ok(Box::new(SqlGraph {
            session: &mut *self.catalog.session,
            tables,
            writing: Writing {
                driver: &*self.driver,
                nodes,
                edges,
            },
        }))
    }
}

#[async_trait]
impl Savepoints for SqlTransaction {
    async fn set(&mut self) -> Result<()> {
        self.counts_at_savepoint.clone_from(&self.counts);
        let sql = format!("SAVEPOINT {SAVEPOINT}");
        self.catalog
            .run(&sql, &[])
            .await
            .map_err(Error::with_store_kind)
    }

    async fn release(&mut self) -> Result<()> {
        let sql = format!("RELEASE SAVEPOINT {SAVEPOINT}");
        self.catalog.run(&sql, &[]).await
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.counts.clone_from(&self.counts_at_savepoint);
        let sql = format!("ROLLBACK TO SAVEPOINT {SAVEPOINT}");
        self.catalog
            .run(&sql, &[])
            .await
            .map_err(Error::with_store_kind)?;
        self.release().await
    }
}

#[async_trait]
impl Transaction for SqlTransaction {
    fn row_changes(&self, table: usize) -> RowChanges {
        self.counts[table]
    }

    async fn commit(
        mut self: Box<Self>,
        commit: Commit,
        stop: CancellationToken,
    ) -> Result<Receipt> {
        let finishing = self.catalog.finish(&self.plan, &self.destinations, commit);
        let finished = unless_stalled(&stop, finishing).await;
        let receipt = match finished.unwrap_or_else(|| Err(Error::cancelled())) {
            Ok(receipt) => receipt,
            Err(cause) => {
                let closing = self.catalog.session.close();
                tokio::time::timeout(CLOSING_TIME, closing).await.ok();
                return Err(cause.with_store_kind());
            }
        };
        match self.commit_durably(&receipt, &stop).await {
            Ok(()) => Ok(receipt),
            Err(cause) if cause.kind() == ErrorKind::BadRow => Err(cause.with_store_kind().noting(
                "a deferred constraint fails only at the commit, when no line can be named or skipped; \
                 nothing was stored",
            )),
            Err(cause) => Err(cause),
        }
    }

    async fn abort(self: Box<Self>) {
        self.catalog.session.close().await;
    }
}
