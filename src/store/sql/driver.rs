//! The [`Driver`] trait: what a SQL store knows without a connection, and how it gets one.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{expiry_note::ExpiryNote, session::Session};
use crate::{
    error::{Error, Result},
    schema::Column,
    store::{Capabilities, Encoded, GroupMember, StoredColumn},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum AccessMode {
    Read,
    Write,
}

/// What a store's [identity](crate::store::Store::identity) is derived from.
#[derive(Debug, Clone, Copy)]
pub(in crate::store) enum IdentifiedBy<'a> {
    Address,
    File(&'a str),
    PostgresServer,
}

/// What became of a group that a driver tried to commit in one statement.
pub(in crate::store) enum AtOnce {
    Committed,
    NotStored,
    /// The statement may yet commit, unless `bar`, which it inserts, is stored first.
    Unanswered {
        cause: Error,
        bar: ExpiryNote,
    },
}

#[async_trait]
pub(in crate::store) trait Driver: Send + Sync + 'static {
    /// The address, with secrets masked.
    fn name(&self) -> &str;

    fn identified_by(&self) -> IdentifiedBy<'_>;

    /// The abilities among them come from a [`SqlLevel`](super::SqlLevel).
    fn capabilities(&self) -> Capabilities;

    fn column_for(&self, column: &Column) -> StoredColumn;

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded>;

    /// A session within a transaction. A session that writes has the ledger's tables.
    async fn connect(&self, access: AccessMode) -> Result<Box<dyn Session>>;

    /// Commits a group with no transaction of several statements, where the driver has such a way.
    async fn commit_at_once(
        &self,
        _members: &mut [GroupMember],
        _stop: &CancellationToken,
    ) -> Result<AtOnce> {
        Ok(AtOnce::NotStored)
    }

    /// Ends the sessions that [`Session::work_for`] this job, and waits until they are gone.
    async fn evict(&self, _job: &str) -> Result<()> {
        Ok(())
    }
}
