//! What the loop is told about a run, and the status that it keeps for others to read.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use crate::{
    phrase::Spelling,
    schema::TableName,
    spec::{ConsumerStatus, ImportSpec},
};

#[derive(Clone)]
pub(crate) struct FollowOptions {
    /// The label of the run's metrics.
    pub name: String,
    /// What notices call the source.
    pub source: String,
    /// The table that leads the report, and whose `rejected` counts the dead letters.
    pub table: TableName,
    pub skips_bad_records: bool,
    pub letters_table: TableName,
    /// The options of the imports into `letters_table`.
    pub letters_import: ImportSpec,
    /// The run is meant to end, so an outage has a limit.
    pub ends: bool,
    pub keep_receipts: Duration,
    pub spelling: Spelling,
}

impl FollowOptions {
    /// The default of `keep_receipts`.
    pub const KEEP_RECEIPTS: Duration = Duration::from_secs(3600);
}

/// The loop keeps its `error`, and a source that measures its lag keeps that.
pub(crate) type SharedStatus = Arc<Mutex<ConsumerStatus>>;

pub(crate) fn lock_status(status: &SharedStatus) -> MutexGuard<'_, ConsumerStatus> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}
