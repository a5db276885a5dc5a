//! The two traits that a store implements to commit one table at a time.

use arrow::array::RecordBatch;
use async_trait::async_trait;

use super::{record::CommitRecord, task::TableTask};
use crate::{
    error::{Error, Result},
    phrase::Phrase,
    store::{GroupMember, GroupOutcome, PendingRows, RowChanges, Spared, Store, StoredColumn},
};

/// Rows on their way into one table. Dropping the load clears them away, as far as that can be
/// done without waiting.
#[async_trait]
pub(crate) trait TableLoad: Send {
    async fn write(&mut self, rows: RecordBatch) -> Result<()>;

    /// For a store with [merging abilities](super::merging_abilities). `member` is the import's
    /// position in its group, and `columns` are those of its rows.
    async fn merge(
        &mut self,
        _member: usize,
        _columns: &[StoredColumn],
        _rows: PendingRows,
    ) -> Result<()> {
        Err(Error::internal("this store merges no rows"))
    }

    /// As [`Sets::spare`](crate::store::Sets::spare).
    async fn spare(&mut self, _spared: Spared) -> Result<()> {
        Err(Error::internal("this store has no sets"))
    }

    /// Comes after all rows, and gives what they do to the stored ones, for each member up to the
    /// last that has rows.
    async fn apply(&mut self) -> Result<Vec<RowChanges>> {
        Ok(Vec::new())
    }

    /// Does all else that can fail but the commit, and gives the load's notices.
    async fn finish(&mut self) -> Result<Vec<Phrase>>;

    /// Fails with [`TableTask::overtaken`] if the task has become stale.
    async fn commit(&mut self, record: CommitRecord) -> Result<()>;

    /// Commits a group's rows in place of [`Self::commit`]. The members are dated.
    async fn commit_group(&mut self, members: &[GroupMember]) -> Result<GroupOutcome>;

    /// Removes what was not committed.
    async fn clear_away(self: Box<Self>);
}

#[async_trait]
pub(crate) trait TableStore: Store {
    async fn load(&self, task: TableTask) -> Result<Box<dyn TableLoad>>;
}
