//! The note that says when keys and receipts expire. It is a stored format.
//!
//! The receipts of one commit share their time, by which they have an index. So one note serves a
//! whole group: a row of the table of batches that names no table. Its `committed_at` is when
//! receipts expire, and its `job` is the time of their commit, a space, and the end of a job's id.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::ledger::time_text;
use crate::spec::Receipt;

/// The last two columns of a note.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) struct ExpiryNote {
    pub due: String,
    pub commit: String,
}

impl ExpiryNote {
    /// `first` is the first receipt of the commit.
    pub fn new(due: DateTime<Utc>, first: &Receipt) -> Self {
        let job = &first.report.job;
        let end = job.get(job.len().saturating_sub(12)..).unwrap_or_default();
        Self {
            due: time_text(due),
            commit: format!("{} {end}", time_text(first.committed_at)),
        }
    }

    /// One for each time at which some of a commit's receipts expire.
    pub fn all(receipts: &[&Receipt]) -> Vec<Self> {
        let times = BTreeSet::from_iter(receipts.iter().filter_map(|receipt| receipt.expires_at));
        let note = |due| Self::new(due, receipts[0]);
        times.into_iter().map(note).collect()
    }
}
