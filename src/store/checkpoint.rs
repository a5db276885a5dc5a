//! How far a table has come in a source that goes on. A checkpoint commits with the rows, by
//! compare-and-set.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;

use crate::{
    error::{Error, Result, error},
    schema::TableName,
};

/// Where one part of a source stands. Only the source knows what the two numbers mean; a store
/// keeps and compares them.
///
/// Numbers are all that a Delta table can keep for ever. A source whose position is longer spreads
/// it over several parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position(pub [i64; 2]);

/// Names the checkpoint of one source in one table.
#[derive(Debug, Clone)]
pub(crate) struct CheckpointName {
    pub table: TableName,
    pub source: String,
}

impl CheckpointName {
    /// The job that every transaction which moves this part works for, so that the part's next
    /// owner can evict them.
    pub fn job_of(&self, part: i32) -> String {
        format!("{} {} {part}", self.table, self.source)
    }
}

/// One part's move.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub part: i32,
    /// What the store must hold, or the commit fails. None for a part that has no position yet.
    pub from: Option<Position>,
    pub to: Position,
}

/// What a batch of a followed source commits beside its rows.
#[derive(Debug, Clone)]
pub(crate) struct Advance {
    pub checkpoint: CheckpointName,
    /// In the order of their parts, so that two commits never wait for each other.
    pub steps: Vec<Step>,
    /// The other checkpoints that move, in a store that commits several tables together.
    pub others: Vec<Advance>,
    /// How long the batch's receipt is kept, since batches never end. None leaves that to the
    /// plan's `keep_keys`.
    pub keep_receipt: Option<Duration>,
}

impl Advance {
    /// The error for a step whose `from` is not what the store holds. It is not
    /// [stale](Error::stale): a new plan would not help, since the rows are the wrong ones.
    pub fn overtaken(&self, part: i32) -> Error {
        let source = &self.checkpoint.source;
        error!(
            Conflict,
            "{source}, part {part}: the stored checkpoint is not where this batch began, so it is read again"
        )
    }
}

/// A store that commits checkpoints with its rows. Dropping a table drops its checkpoints.
#[async_trait]
pub(crate) trait Checkpoints: Send + Sync {
    /// The stored positions, of at least those among `parts` that have one.
    async fn positions(
        &self,
        checkpoint: &CheckpointName,
        parts: &[i32],
    ) -> Result<BTreeMap<i32, Position>>;
}
