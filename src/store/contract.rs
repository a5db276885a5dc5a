//! The [`Store`] trait.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{
    Capabilities, Catalog, CheckpointName, Checkpoints, Encoded, GroupMember, GroupOutcome,
    Rehearsal, Reshape, StoredColumn, TableWrite, Transaction, WritePlan, migrations::Migration,
};
use crate::{
    error::{Error, Result, fail},
    schema::{Column, TableName},
    spec::{Maintenance, Receipt},
};

#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// The address, with secrets masked.
    fn name(&self) -> &str;

    fn capabilities(&self) -> Capabilities;

    /// The column that creating `column` would make.
    fn column_for(&self, column: &Column) -> StoredColumn;

    /// Puts a batch, whose values fit `columns`, into the form that the store's transactions take.
    /// It runs on any core.
    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded>;

    /// A view of the store that writes nothing, not even a database file.
    async fn catalog(&self) -> Result<Box<dyn Catalog>>;

    /// Takes the plan's locks, claims its keys and makes its changes, none of it visible before the
    /// commit.
    ///
    /// None if the plan is stale: a table is no longer as the plan expects, or one of its keys or
    /// contents was taken meanwhile. If another transaction holds one of the keys, this waits for
    /// that transaction's outcome. A store with no locks finds out only at the commit, which then
    /// fails with [`Error::stale`](crate::Error::stale).
    async fn begin(&self, plan: Arc<WritePlan>) -> Result<Option<Box<dyn Transaction>>>;

    /// For a store that has [`Sets`](super::Sets). Each of the tables exists and takes a set, and its
    /// changes are not made.
    async fn rehearse(&self, _tables: &[TableWrite]) -> Result<Box<dyn Rehearsal>> {
        Err(Error::internal("the store has no sets"))
    }

    /// Stores the members' rows in their order, each with its receipt, key, marks and checkpoint, in
    /// one durable commit. No two members have one key or one checkpoint. The tables' comments stay
    /// as they are. The future must not be dropped, and `stop` acts as in [`Transaction::commit`].
    ///
    /// A store that leaves this out has each member run alone.
    async fn commit_group(
        &self,
        _members: &mut [GroupMember],
        _stop: &CancellationToken,
    ) -> Result<GroupOutcome> {
        Ok(GroupOutcome::Contended)
    }

    /// Removes keys and receipts that have [expired](crate::Receipt::expires_at), at least those of
    /// this table. It is called every few seconds, and a store for which that is costly may put it
    /// off.
    async fn forget_expired(&self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Removes what expired keys and ended imports have left, and compacts the tables where the store
    /// does not. It is safe beside writers.
    async fn maintain(&self, tables: &[TableName], _done: &mut Maintenance) -> Result<()> {
        for table in tables {
            self.forget_expired(table).await?;
        }
        Ok(())
    }

    /// Deletes the rows that have the id of the job of `undone` in its job columns, and forgets its
    /// keys and files. `receipt` gains a report for each of those tables, and commits with all that.
    async fn undo(&self, _undone: &Receipt, _receipt: Receipt) -> Result<Receipt> {
        fail!(
            Usage,
            "{} cannot delete some of a table's rows, so no job can be undone",
            self.name()
        )
    }

    /// Applies a migration and notes it, in one transaction. False if its number was applied
    /// already.
    async fn migrate(&self, migration: &Migration) -> Result<bool>;

    /// Changes a column in a transaction of its own. False if the store cannot, or would lose a value.
    async fn reshape(&self, _table: &TableName, _step: &Reshape) -> Result<bool> {
        Ok(false)
    }

    /// Some if the store commits a plan's [`Advance`](super::Advance) with its rows.
    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        None
    }

    /// For a store without checkpoints: whether the table has the receipt of a batch from this
    /// source.
    async fn has_batches_of(&self, _source: &CheckpointName) -> Result<bool> {
        Ok(false)
    }

    /// Text that tells this store from others, and is the same for every replica that writes to it.
    /// Names are derived from it, so it must not change between releases.
    async fn identity(&self) -> Result<String> {
        Ok(super::identity::after_scheme(self.name()).to_owned())
    }

    /// Ends any transaction that another process has open for this job, where the store can.
    async fn evict(&self, _job: &str) -> Result<()> {
        Ok(())
    }
}
