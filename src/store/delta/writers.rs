//! What the writers of one process share for each table: their turns, and when its upkeep is due.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use tokio::sync::{Mutex as Turn, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::store::by_table::{Lately, SweepSchedule};

const COMMITS_AN_UPKEEP: u32 = 100;
/// A table that is not written for this long starts its count anew.
const COUNTED_FOR: Duration = Duration::from_secs(24 * 3600);
const COUNTED_TABLES: usize = 1024;

pub(super) type RewriteTurn = OwnedMutexGuard<()>;

pub(super) struct LocalWriters {
    turns: Mutex<HashMap<String, Weak<Turn<()>>>>,
    commits: Lately<u32>,
    /// One upkeep runs at a time, which bounds its memory.
    upkeep: Arc<Semaphore>,
    pub vacuums: SweepSchedule,
}

impl LocalWriters {
    pub fn new() -> Self {
        Self {
            turns: Mutex::default(),
            commits: Lately::new(COUNTED_FOR, COUNTED_TABLES),
            upkeep: Arc::new(Semaphore::new(1)),
            vacuums: SweepSchedule::new(),
        }
    }

    /// Of two rewrites that overlap, the later must begin again, so those of one process take turns.
    pub async fn turn_to_rewrite(&self, table: &str) -> RewriteTurn {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(table).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(table.to_owned(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Counts a commit. Some if the table's upkeep is to run now.
    pub fn note_commit(&self, table: &str) -> Option<OwnedSemaphorePermit> {
        let commits = self.commits.get(table).unwrap_or(0) + 1;
        let permit = (commits >= COMMITS_AN_UPKEEP).then(|| self.upkeep.clone());
        let permit = permit.and_then(|upkeep| upkeep.try_acquire_owned().ok());
        self.commits
            .put(table, if permit.is_some() { 0 } else { commits });
        permit
    }
}
