//! How far a table has come in a topic. It is committed with the rows, by compare-and-set.

use std::time::Duration;

use crate::{
    error::{Error, error},
    schema::TableName,
    spec::PartitionReport,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    /// The offset of the next message to read.
    pub next: i64,
    /// Tells the topic from others that had its name. It is never negative.
    pub topic_id: i64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Move {
    pub partition: i32,
    /// What must be stored now.
    pub from: Option<Position>,
    pub to: Position,
}

/// A topic as one table's source.
#[derive(Debug, Clone)]
pub(crate) struct Subscription {
    pub table: TableName,
    pub topic: String,
}

impl Subscription {
    /// The job that every transaction which moves this partition works for, so that its next owner can end them.
    pub fn job_of(&self, partition: i32) -> String {
        format!("{} {} {partition}", self.table, self.topic)
    }
}

/// What a batch of messages commits beside its rows.
#[derive(Debug, Clone)]
pub(crate) struct Offsets {
    pub of: Subscription,
    /// By partition, so that two commits never wait for each other.
    pub moves: Vec<Move>,
    pub report: Vec<PartitionReport>,
    pub keep_receipts: Duration,
    /// The batch starts while the one before it commits.
    pub overlaps: bool,
}

impl Offsets {
    /// It is not stale: no new plan helps, since the messages are the wrong ones.
    pub fn overtaken(&self, partition: i32) -> Error {
        error!(
            Conflict,
            "topic {}, partition {partition}: the stored offset is not where this batch began, so it is read again", self.of.topic
        )
    }
}
