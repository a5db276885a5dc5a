//! Pushes that have ended, on their way into the ledger. No push waits for that.
//!
//! The ledger lists only so many of them, since it is for people to read. A push that it lacks is
//! found by its receipt.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{
    error::Result,
    ledger::{JobLedger, JobRecord},
};

/// Between two writes to the ledger, which are half a second apart.
const MOST_OF_A_TABLE: usize = 50;
const MOST_RECORDS: usize = 500;

#[derive(Default)]
struct Unwritten {
    records: Vec<JobRecord>,
    by_table: HashMap<u64, usize>,
}

#[derive(Default)]
pub(super) struct Backlog {
    unwritten: Mutex<Unwritten>,
    /// Held during a write, so that a reader who has flushed misses nothing.
    writing: tokio::sync::Mutex<()>,
}

impl Backlog {
    fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.unwritten
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a push into the table, and says whether it is to be listed.
    pub fn has_room_for(&self, table: u64) -> bool {
        let mut unwritten = self.unwritten();
        if unwritten.records.len() >= MOST_RECORDS {
            return false;
        }
        let count = unwritten.by_table.entry(table).or_default();
        *count += 1;
        *count <= MOST_OF_A_TABLE
    }

    pub fn add(&self, record: JobRecord) {
        self.unwritten().records.push(record);
    }

    pub async fn flush(&self, ledger: &JobLedger) -> Result<()> {
        let _writing = self.writing.lock().await;
        let Unwritten { records, .. } = std::mem::take(&mut *self.unwritten());
        ledger.add_ended(&records).await
    }
}
