//! The two traits that a store implements to commit one table at a time.

use arrow::array::RecordBatch;
use async_trait::async_trait;

use super::{record::CommitRecord, task::TableTask};
use crate::{
    error::Result,
    phrase::Phrase,
    store::{GroupMember, GroupOutcome, Store},
};

/// Rows on their way into one table. Dropping the load clears them away, as far as that can be
/// done without waiting.
#[async_trait]
pub(crate) trait TableLoad: Send {
    async fn write(&mut self, rows: RecordBatch) -> Result<()>;

    /// Does all that can fail but the commit, and gives the load's notices.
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
