//! An open import, and a trait for each thing that a store may or may not do within one.

use std::any::Any;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Changes, Commit, Encoded, RowChanges, StoredColumn, graph::GraphWriter};
use crate::{error::Result, schema::TableName, spec::Receipt};

/// An open import. Dropping it rolls it back.
///
/// An error of kind `BadRow` means that the store refused a row; with [`Savepoints`], the
/// transaction can go on. After any other error it can only be aborted. The traits below name a
/// table by its position in the plan.
#[async_trait]
pub(crate) trait Transaction: Any + Send {
    /// Comes after all rows. A store that applies them only together does so here, so that their
    /// counts are known for the receipt.
    async fn end_writes(&mut self) -> Result<()> {
        Ok(())
    }

    /// What merges, sets and clearing have done to a table so far, where the store counts that. Rows
    /// that are only added, and rows that [delete](Changes::deleted), are for the caller to count.
    fn row_changes(&self, _table: usize) -> RowChanges {
        RowChanges::default()
    }

    /// Runs the plan's queries, writes the receipt and commits durably. The future must not be
    /// dropped.
    ///
    /// `stop` ends the wait for a commit that stalls. Then, and if the reply is lost, this asks the
    /// store for the receipt, and fails with `CommitUnknown` only if it cannot.
    async fn commit(self: Box<Self>, commit: Commit, stop: CancellationToken) -> Result<Receipt>;

    /// Rolls back, and releases every lock.
    async fn abort(self: Box<Self>);
}

/// The store holds tables.
#[async_trait]
pub(crate) trait Tables: Send {
    /// Sends whole rows, which the table takes as its [`Apply`](super::Apply) says. Where the table
    /// merges, no key comes twice in one call. Unless a savepoint is set, a refusal may surface
    /// only in a later call.
    async fn write(&mut self, table: usize, rows: Encoded) -> Result<()>;
}

/// The store updates and deletes rows by their key. Only such a store gets a plan that
/// [merges](super::Apply::merges).
#[async_trait]
pub(crate) trait Merges: Send {
    /// Sends rows of which some lack columns or delete. Rows delete only where the table merges.
    async fn change(&mut self, table: usize, changes: Changes) -> Result<()>;
}

/// Rows to look up in a table.
pub(crate) struct Probe {
    pub table: TableName,
    pub columns: Vec<StoredColumn>,
    /// Which of the columns are matched on. The others are compared.
    pub key: Vec<usize>,
    pub indexed: bool,
    pub rows: Encoded,
}

/// The store has keys and indexes, and finds rows by them. Lookups see this import's own rows.
#[async_trait]
pub(crate) trait KeyLookups: Send {
    /// For each row, none if the table lacks its key, else whether the stored row is the same.
    async fn find(&mut self, probe: Probe) -> Result<Vec<Option<bool>>>;

    /// For a table that [has a loose key](super::TableWrite::has_loose_key). The keys are
    /// [numbered](super::TableWrite::numbered_key) from `first`, on from those of earlier calls.
    /// For each key, this gives the number of the first that the store holds equal to it.
    async fn first_equal_keys(
        &mut self,
        table: usize,
        keys: Encoded,
        first: i64,
    ) -> Result<Vec<i64>>;
}

/// The transaction goes on after the store has refused a row, so that the row can be found and left
/// out.
#[async_trait]
pub(crate) trait Savepoints: Send {
    async fn set(&mut self) -> Result<()>;

    /// Keeps what was written since the savepoint, once the store has accepted all of it.
    async fn release(&mut self) -> Result<()>;

    /// Undoes what was written since the savepoint, and releases it.
    async fn roll_back(&mut self) -> Result<()>;
}

/// The store holds graphs.
#[async_trait]
pub(crate) trait Graphs: Send {
    /// The plan's graph. It is asked for once, after all other rows are written.
    async fn graph(&mut self) -> Result<Box<dyn GraphWriter + '_>>;

    /// Whether some of a graph that is written in parts would outlast an abort.
    fn has_committed_a_part(&self) -> bool;
}
