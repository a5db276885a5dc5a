//! This replica's lease on one running job.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    blocking,
    error::{Error, Result, error},
    ledger::{JobDefinition, JobLedger, JobProgress, JobRecord, LeaseStatus, Renewal},
    pipeline::Lease,
    source::{Input, Pin},
    spec::{ImportSpec, Retention, TableScope},
    waiting::WaitWatch,
};

/// Which replicas can run a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunnableBy {
    AnyReplica,
    ThisReplica,
}

impl RunnableBy {
    /// Another replica has only the ledger's definition to go by.
    pub fn given(definition: Option<&JobDefinition>) -> Self {
        match definition {
            Some(_) => Self::AnyReplica,
            None => Self::ThisReplica,
        }
    }
}

pub(super) struct JobLease {
    pub job: Uuid,
    /// Rolls the job back.
    pub stop: CancellationToken,
    pub watch: WaitWatch,
    runnable_by: RunnableBy,
    ledger: Arc<JobLedger>,
    duration: Duration,
    /// What the latest renewal told the ledger.
    noted: Mutex<JobProgress>,
    /// When the latest renewal that worked was sent.
    renewed: Mutex<Instant>,
    cancel_requested: AtomicBool,
}

/// A job that the ledger has given to this replica.
pub(super) struct LeasedJob {
    pub record: JobRecord,
    pub lease: Arc<JobLease>,
    /// The tables that the job's caller may reach.
    pub scope: TableScope,
    /// The key that its caller gave.
    pub key: Option<String>,
    pub keep_keys: Option<Retention>,
}

impl LeasedJob {
    pub fn new(record: JobRecord, lease: Arc<JobLease>, scope: TableScope) -> Self {
        Self {
            record,
            lease,
            scope,
            key: None,
            keep_keys: None,
        }
    }

    /// `spec` is that of its first entry.
    pub fn with_spec(self, spec: &ImportSpec) -> Self {
        Self {
            key: spec.key.clone(),
            keep_keys: spec.keep_keys,
            ..self
        }
    }

    pub fn span(&self) -> tracing::Span {
        let record = &self.record;
        let trace = record.origin.trace.as_ref();
        tracing::info_span!(
            "job",
            id = %record.id,
            store = record.store,
            table = record.origin.targets.first(),
            key = self.key,
            caller = record.origin.caller,
            trace_id = trace.map(|trace| &trace.trace_id),
            parent_id = trace.map(|trace| &trace.parent_id),
        )
    }
}

fn lease_lost() -> Error {
    error!(
        Cancelled,
        "this replica was silent past its lease, so the job is no longer its own and was rolled \
         back here"
    )
}

impl JobLease {
    /// Call this before the ledger is asked for the job, so that the lease never seems to last
    /// longer here than in the ledger.
    pub fn new(
        job: Uuid,
        runnable_by: RunnableBy,
        ledger: Arc<JobLedger>,
        duration: Duration,
    ) -> Self {
        Self {
            job,
            stop: CancellationToken::new(),
            watch: WaitWatch::default(),
            noted: Mutex::default(),
            runnable_by,
            ledger,
            duration,
            renewed: Instant::now().into(),
            cancel_requested: false.into(),
        }
    }

    /// Whether another replica could run the job.
    pub fn is_resumable(&self) -> bool {
        self.runnable_by == RunnableBy::AnyReplica
    }

    /// Stops the job because a caller asked for that.
    pub fn cancel(&self) {
        self.cancel_requested.store(true, SeqCst);
        self.stop.cancel();
    }

    pub fn was_cancelled(&self) -> bool {
        self.cancel_requested.load(SeqCst)
    }

    fn renewed(&self) -> MutexGuard<'_, Instant> {
        self.renewed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the ledger should hear of the job again. Thousands of jobs may wait for silent
    /// clients, and those are renewed only as often as their leases need.
    pub fn is_due(&self, progress: JobProgress) -> bool {
        let mut noted = self.noted.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *noted, progress) != progress
            || self.renewed().elapsed() > self.duration / 5
    }

    /// Takes in the ledger's answer to a renewal that was sent at `sent`. Stops the job if its
    /// lease is lost, or if a caller has cancelled it.
    pub fn note_renewal(&self, sent: Instant, renewals: &[Renewal]) -> LeaseStatus {
        let Some(renewal) = renewals.iter().find(|renewal| renewal.job == self.job) else {
            self.stop.cancel();
            return LeaseStatus::Lost;
        };
        *self.renewed() = sent;
        if renewal.cancel_requested {
            self.cancel();
        }
        LeaseStatus::Held
    }
}

#[async_trait]
impl Lease for JobLease {
    async fn pin(&self, found: Vec<Arc<Input>>) -> Result<Vec<Arc<Input>>> {
        if !self.is_resumable() {
            return Ok(found);
        }
        let inputs = found.clone();
        let stop = self.stop.clone();
        let pins: Vec<Pin> =
            blocking::run(move || inputs.iter().map(|input| input.pin(&stop)).collect()).await?;
        let Some(first_pins) = self.ledger.pins::<Pin>(self.job).await? else {
            return match self.ledger.set_pins(self.job, &pins).await? {
                LeaseStatus::Held => Ok(found),
                LeaseStatus::Lost => Err(lease_lost()),
            };
        };
        let found: HashMap<Pin, Arc<Input>> = pins.into_iter().zip(found).collect();
        let unchanged = |pin: &Pin| {
            found.get(pin).cloned().ok_or_else(|| {
                error!(
                    SourceUnavailable,
                    "{} changed or went away after the job began; nothing was stored, so start it \
                     again",
                    pin.name
                )
            })
        };
        first_pins.iter().map(unchanged).collect()
    }

    async fn confirm(&self) -> Result<()> {
        let sent = Instant::now();
        let age = self.renewed().elapsed();
        if age < self.duration / 2 {
            return Ok(());
        }
        let renewals = self
            .ledger
            .renew(&[(self.job, JobProgress::default())])
            .await?;
        match self.note_renewal(sent, &renewals) {
            LeaseStatus::Held => Ok(()),
            LeaseStatus::Lost => Err(lease_lost()),
        }
    }
}
