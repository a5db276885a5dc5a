//! What a source may use while the loop calls it: the store's catalogue, and the run's notices.

use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexSet;
use tokio_util::sync::CancellationToken;

use super::{FollowOptions, SharedStatus};
use crate::{
    engine::Engine,
    error::{Error, Result},
    phrase::{Phrase, Spelling},
    planner::Snapshot,
    schema::TableName,
    store::{Store, StoredTable},
};

/// A run may last for years, so its report has only the latest notices.
const KEPT_NOTICES: usize = 1000;

pub(crate) type OnNotice = Box<dyn Fn(&str) + Send + Sync>;

/// Passes on each notice as it first comes, and keeps it for the report.
pub(super) struct NoticeLog {
    kept: Mutex<IndexSet<String>>,
    on_notice: OnNotice,
    spelling: Spelling,
}

impl NoticeLog {
    pub fn new(on_notice: OnNotice, spelling: Spelling) -> Self {
        Self {
            kept: Mutex::default(),
            on_notice,
            spelling,
        }
    }

    pub fn add(&self, notice: impl Into<Phrase>) {
        let notice = notice.into().spelt(self.spelling);
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if !kept.insert(notice.clone()) {
            return;
        }
        if kept.len() > KEPT_NOTICES {
            kept.shift_remove_index(0);
        }
        drop(kept);
        (self.on_notice)(&notice);
    }

    /// For a remark that is passed on every time, and has no place in the report.
    pub fn say(&self, remark: &Phrase) {
        (self.on_notice)(&remark.spelt(self.spelling));
    }

    pub fn all(&self) -> Vec<String> {
        let kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.iter().cloned().collect()
    }
}

/// It lasts from one claim to the next.
pub(crate) struct FollowContext {
    pub(super) store: Arc<dyn Store>,
    pub(super) engine: Engine,
    pub(super) options: Arc<FollowOptions>,
    pub(super) notices: Arc<NoticeLog>,
    pub(super) status: SharedStatus,
    /// Cancelled when the loop is stopped, or the claim is revoked.
    pub(super) interrupted: CancellationToken,
}

impl FollowContext {
    /// For a source to ask. Only the loop writes.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn shared_store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    pub fn skips_bad_records(&self) -> bool {
        self.options.skips_bad_records
    }

    /// Whether an operator has let the bad record at this place become a dead letter.
    pub fn is_excused(&self, part: i32, offset: i64) -> bool {
        let status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        status.excused.contains(&(part, offset))
    }

    /// How to spell the options in a dead letter's reason.
    pub fn spelling(&self) -> Spelling {
        self.options.spelling
    }

    pub fn notice(&self, notice: impl Into<Phrase>) {
        self.notices.add(notice);
    }

    /// The one name that the store has for a table, however the user wrote it.
    pub async fn resolve(&self, table: &TableName) -> Result<TableName> {
        let snapshot = Snapshot {
            store: Some(self.store.clone()),
            ..Snapshot::default()
        };
        let storable = snapshot.storable(table)?;
        self.store.catalog().await?.resolve(&storable).await
    }

    pub async fn describe(&self, table: &TableName) -> Result<Option<StoredTable>> {
        self.store.catalog().await?.describe(table).await
    }

    /// Drops `work`, and fails with `Cancelled`, at an interruption.
    pub(super) async fn interruptible<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = self.interrupted.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(Error::cancelled()))
    }
}
