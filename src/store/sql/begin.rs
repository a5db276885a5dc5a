//! The start of an import's transaction: idempotency keys, locks, checkpoints and schema changes,
//! in that order.

use super::{blueprint, catalog::SqlCatalog, files, keys::LooseKeys, session::Lock};
use crate::{
    error::Result,
    schema::{Change, TableName},
    store::{OWN_PREFIX, SetWrite, TableWrite, WritePlan, staleness::is_stale},
};

/// Where a table's rows go until the commit.
#[derive(Clone)]
pub(super) struct RowDestination {
    /// The table's own name, or a hidden one if the table is new and its rows are a stream.
    pub name: TableName,
    /// The table is hidden, and its rows are kept from the log that replication reads.
    pub is_unlogged: bool,
    /// The indexes that are built after the rows, which for a new table is several times as fast.
    pub late_changes: Vec<Change>,
    /// How many rows were deleted to make room.
    pub cleared_rows: u64,
    /// The statements that add the foreign keys which were in the rows' way.
    pub restored_keys: Vec<String>,
}

/// A table's changes, but for a drop, by when they are made.
struct ChangePhases<'a> {
    before_emptying: &'a [Change],
    before_rows: &'a [Change],
    after_rows: &'a [Change],
}

/// The steps by which a transaction gets ready for rows.
pub(super) struct Preparation<'a> {
    pub catalog: &'a mut SqlCatalog,
    pub plan: &'a WritePlan,
    pub transactional_ddl: bool,
}

impl Preparation<'_> {
    /// Gives each table's destination. None if the plan is stale.
    pub async fn run(mut self) -> Result<Option<Vec<RowDestination>>> {
        let plan = self.plan;
        let mut destinations =
            Vec::from_iter((0..plan.tables.len()).map(|at| self.destination(at)));
        self.catalog.session.work_for(&jobs(plan)).await?;
        self.catalog.session.prepare_for(plan).await?;

        // Keys and then locks, each in name order, so that two imports never wait for each other.
        let mut claims = Vec::from_iter(&plan.claims);
        claims.sort_by_key(|claim| (&claim.table, &claim.key));
        for claim in claims {
            if !self.catalog.claim(claim, &plan.job, plan.part).await? {
                return Ok(None);
            }
        }
        self.take_locks(&destinations).await?;
        for table in &plan.tables {
            if is_stale(table, self.catalog).await? {
                return Ok(None);
            }
        }

        self.advance_checkpoint().await?;
        for (at, destination) in destinations.iter_mut().enumerate() {
            let session = &mut *self.catalog.session;
            destination.restored_keys = blueprint::cut_circles(session, plan, at).await?;
        }
        // Clearing may add columns of new types, and may drop a sequence with its table.
        blueprint::create_prerequisites(&mut *self.catalog.session, plan).await?;
        self.clear_tables(&mut destinations).await?;
        blueprint::create_prerequisites(&mut *self.catalog.session, plan).await?;
        for (table, destination) in plan.tables.iter().zip(&mut destinations) {
            let name = &destination.name;
            self.catalog
                .change(name, self.phases(table).before_rows)
                .await?;
            let replaced = files::delete_replaced(&mut *self.catalog.session, table).await;
            destination.cleared_rows += replaced.map_err(|cause| {
                cause.with_store_kind().within(format!(
                    "deleting the rows of changed files from table {name}"
                ))
            })?;
            if *name != table.name {
                destination.is_unlogged = self.catalog.session.hide_from_change_log(name).await?;
            }
        }
        for (at, table) in plan.tables.iter().enumerate() {
            if table.has_loose_key {
                LooseKeys::of(plan, at)
                    .create(&mut *self.catalog.session)
                    .await?;
            }
        }
        Ok(Some(destinations))
    }

    fn destination(&self, at: usize) -> RowDestination {
        let table = &self.plan.tables[at];
        // Under its own name, a new table would keep other imports of that name waiting for this
        // import's client.
        let name = if self.plan.paced && table.creates() {
            let job = self.plan.job.replace('-', "");
            table.name.sibling(format!("{OWN_PREFIX}_new_{job}_{at}"))
        } else {
            table.name.clone()
        };
        RowDestination {
            name,
            is_unlogged: false,
            late_changes: self.phases(table).after_rows.to_vec(),
            cleared_rows: 0,
            restored_keys: Vec::new(),
        }
    }

    async fn take_locks(&mut self, destinations: &[RowDestination]) -> Result<()> {
        let names = destinations.iter().map(|destination| &destination.name);
        let mut locks = Vec::from_iter(names.zip(self.plan.tables.iter().map(lock_for)));
        for query in &self.plan.queries {
            locks.push((&query.name, Lock::KeyedImports));
        }
        locks.sort();
        for (table, lock) in locks {
            self.catalog.session.lock(table, lock).await?;
        }
        Ok(())
    }

    async fn advance_checkpoint(&mut self) -> Result<()> {
        for table in &self.plan.tables {
            if table.creates() && table.expected.is_none() {
                self.catalog.forget_dropped_checkpoints(&table.name).await?;
            }
        }
        if let Some(advance) = &self.plan.advance {
            for advance in [&**advance].into_iter().chain(&advance.others) {
                self.catalog.advance_checkpoint(advance).await?;
            }
        }
        Ok(())
    }

    /// Drops or empties the tables whose rows are replaced, and drops the views that would be in
    /// the way of a change.
    async fn clear_tables(&mut self, destinations: &mut [RowDestination]) -> Result<()> {
        let plan = self.plan;
        let mut changes = plan.tables.iter().flat_map(|table| &table.changes);
        if changes.any(|change| matches!(change, Change::DropTable | Change::WidenColumn { .. })) {
            self.catalog.drop_views(&plan.queries).await?;
        }
        // DuckDB aborts the process at the commit if a table's columns change after its rows were
        // deleted.
        for table in plan.tables.iter().filter(|table| table.apply.clears()) {
            self.catalog
                .change(&table.name, self.phases(table).before_emptying)
                .await?;
        }
        // Children go before the parents that they point at.
        for (table, destination) in plan.tables.iter().zip(destinations).rev() {
            if table.changes.first() == Some(&Change::DropTable) {
                self.catalog
                    .change(&table.name, &table.changes[..1])
                    .await?;
            } else if table.apply.clears() {
                destination.cleared_rows = self
                    .catalog
                    .empty(&table.name, table.expected.as_ref())
                    .await?;
                self.catalog.forget_contents(&table.name).await?;
            }
        }
        Ok(())
    }

    fn phases<'t>(&self, table: &'t TableWrite) -> ChangePhases<'t> {
        let mut changes = table
            .changes
            .strip_prefix(&[Change::DropTable])
            .unwrap_or(&table.changes);
        let mut after_rows: &[Change] = &[];
        if table.creates() && !self.plan.paced && self.transactional_ddl {
            let last_needed = changes
                .iter()
                .rposition(|change| !matches!(change, Change::AddIndex { unique: false, .. }));
            (changes, after_rows) = changes.split_at(last_needed.map_or(0, |at| at + 1));
        }
        let mut before_emptying: &[Change] = &[];
        if table.apply.clears() {
            let first_index = changes
                .iter()
                .position(|change| matches!(change, Change::AddIndex { .. }));
            (before_emptying, changes) = changes.split_at(first_index.unwrap_or(changes.len()));
        }
        ChangePhases {
            before_emptying,
            before_rows: changes,
            after_rows,
        }
    }
}

/// The names by which the transaction can be evicted.
fn jobs(plan: &WritePlan) -> Vec<String> {
    let mut jobs = vec![plan.job.clone()];
    if let Some(advance) = &plan.advance {
        jobs.extend(
            advance
                .steps
                .iter()
                .map(|step| advance.checkpoint.job_of(step.part)),
        );
    }
    jobs
}

pub(super) fn lock_for(table: &TableWrite) -> Lock {
    if !table.changes.is_empty() {
        Lock::Everyone
    } else if table.apply.clears() || table.set.as_ref().is_some_and(SetWrite::needs_table_alone) {
        Lock::Writers
    } else if table.is_exclusive() {
        Lock::KeyedImports
    } else {
        Lock::SchemaChanges
    }
}
