//! What all the actors of one job share.

use std::{
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Budget, WorkerPool};

use crate::{
    blocking,
    error::{Error, Result},
    phrase::Spelling,
    planner::WriteOptions,
    source::{Input, SourceGuard},
    spec::{PartitionReport, TableScope},
    store::{Advance, Store, StoreHandle},
};

/// How far a job's current pass over its sources has come.
#[derive(Debug, Default)]
pub struct Progress {
    bytes: AtomicU64,
    total_bytes: AtomicU64,
    rows: AtomicU64,
    /// Each with its start. The last one goes on.
    phases: Mutex<Vec<(Phase, SystemTime)>>,
    /// Its end is in the log and the metrics.
    pub(crate) is_accounted_for: AtomicBool,
    /// The first table, if it is named after its source.
    pub(crate) table: OnceLock<String>,
}

/// What a job is busy with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    #[default]
    Queued,
    Receiving,
    Inferring,
    Planning,
    Migrating,
    Loading,
    Committing,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Progress {
    /// The bytes read, as they are stored.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The size of all the sources; 0 if it is unknown.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Relaxed)
    }

    /// The records read.
    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub(crate) fn phases(&self) -> Vec<(Phase, SystemTime)> {
        self.phases
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub(crate) fn phase(&self) -> Phase {
        let phases = self.phases.lock().unwrap_or_else(PoisonError::into_inner);
        phases.last().map(|(phase, _)| *phase).unwrap_or_default()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        /// An import of many commits goes back and forth without end.
        const KEPT_PHASES: usize = 32;
        let mut phases = self.phases.lock().unwrap_or_else(PoisonError::into_inner);
        if phases.last().is_none_or(|(last, _)| *last != phase) {
            phases.truncate(KEPT_PHASES - 1);
            phases.push((phase, SystemTime::now()));
        }
    }

    pub(crate) fn advance(&self, bytes: u64, rows: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.rows.fetch_add(rows, Relaxed);
    }

    pub(crate) fn start_pass(&self, total_bytes: u64) {
        self.total_bytes.store(total_bytes, Relaxed);
        self.bytes.store(0, Relaxed);
        self.rows.store(0, Relaxed);
    }
}

/// One of the four actors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Source,
    Inference,
    Conversion,
    Sink,
}

impl Stage {
    fn actor(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Inference => "inference",
            Self::Conversion => "conversion",
            Self::Sink => "sink",
        }
    }

    /// Times this actor's wait on the next one, or on the store.
    pub(super) async fn waits<T>(self, next: impl Future<Output = T>) -> T {
        let began = std::time::Instant::now();
        let outcome = next.await;
        metrics::histogram!("weirgate_actor_wait_seconds", "actor" => self.actor())
            .record(began.elapsed());
        outcome
    }
}

/// What a service or a followed source asks of a job, beside the options of its entries.
#[derive(Clone, Default)]
pub(crate) struct JobOptions {
    /// Who the receipt names, in place of this process's user.
    pub caller: Option<String>,
    pub tables: TableScope,
    /// How the caller writes the options that notices and bad rows name.
    pub spelling: Spelling,
    pub guard: Option<SourceGuard>,
    /// The stores that a source may name.
    pub stores: std::collections::HashMap<String, StoreHandle>,
    pub lease: Option<Arc<dyn Lease>>,
    /// A replica runs the job. It opens the job's span, and removes expired keys.
    pub is_served: bool,
    /// The caller spools a stream itself when the import fails with [`Error::needs_spool`].
    pub caller_spools: bool,
    /// For a batch of a followed source: how its checkpoint moves, and how far its report says that
    /// the source has come.
    pub advance: Option<Arc<Advance>>,
    pub partitions: Vec<PartitionReport>,
}

/// A replica's lease on a job that another may take over.
#[async_trait]
pub(crate) trait Lease: Send + Sync {
    /// Of the inputs that the sources give now, those that the job is to read on every attempt.
    async fn pin(&self, found: Vec<Arc<Input>>) -> Result<Vec<Arc<Input>>>;

    /// Fails unless the job is still this replica's.
    async fn confirm(&self) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct JobContext {
    pub id: uuid::Uuid,
    /// None where batches go to the caller.
    pub store: Option<StoreHandle>,
    pub pool: WorkerPool,
    pub budget: Budget,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
    pub options: Arc<JobOptions>,
    /// Called by each actor for each chunk of a load, so that tests can fail or stall it.
    #[cfg(test)]
    pub fault: Option<Arc<dyn Fn(Stage) -> Result<()> + Send + Sync>>,
}

impl JobContext {
    /// Counts a chunk that an actor has taken up.
    pub(super) fn reached(&self, stage: Stage) -> Result<()> {
        metrics::counter!("weirgate_chunks_total", "actor" => stage.actor()).increment(1);
        #[cfg(test)]
        if let Some(fault) = &self.fault {
            fault(stage)?;
        }
        Ok(())
    }

    /// What generated keys are made from. Where tables commit one by one, a rerun must give the
    /// children their parents' keys.
    pub(super) fn key_seed(&self, writing: &WriteOptions) -> uuid::Uuid {
        let hash = match &writing.key {
            Some(key) if writing.commit_each_table => blake3::hash(key.as_bytes()),
            _ => return self.id,
        };
        hash.as_bytes()
            .first_chunk()
            .map_or(self.id, |bytes| uuid::Uuid::from_bytes(*bytes))
    }

    pub async fn connect(&self) -> Result<Arc<dyn Store>> {
        let store = self
            .store
            .as_ref()
            .ok_or_else(|| Error::internal("the job has no store"))?;
        self.unless_stopped(store.connect()).await
    }

    /// How many chunks may wait between two actors.
    pub(super) fn queue_length(&self) -> usize {
        self.pool.threads() + 2
    }

    /// Of the inputs that the sources give now, those that every attempt reads. A job asks once.
    pub async fn pinned(&self, found: Vec<Arc<Input>>) -> Result<Vec<Arc<Input>>> {
        match &self.options.lease {
            Some(lease) if !found.is_empty() => self.unless_stopped(lease.pin(found)).await,
            _ => Ok(found),
        }
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// Runs work that blocks on a disk or the network. If the job is stopped, this does not wait
    /// for it.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CancellationToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stop = self.stop.clone();
        self.unless_stopped(async { blocking::run(move || work(&stop)).await })
            .await
    }
}
